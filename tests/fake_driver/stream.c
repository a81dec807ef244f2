// Streams and events. Work runs as late as it may: inside a call that waits for it.
#include <stdlib.h>

#include "memory.h"

struct CUstream_st {
    CUcontext context;
    work *first, *last;
    bool stalled;
    CUstream older;
};

// Stands for the work on `stream` up to `serial`.
struct CUevent_st {
    CUcontext context;
    CUstream stream; // NULL until recorded
    uint64_t serial;
    bool queried;
};

static CUstream newest_stream;
static uint64_t latest_serial;
static int blocked_threads;

// Leaves out the default streams, whose implicit waits would hide a missing one.
CUresult check_stream(CUstream stream) {
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE,
               stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD);
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, stream->context == current_context());
    return CUDA_SUCCESS;
}

void enqueue(CUstream stream, work *item) {
    item->serial = ++latest_serial;
    *(stream->first ? &stream->last->next : &stream->first) = item;
    stream->last = item;
}

static bool has_work_up_to(CUstream stream, uint64_t serial) {
    return stream && stream->first && stream->first->serial <= serial;
}

// Returns whether all that work is done.
static bool advance(CUstream stream, uint64_t serial) {
    while (has_work_up_to(stream, serial) && !stream->stalled) {
        work *item = stream->first;
        stream->first = item->next;
        item->run(item, stream->context);
        free(item);
    }
    return !has_work_up_to(stream, serial);
}

static void finish(CUstream stream, uint64_t serial) {
    while (!advance(stream, serial)) {
        blocked_threads++;
        announce_change();
        while (stream->stalled) {
            await_change();
        }
        blocked_threads--;
    }
}

// Streams are not ordered with each other, so the one that was given its work last goes first.
// NULL stands for every context.
static void advance_context(CUcontext context, uint64_t serial) {
    for (;;) {
        CUstream chosen = NULL;
        for (CUstream stream = newest_stream; stream; stream = stream->older) {
            const bool runnable = (!context || stream->context == context) && !stream->stalled &&
                                  has_work_up_to(stream, serial);
            if (runnable && (!chosen || stream->first->serial > chosen->first->serial)) {
                chosen = stream;
            }
        }
        if (!chosen) {
            return;
        }
        advance(chosen, serial);
    }
}

void run_unstalled_work(void) {
    advance_context(NULL, latest_serial);
}

CUresult fake_cuCtxSynchronize(void) {
    ENTER();
    REQUIRE_CONTEXT();
    const uint64_t serial = latest_serial;
    advance_context(current_context(), serial);
    for (CUstream stream = newest_stream; stream; stream = stream->older) {
        if (stream->context == current_context()) {
            finish(stream, serial);
        }
    }
    trim_pools_to_threshold();
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    // Any other stream would wait for whatever a foreign library puts on the legacy stream.
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = zeroed(sizeof **stream);
    (*stream)->context = current_context();
    (*stream)->older = newest_stream;
    newest_stream = *stream;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamSynchronize(CUstream stream) {
    ENTER();
    TRY(check_stream(stream));
    finish(stream, latest_serial);
    trim_pools_to_threshold();
    return CUDA_SUCCESS;
}

CUresult fake_cuEventCreate(CUevent *event, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE((flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0);
    *event = zeroed(sizeof **event);
    (*event)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult fake_cuEventRecord(CUevent event, CUstream stream) {
    ENTER();
    TRY(check_stream(stream));
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, event && event->context == stream->context);
    event->stream = stream;
    event->serial = latest_serial;
    event->queried = false;
    return CUDA_SUCCESS;
}

// Pending work is "not ready" the first time, and runs the second.
CUresult fake_cuEventQuery(CUevent event) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, event != NULL);
    if (event->queried) {
        advance(event->stream, event->serial);
    }
    event->queried = true;
    return has_work_up_to(event->stream, event->serial) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

EXPORT void fake_stall(CUstream stream, bool stalled) {
    LOCK_SCOPE();
    stream->stalled = stalled;
    announce_change();
}

EXPORT void fake_await_blocked_thread(void) {
    LOCK_SCOPE();
    while (blocked_threads == 0) {
        await_change();
    }
}

EXPORT bool fake_has_pending_work(CUstream stream) {
    LOCK_SCOPE();
    return stream->first != NULL;
}
