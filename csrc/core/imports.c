#include "core/imports.h"

#include "common/unraisable.h"
#include "core/aside.h"
#include "core/exports.h"
#include "core/foreign.h"
#include "core/tasks.h"
#include "core/threads.h"

#include <stdlib.h>

typedef struct import {
    gb_foreign foreign;
    uintptr_t mapping; // from gb_gpu_import, or 0
    struct import *next_released;
} import;

static _Atomic(import *) released; // a stack; whoever finds it empty sends for a thread
static pthread_mutex_t closing_lock;

static void forget_released(void) {
    released = nullptr;
    pthread_mutex_init(&closing_lock, nullptr);
}
GB_RESET_IN_EACH_PROCESS(forget_released)

static void finish(import *self) {
    gb_export_let_go(&(gb_region *){self->foreign.allocation.region});
    free(self);
}

void gb_imports_close_released(void) {
    pthread_mutex_lock(&closing_lock);
    for (import *next = atomic_exchange(&released, nullptr); next;) {
        import *self = next;
        next = self->next_released;
        // A mapping that stays open has to keep its hold.
        if (GB_DO_OR_REPORT(gb_gpu_close_import(self->foreign.allocation.device, self->mapping))) {
            finish(self);
        } else {
            free(self);
        }
    }
    pthread_mutex_unlock(&closing_lock);
}

static gb_status close_in_task(void *, gb_status so_far) {
    gb_imports_close_released();
    return so_far;
}

// If there is no thread to be had, the next trim or synchronize does the job.
static void send_for_closer(const gb_device *gpu) {
    const gb_task_request request = {
        .run = close_in_task, .context = "", .length = GB_TASK_BLOCKING};
    GB_SCOPED(gb_work_drop) gb_work *task = nullptr;
    if (gb_task_create(&request, &task) == GB_OK) {
        task->gpus = gb_set_of(gpu);
        (void)gb_task_start(task, &(gb_work_list){}, 0, 0);
    }
}

static void let_go(gb_foreign *foreign) {
    import *self = (import *)foreign;
    const gb_device *device = foreign->allocation.device;
    // In a forked child, the mapping is the parent's.
    if (!self->mapping || !gb_cuda_is_running()) {
        finish(self);
        return;
    }
    import *top = released;
    do {
        self->next_released = top;
    } while (!atomic_compare_exchange_weak(&released, &top, self));
    if (!top) {
        send_for_closer(device);
    }
}

static void stop_closing(void) {
    pthread_mutex_lock(&closing_lock);
}

// The last Buffers go just before the process exits, and a thread must not be closing theirs while
// the driver shuts down. Its exit handlers are older than this one, and so run later.
static void stop_closing_at_exit(void) {
    (void)atexit(stop_closing);
}

static gb_status find_gpu(const gb_uuid *uuid, const gb_device **out) {
    int count = 0;
    GB_TRY(gb_gpu_count(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        if (memcmp(&gb_gpu(ordinal)->uuid, uuid, sizeof *uuid) == 0) {
            *out = gb_gpu(ordinal);
            return GB_OK;
        }
    }
    return GB_FAIL(GB_DEVICE_FAILED, "the shared memory is on a GPU that this process cannot see%s",
                   count > 0 ? "; check CUDA_VISIBLE_DEVICES" : ": it sees none");
}

static gb_status map_on_gpu(import *self, const gb_region_note *note, uintptr_t *out_start) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    gb_allocation *allocation = &self->foreign.allocation;
    GB_TRY(find_gpu(&note->gpu, &allocation->device));
    allocation->heap = GB_HEAP_SHAREABLE;
    gb_region_keep_from_children(allocation->region); // which cannot use the GPU
    GB_TRY(gb_aside_keep_up());
    // CUDA does not let a process open its own handles.
    if (gb_region_is_ours(allocation->region)) {
        *out_start = note->exporters_address;
        return GB_OK;
    }
    pthread_once(&once, stop_closing_at_exit);
    GB_TRY(gb_gpu_import(allocation->device, &note->handle, &self->mapping));
    *out_start = self->mapping;
    return GB_OK;
}

static gb_status attach(import *self, const gb_region_name *name) {
    gb_allocation *allocation = &self->foreign.allocation;
    gb_region *region = nullptr;
    GB_TRY(gb_region_hold(name, &region));
    allocation->region = region;
    const gb_region_note note = *gb_region_note_of(region);
    uintptr_t start = gb_region_data(region);
    GB_TRY(note.on_gpu ? map_on_gpu(self, &note, &start) : GB_OK);
    allocation->block = (gb_range){start + note.offset, note.nbytes};
    return GB_OK;
}

gb_status gb_import_region(const gb_region_name *name, gb_allocation **out) {
    import *self = calloc(1, sizeof *self);
    if (!self) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    gb_allocation *allocation = gb_foreign_start(&self->foreign, let_go);
    const gb_status status = attach(self, name);
    if (status != GB_OK) {
        finish(self);
        return status;
    }
    *out = allocation;
    return GB_OK;
}
