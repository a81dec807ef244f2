#include "core/streams.h"

#include "core/devices.h"
#include "core/interruption.h"
#include "core/lane.h"
#include "core/marks.h"
#include "core/tasks.h"
#include "core/threads.h"

gb_status gb_queue_check(gb_queue queue) {
    if (!gb_is_gpu(queue.device)) {
        return GB_OK;
    }
    GB_ENTER(queue.device);
    return gb_stream_refuse_capture(queue.handle);
}

gb_status gb_queue_find(gb_stream handle, const gb_device *assumed, gb_queue *out) {
    *out = (gb_queue){assumed, handle};
    int gpus = 0;
    GB_TRY(gb_gpu_count(&gpus));
    if (!gb_is_default_stream(handle)) {
        GB_TRY(gb_device_by_ordinal(0, &out->device)); // says why, if there is no GPU
        GB_TRY(gb_stream_device(handle, &out->device));
    } else if (gpus == 0) {
        out->device = gb_cpu();
        return GB_OK;
    }
    // Nothing is being captured on a GPU that nobody uses, and asking would start it.
    const gb_device *device = out->device ? out->device : gb_gpu(gb_gpu_current());
    return gb_set_of(device) & gb_gpus_active() ? gb_queue_check((gb_queue){device, handle})
                                                : GB_OK;
}

gb_status gb_queue_create(const gb_device *device, int priority, gb_queue *out) {
    *out = (gb_queue){device, nullptr};
    if (!gb_is_gpu(device)) {
        return GB_OK;
    }
    GB_ENTER(device);
    return gb_stream_create(priority, &out->handle);
}

gb_status gb_queue_destroy(gb_queue queue) {
    // In a forked child, the stream is the parent's.
    if (!queue.handle || !gb_cuda_is_running()) {
        return GB_OK;
    }
    GB_ENTER(queue.device);
    return gb_stream_destroy(queue.handle);
}

gb_status gb_queue_mark(gb_queue queue, bool timed, gb_work **out) {
    if (!gb_is_gpu(queue.device)) {
        return gb_work_create_done(out);
    }
    GB_ENTER(queue.device);
    GB_TRY(gb_stream_refuse_capture(queue.handle));
    GB_TRY(gb_mark_create(queue.device, timed, out));
    return gb_mark_record(*out, queue.handle, 0);
}

// Nothing interrupts the driver's own waits, so the main thread polls an event instead. That
// follows `stream`, or with nullptr all work on the GPU.
static gb_status wait_by_polling(const gb_device *gpu, const gb_stream *stream) {
    GB_ENTER(gpu);
    GB_SCOPED(gb_lane_give_back) gb_lane *lane = nullptr;
    gb_event event = nullptr;
    GB_TRY(gb_lane_take(gpu, &lane));
    GB_TRY(gb_lane_event(lane, 0, &event));
    GB_TRY(stream ? gb_event_record(event, *stream) : gb_event_record_all(event, gpu));
    for (int64_t since = 0;; gb_back_off(&since)) {
        bool done = false;
        GB_TRY(gb_event_poll(event, &done));
        if (done) {
            return GB_OK;
        }
        GB_TRY(gb_check_interruption());
    }
}

gb_status gb_wait_for_stream(const gb_device *gpu, gb_stream stream) {
    GB_ENTER(gpu);
    if (gb_interruption_due_ns() == GB_NEVER) {
        return gb_stream_wait(stream);
    }
    // Even on an idle stream, an event takes a round trip to the GPU.
    bool idle = false;
    GB_TRY(gb_stream_poll(stream, &idle));
    return idle ? GB_OK : wait_by_polling(gpu, &stream);
}

gb_status gb_queue_synchronize(gb_queue queue) {
    if (!gb_is_gpu(queue.device)) {
        return GB_OK;
    }
    GB_ENTER(queue.device);
    GB_SCOPED(gb_work_list_clear) gb_work_list pending = {};
    GB_TRY(gb_find_pending_work(&pending));
    GB_TRY(gb_stream_refuse_capture(queue.handle));
    GB_TRY(gb_wait_for_stream(queue.device, queue.handle));
    uint64_t id = 0;
    GB_TRY(gb_stream_id(queue.handle, &id));
    for (int64_t i = 0; i < pending.count; i++) {
        if (gb_is_mark_on(pending.items[i], queue.device, id)) {
            gb_work_finish(pending.items[i], GB_OK);
        }
    }
    return GB_OK;
}

static gb_gpu_set active_among(gb_gpu_set gpus) {
    return gpus != 0 ? gpus & gb_gpus_active() : 0;
}

gb_status gb_wait_for_gpus(gb_gpu_set gpus) {
    for (gb_gpu_set rest = active_among(gpus); rest != 0;) {
        const gb_device *gpu = gb_take_gpu(&rest);
        const bool polls = gpu->records_all_work && gb_interruption_due_ns() != GB_NEVER;
        GB_TRY(polls ? wait_by_polling(gpu, nullptr) : gpu->backend->wait(gpu));
    }
    return GB_OK;
}

static gb_status wait_for_set(void *gpus, gb_status so_far) {
    return so_far == GB_OK ? gb_wait_for_gpus(*(gb_gpu_set *)gpus) : so_far;
}

// An older driver cannot mark a whole device, so a thread waits for it. Each such wait follows the
// one before, so that a stalled GPU ties up a single thread.
static gb_status fence_with_task(const gb_device *gpu, gb_work **out) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static gb_work *latest[GB_MAX_DEVICES];
    const gb_gpu_set set = gb_set_of(gpu);
    GB_TRY(
        gb_task_create(&(gb_task_request){wait_for_set, &set, sizeof set, GB_TASK_BLOCKING}, out));
    (*out)->gpus = set;
    GB_SCOPED(gb_work_list_clear) gb_work_list earlier = {};
    pthread_mutex_lock(&lock);
    gb_work **previous = &latest[gpu->index];
    gb_status status = *previous ? gb_work_list_append(&earlier, *previous) : GB_OK;
    if (status == GB_OK && (status = gb_task_start(*out, &earlier, 0, 0)) == GB_OK) {
        gb_work_drop(previous);
        *previous = gb_work_retain(*out);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static gb_status fence_with_mark(const gb_device *gpu, gb_work **out) {
    GB_ENTER(gpu);
    GB_TRY(gb_mark_create(gpu, false, out));
    return gb_mark_record_all(*out);
}

gb_status gb_fence_gpus(gb_gpu_set gpus, gb_work_list *out) {
    for (gb_gpu_set rest = active_among(gpus); rest != 0;) {
        const gb_device *gpu = gb_take_gpu(&rest);
        GB_SCOPED(gb_work_drop) gb_work *fence = nullptr;
        GB_TRY(gpu->records_all_work ? fence_with_mark(gpu, &fence) : fence_with_task(gpu, &fence));
        GB_TRY(gb_work_list_append(out, fence));
    }
    return GB_OK;
}
