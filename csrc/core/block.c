#include "core/block.h"

#include "common/unraisable.h"
#include "core/foreign.h"
#include "core/interruption.h"
#include "core/ledger.h"
#include "core/paging.h"
#include "core/pins.h"

#include <stdlib.h>

static gb_status give_back(const gb_allocation *allocation) {
    if (allocation->region) {
        gb_region_destroy(allocation->region);
        if (!gb_is_gpu(allocation->device)) {
            return GB_OK;
        }
    }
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
    GB_UNINTERRUPTED(); // staging is allocated under a lock
    (void)gb_touch(fresh->block);
    fresh->locks_own_pages = gb_gpu_lock_pages(fresh->device, fresh->block, false) == GB_OK;
    if (!fresh->locks_own_pages) {
        (void)cpu->backend->release(cpu, GB_HEAP_HOST, fresh->block);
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

gb_status gb_block_find_kernel_offset(gb_allocation *allocation) {
    uintptr_t mapped = allocation->block.start;
    if (allocation->heap == GB_HEAP_PINNED && allocation->device->maps_host) {
        GB_TRY(gb_gpu_mapped_address(allocation->device, allocation->block.start, &mapped));
    }
    allocation->kernel_offset = (int64_t)(mapped - allocation->block.start);
    return GB_OK;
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
    status = gb_block_find_kernel_offset(fresh);
    if (status != GB_OK) {
        GB_DO_OR_REPORT(gb_block_destroy(fresh));
        return status;
    }
    *out = fresh;
    return GB_OK;
}

gb_status gb_block_create_in_region(int64_t size, gb_allocation **out) {
    gb_region *region = nullptr;
    GB_TRY(gb_region_create(size, &region));
    gb_allocation *fresh = malloc(sizeof *fresh);
    if (!fresh) {
        gb_region_destroy(region);
        return GB_FAIL_NO_HOST_MEMORY();
    }
    *fresh = (gb_allocation){.device = gb_cpu(),
                             .heap = GB_HEAP_HOST,
                             .block = {gb_region_data(region), size},
                             .region = region};
    *out = fresh;
    return GB_OK;
}

gb_status gb_block_destroy(gb_allocation *allocation) {
    if (allocation->origin == GB_FOREIGN) {
        gb_foreign_let_go((gb_foreign *)allocation);
        return GB_OK;
    }
    if (allocation->origin == GB_PIN) {
        return gb_pin_undo(allocation);
    }
    gb_ledger_unlist(allocation);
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
    return gb_is_gpu(allocation->device) && allocation->origin != GB_FOREIGN &&
           !(allocation->heap == GB_HEAP_DEVICE && allocation->device->has_pool);
}
