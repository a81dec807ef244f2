#include "core/block.h"

#include "core/host_copy.h"

#include <stdlib.h>

static gb_status give_back(const gb_allocation *allocation) {
    const gb_device *source = allocation->locks_own_pages ? gb_cpu() : allocation->device;
    return source->backend->release(source, allocation->heap, allocation->block);
}

// The driver pins small pages on one thread. Huge pages that the workers have touched take a
// fraction of the time.
static bool lock_own_pages(gb_allocation *fresh) {
    const gb_device *cpu = gb_cpu();
    if (cpu->backend->allocate(cpu, GB_HEAP_HOST, fresh->block.size, &fresh->block.start) !=
        GB_OK) {
        return false;
    }
    gb_host_touch(fresh->block);
    fresh->locks_own_pages = gb_gpu_lock_pages(fresh->device, fresh->block) == GB_OK;
    if (!fresh->locks_own_pages) {
        cpu->backend->release(cpu, GB_HEAP_HOST, fresh->block);
    }
    return fresh->locks_own_pages;
}

static gb_status acquire(gb_allocation *fresh) {
    const gb_device *device = fresh->device;
    // Some platforms only lock memory that the driver has allocated.
    if (fresh->heap == GB_HEAP_PINNED && fresh->block.size >= GB_HUGE_PAGE &&
        lock_own_pages(fresh)) {
        return GB_OK;
    }
    return device->backend->allocate(device, fresh->heap, fresh->block.size, &fresh->block.start);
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
    if (heap == GB_HEAP_PINNED && device->maps_host) {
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
    gb_status status = allocation->locks_own_pages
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
