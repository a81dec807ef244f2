#include "core/block.h"

#include "core/host_copy.h"

#include <stdlib.h>

// The driver pins small pages on one thread. Huge pages that the workers have touched take a
// fraction of the time.
static bool locks_own_pages(const gb_allocation *allocation) {
    return allocation->heap == GB_HEAP_PINNED && gb_is_gpu(allocation->device) &&
           allocation->block.size >= GB_HUGE_PAGE;
}

// Who provides the memory.
static const gb_device *source_of(const gb_allocation *allocation) {
    return locks_own_pages(allocation) ? gb_cpu() : allocation->device;
}

static gb_status give_back(const gb_allocation *allocation) {
    const gb_device *source = source_of(allocation);
    return source->backend->release(source, allocation->heap, allocation->block);
}

static gb_status acquire(gb_allocation *fresh) {
    const gb_device *source = source_of(fresh);
    GB_TRY(source->backend->allocate(source, fresh->heap, fresh->block.size, &fresh->block.start));
    if (!locks_own_pages(fresh)) {
        return GB_OK;
    }
    gb_host_touch(fresh->block);
    const gb_status status = gb_gpu_lock_pages(fresh->device, fresh->block);
    if (status != GB_OK) {
        give_back(fresh);
    }
    return status;
}

gb_status gb_block_create(const gb_device *device, gb_heap heap, int64_t size,
                          gb_allocation **out) {
    gb_allocation *fresh = calloc(1, sizeof *fresh);
    if (!fresh) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    fresh->device = device;
    fresh->heap = heap;
    fresh->block.size = size;
    gb_status status = acquire(fresh);
    if (status != GB_OK) {
        free(fresh);
        return status;
    }
    if (heap == GB_HEAP_PINNED && gb_is_gpu(device) && device->maps_host) {
        uintptr_t mapped = 0;
        status = gb_gpu_mapped_address(device, fresh->block.start, &mapped);
        if (status != GB_OK) {
            gb_block_destroy(fresh);
            return status;
        }
        fresh->kernel_offset = (int64_t)(mapped - fresh->block.start);
    }
    *out = fresh;
    return GB_OK;
}

gb_status gb_block_destroy(gb_allocation *allocation) {
    // Pages that the driver still counts as locked must stay, or it would mistake the next memory
    // at their address for them.
    gb_status status = locks_own_pages(allocation)
                           ? gb_gpu_unlock_pages(allocation->device, allocation->block)
                           : GB_OK;
    if (status == GB_OK) {
        status = give_back(allocation);
    }
    free(allocation);
    return status;
}

bool gb_block_is_slow_to_destroy(const gb_allocation *allocation) {
    return gb_is_gpu(allocation->device) &&
           !(allocation->heap == GB_HEAP_DEVICE && allocation->device->has_pool);
}
