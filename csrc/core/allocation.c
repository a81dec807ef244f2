#include "core/allocation.h"

#include "core/aside.h"
#include "core/block.h"
#include "core/cache.h"
#include "core/foreign.h"

#include "core/tasks.h"

#include <stdio.h>

#define LARGE_PINNED_BYTES (256 * GB_MIB)

const char *const gb_kind_names[GB_KIND_COUNT] = {"device", "pinned", "mapped", "managed", "host"};

bool gb_device_offers(const gb_device *device, gb_kind kind) {
    return (kind != GB_MAPPED || device->maps_host) && (kind != GB_MANAGED || device->has_managed);
}

static gb_heap heap_for(const gb_allocation_request *request) {
    if (!gb_is_gpu(request->device)) {
        return GB_HEAP_HOST;
    }
    if (request->kind == GB_DEVICE) {
        return request->shareable ? GB_HEAP_SHAREABLE : GB_HEAP_DEVICE;
    }
    return request->kind == GB_MANAGED ? GB_HEAP_MANAGED : GB_HEAP_PINNED;
}

bool gb_allocation_release(gb_allocation *allocation) {
    if (--allocation->references > 0) {
        return false;
    }
    if (allocation->origin == GB_FOREIGN && !((gb_foreign *)allocation)->lent) {
        gb_foreign_let_go((gb_foreign *)allocation);
        return false;
    }
    if (allocation->exposed) {
        gb_set_aside(allocation);
        return false;
    }
    return gb_cache_put(allocation);
}

void gb_allocation_drop(gb_allocation **allocation) {
    if (*allocation && gb_allocation_release(*allocation)) {
        gb_free_surplus();
    }
    *allocation = NULL;
}

gb_status gb_trim(void) {
    GB_TRY(gb_cuda_is_running() ? gb_aside_reclaim(GB_ALL_GPUS) : GB_OK);
    gb_cache_give_up();
    GB_TRY(gb_free_all_surplus());
    for (gb_gpu_set rest = gb_gpus_active(); rest != 0;) {
        const gb_device *gpu = gb_take_gpu(&rest);
        GB_TRY(gpu->backend->trim(gpu));
    }
    return GB_OK;
}

gb_status gb_make_room(void) {
    GB_TRY(gb_wait_for_pending(GB_ALL_GPUS));
    return gb_trim();
}

static gb_allocation *take_cached(const gb_allocation_request *request) {
    gb_allocation *block = gb_cache_take(request->device, heap_for(request), request->size);
    if (block) {
        atomic_init(&block->references, 1);
    }
    return block;
}

gb_allocation *gb_allocation_reuse(const gb_allocation_request *request) {
    const bool untidy = gb_is_gpu(request->device) && (gb_aside_is_due() || gb_has_slow_surplus());
    return untidy ? NULL : take_cached(request);
}

typedef struct {
    char text[24];
} size_text;

static size_text size_to_text(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    const int unit = (int)gb_max((63 - __builtin_clzll(bytes | 1)) / 10, 1);
    size_text out;
    (void)snprintf(out.text, sizeof out.text, "%.2f %s",
                   (double)bytes / (double)((int64_t)1 << 10 * unit), units[unit - 1]);
    return out;
}

static gb_status refuse(const gb_allocation_request *request, const gb_device *holder) {
    int64_t free_bytes = 0;
    GB_TRY(holder->backend->free_bytes(holder, &free_bytes));
    return GB_FAIL(GB_OUT_OF_MEMORY, "cannot allocate %s of %s memory on %s: %s has %s free of %s",
                   size_to_text(request->size).text, gb_kind_names[request->kind],
                   request->device->id, gb_is_gpu(holder) ? "it" : "the host",
                   size_to_text(free_bytes).text, size_to_text(holder->memory_bytes).text);
}

static gb_status create_block(const gb_device *device, gb_heap heap, int64_t size,
                              gb_allocation **out) {
    int64_t available = size;
    // Pinning touches every page, and the system ends a process that touches more than it has.
    if (heap == GB_HEAP_PINNED && size >= LARGE_PINNED_BYTES) {
        GB_TRY(gb_cpu()->backend->free_bytes(gb_cpu(), &available));
    }
    GB_TRY(size > available ? GB_OUT_OF_MEMORY : gb_block_create(device, heap, size, out));
    (*out)->references = 1;
    return GB_OK;
}

gb_status gb_allocation_create(const gb_allocation_request *request, gb_allocation **out) {
    const gb_device *device = request->device;
    const gb_heap heap = heap_for(request);
    // Pinned and managed requests would be granted, and then end the process when touched.
    const gb_device *holder = heap == GB_HEAP_PINNED ? gb_cpu() : device;
    if (request->size >
        holder->memory_bytes + (heap == GB_HEAP_MANAGED ? gb_cpu()->memory_bytes : 0)) {
        return refuse(request, holder);
    }

    if (gb_is_gpu(device) && gb_cuda_is_running()) {
        GB_TRY(gb_aside_tend(!gb_inside_task()));
        GB_TRY(gb_free_all_surplus());
    }
    if ((*out = take_cached(request))) {
        return GB_OK;
    }
    const int64_t size = gb_cache_block_size(heap, request->size);
    gb_status status = create_block(device, heap, size, out);
    if (status == GB_OUT_OF_MEMORY) {
        GB_TRY(gb_make_room());
        status = create_block(device, heap, size, out);
    }
    return status == GB_OUT_OF_MEMORY ? refuse(request, holder) : status;
}
