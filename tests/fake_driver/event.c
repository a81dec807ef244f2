// Events, and streams that wait for them.
#include <time.h>

#include "queue.h"

struct CUevent_st {
    CUcontext context;
    milestone goal; // empty until recorded
    bool timed, queried;
    double milliseconds; // when its stream got there
};

typedef struct {
    work base;
    CUevent event;
} stamp_work;

// Holds the goal and not the event, which may be recorded again meanwhile.
typedef struct {
    work base;
    milestone goal;
} wait_work;

CUresult fake_cuEventCreate(CUevent *event, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE((flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0);
    *event = zeroed(sizeof **event);
    held_handles++;
    (*event)->context = current_context();
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

static void stamp(work *self, CUcontext) {
    CUevent event = ((stamp_work *)self)->event;
    if (event->goal.serial == self->serial) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    }
}

CUresult fake_cuEventRecord(CUevent event, CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, event && event->context == current_context());
    if (event->timed) {
        stamp_work *item = zeroed(sizeof *item);
        *item = (stamp_work){{.run = stamp}, event};
        enqueue(stream, &item->base);
    }
    event->goal = end_of_queue(queue_of(stream));
    event->queried = false;
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxRecordEvent(CUcontext context, CUevent event) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, event && event->context == context);
    TRY(check_not_captured(end_of_context(context), __func__));
    event->goal = end_of_context(context);
    event->queried = false;
    return CUDA_SUCCESS;
}

CUresult fake_cuEventQuery(CUevent event) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, event != nullptr);
    return query(event->goal, &event->queried);
}

static bool has_time(CUevent event) {
    return event && event->timed && event->goal.only;
}

CUresult fake_cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, has_time(start) && has_time(end));
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, start->context == end->context);
    REQUIRE_OR(CUDA_ERROR_NOT_READY, is_reached(start->goal) && is_reached(end->goal));
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return CUDA_SUCCESS;
}

static bool reaches_goal(work *self) {
    return advance(((wait_work *)self)->goal);
}

CUresult fake_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, event != nullptr);
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT);
    wait_work *item = zeroed(sizeof *item);
    *item = (wait_work){{.is_ready = reaches_goal}, event->goal};
    enqueue(stream, &item->base);
    return CUDA_SUCCESS;
}
