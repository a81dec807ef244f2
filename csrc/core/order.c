#include "core/order.h"

#define SMALL_ARRAY_BYTES (4 * GB_KIB)

gb_allocation gb_ordinary_memory = {.heap = GB_HEAP_HOST};

static gb_gpu_set set_of(const gb_device *gpu) {
    return gpu ? (gb_gpu_set)1 << gpu->index : 0;
}

static gb_place place_of(const gb_allocation *allocation) {
    if (allocation->heap == GB_HEAP_HOST) {
        return (gb_place){GB_PAGEABLE, NULL};
    }
    return (gb_place){allocation->heap == GB_HEAP_PINNED ? GB_PAGE_LOCKED : GB_ON_GPU,
                      allocation->device};
}

// The driver refuses a transfer that is only partly page-locked, so such memory counts as pageable.
static gb_status inspect(gb_range span, gb_place *out) {
    *out = (gb_place){GB_PAGEABLE, NULL};
    if (!gb_gpu_in_use() || span.size <= 0) {
        return GB_OK;
    }
    gb_pointer_info first;
    gb_pointer_info last;
    GB_TRY(gb_gpu_inspect(span.start, &first));
    // A question costs as much as sending a small array, and those are not locked by halves.
    if (!first.device && span.size <= SMALL_ARRAY_BYTES) {
        return GB_OK;
    }
    GB_TRY(gb_gpu_inspect(span.start + span.size - 1, &last));
    out->gpu = first.device ? first.device : last.device;
    if (first.device && last.device && first.block.start == last.block.start &&
        first.block.size >= span.size) {
        out->space = first.managed ? GB_ON_GPU : GB_PAGE_LOCKED;
    }
    return GB_OK;
}

gb_status gb_locate(const gb_loop *loop, gb_allocation *const allocations[2],
                    gb_place out_places[2], gb_gpu_set *busy) {
    for (int side = 0; side < 2; side++) {
        if (allocations[side]) {
            out_places[side] = place_of(allocations[side]);
        } else {
            GB_TRY(inspect(gb_loop_span(loop, side), &out_places[side]));
        }
    }
    for (int side = 0; side < 2; side++) {
        const gb_place *place = &out_places[side];
        if (place->gpu && (!allocations[side] || allocations[side]->exposed)) {
            *busy |= set_of(place->gpu);
            // Page-locked memory is open to every GPU, and the one that we copy with is a likely
            // user.
            *busy |= place->space == GB_ON_GPU ? 0 : set_of(out_places[gb_other_side(side)].gpu);
        }
    }
    return GB_OK;
}

gb_status gb_wait_for_gpus(gb_gpu_set gpus) {
    for (; gpus != 0; gpus &= gpus - 1) {
        const gb_device *gpu = gb_gpu(__builtin_ctzll(gpus));
        GB_TRY(gpu->backend->wait(gpu));
    }
    return GB_OK;
}

void gb_expose(gb_allocation *allocation) {
    if (gb_is_gpu(allocation->device)) {
        allocation->exposed = true;
    }
}

gb_gpu_set gb_users_of(const gb_allocation *allocation) {
    // Without concurrent access, any running kernel makes all managed memory fault on the host.
    const bool exclusive =
        allocation->heap == GB_HEAP_MANAGED && !allocation->device->concurrent_managed;
    // A forked child has its own copy of the memory, which no GPU can touch.
    return (allocation->exposed || exclusive) && gb_gpu_in_use() ? set_of(allocation->device) : 0;
}
