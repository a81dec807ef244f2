// Tasks: work that a thread runs, as a rule one of gpubuf's. A task takes a thread only once it is
// free to run.
#pragma once

#include "core/work.h"

typedef enum {
    GB_TASK_ORDINARY,
    GB_TASK_SHORT,    // waking a thread would be much of its time, so one that waits for it runs it
    GB_TASK_BLOCKING, // it may wait for long, so it gets a thread to itself
} gb_task_length;

typedef struct {
    // Called once. Unless `so_far` is GB_OK, it only cleans up, and returns that.
    gb_status (*run)(void *context, gb_status so_far);
    const void *context; // copied
    size_t context_bytes;
    gb_task_length length;
} gb_task_request;

gb_status gb_task_create(const gb_task_request *, gb_work **out);

// Publishes the task, to run after `earlier`, whose references it takes over. It fails if one of
// the first `required` of those does. `follows` is as in gb_work_publish.
gb_status gb_task_start(gb_work *, gb_work_list *earlier, int64_t required, int64_t follows);

// Whether this thread is running a task, and so must not wait for others.
bool gb_inside_task(void);

// Waits for gpubuf's work on some GPUs, and on the host alone. Inside a task, only for marks.
gb_status gb_wait_for_pending(gb_gpu_set);
