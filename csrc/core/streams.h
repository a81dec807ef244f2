// Callers' streams, and waits for whole streams and devices.
#pragma once

#include "core/work.h"

// A stream and its device. That is nullptr for a default stream, whose device the operands decide,
// and the CPU for a stream on which everything is complete at once.
typedef struct {
    const gb_device *device;
    gb_stream handle;
} gb_queue;

// Finds the device of a handle, and refuses a capturing stream. `assumed`, which may be nullptr, is
// the device of a default stream.
gb_status gb_queue_find(gb_stream handle, const gb_device *assumed, gb_queue *out);

// Refuses a capturing stream.
gb_status gb_queue_check(gb_queue);

gb_status gb_queue_create(const gb_device *, int priority, gb_queue *out);
gb_status gb_queue_destroy(gb_queue);

// A mark of what is on the stream now.
gb_status gb_queue_mark(gb_queue, bool timed, gb_work **out);
gb_status gb_wait_for_stream(const gb_device *gpu, gb_stream);
// Waits for the stream, and finishes gpubuf's work on it.
gb_status gb_queue_synchronize(gb_queue);

// Those of the GPUs that are in use are waited for, with all work that anybody has queued on them.
gb_status gb_wait_for_gpus(gb_gpu_set);
// Adds work that is over when that wait would be, without waiting.
gb_status gb_fence_gpus(gb_gpu_set, gb_work_list *out);
