#include "core/foreign.h"

#include "core/aside.h"
#include "core/block.h"
#include "core/devices.h"
#include "core/locate.h"
#include "core/pins.h"

#include <inttypes.h>

static gb_status ask_driver(gb_foreign *self, gb_reach reach) {
    gb_allocation *allocation = &self->allocation;
    const gb_range range = allocation->block;
    gb_inspection found;
    GB_TRY(gb_inspect(range, &found));
    const gb_pointer_info *info = &found.info;
    const bool on_host = !info->device || info->heap == GB_HEAP_PINNED;
    if (!found.whole && (reach == GB_GPU_CAN_REACH || !on_host)) {
        return GB_FAIL(GB_BAD_VALUE,
                       "the driver does not know %sthe %" PRId64 " bytes at %#" PRIxPTR
                       " as memory that a GPU can reach",
                       info->device ? "all of " : "", range.size, range.start);
    }
    if (!found.whole) {
        return GB_OK;
    }
    allocation->block.start = info->host_address;
    // Memory in a pin that cannot be held may be pageable again at any moment.
    if (found.in_pin && !(self->pin = gb_pin_covering(allocation->block))) {
        return GB_OK;
    }
    allocation->device = info->device;
    allocation->heap = info->heap;
    return GB_OK;
}

gb_allocation *gb_foreign_start(gb_foreign *self, void (*let_go)(gb_foreign *)) {
    *self = (gb_foreign){
        .allocation = {.origin = GB_FOREIGN,
                       .device = gb_cpu(),
                       .heap = GB_HEAP_HOST,
                       .references = 1,
                       .exposed = true},
        .let_go = let_go,
    };
    return &self->allocation;
}

static gb_status place_empty_array(gb_allocation *allocation, const gb_device *gpu) {
    GB_TRY(gpu ? GB_OK : gb_default_device(&gpu));
    allocation->device = gpu;
    allocation->heap = gb_is_gpu(gpu) ? GB_HEAP_DEVICE : GB_HEAP_HOST;
    return GB_OK;
}

gb_status gb_foreign_identify(gb_foreign *self, gb_array *array, gb_reach reach,
                              const gb_device *gpu) {
    GB_TRY(gb_layout_check(&array->layout));
    const gb_range span = self->allocation.block = gb_array_span(array);
    if (span.size == 0) {
        return reach == GB_GPU_CAN_REACH ? place_empty_array(&self->allocation, gpu) : GB_OK;
    }
    if (span.start == 0 || span.start > (uintptr_t)(INT64_MAX - span.size)) {
        return GB_FAIL(GB_BAD_VALUE,
                       "an array of %" PRId64 " bytes cannot have the address %#" PRIxPTR,
                       span.size, array->address);
    }

    int gpus = 0;
    GB_TRY(reach == GB_ANYWHERE ? gb_gpu_count(&gpus) : GB_OK);
    GB_TRY(reach == GB_GPU_CAN_REACH ? gb_device_by_ordinal(0, &gpu) : GB_OK);
    GB_TRY(gb_cuda_is_running() ? ask_driver(self, reach) : GB_OK);
    array->address += self->allocation.block.start - span.start;
    return GB_OK;
}

bool gb_foreign_is_ready(const gb_foreign *self) {
    const gb_allocation *allocation = &self->allocation;
    return !gb_is_gpu(allocation->device) ||
           (allocation->heap != GB_HEAP_PINNED && !gb_aside_is_due());
}

gb_status gb_foreign_make_ready(gb_foreign *self) {
    GB_TRY(gb_block_find_kernel_offset(&self->allocation));
    return gb_aside_keep_up();
}

gb_kind gb_foreign_kind(const gb_foreign *self, gb_reach reach) {
    switch (self->allocation.heap) {
    case GB_HEAP_HOST: return GB_HOST;
    case GB_HEAP_PINNED: return reach == GB_GPU_CAN_REACH ? GB_MAPPED : GB_PINNED;
    case GB_HEAP_MANAGED: return GB_MANAGED;
    default: return GB_DEVICE;
    }
}

void gb_foreign_let_go(gb_foreign *self) {
    gb_allocation_drop(&self->pin);
    self->let_go(self);
}

const gb_queue *gb_home_of(const gb_allocation *allocation) {
    const gb_foreign *self = (const gb_foreign *)allocation;
    return allocation && allocation->origin == GB_FOREIGN && self->home.device ? &self->home
                                                                               : nullptr;
}
