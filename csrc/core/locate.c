#include "core/locate.h"

#include "core/pins.h"

enum { PAGE_BYTES = 4096 };

gb_allocation gb_ordinary_memory = {.heap = GB_HEAP_HOST, .references = 1};

bool gb_may_be_locked(const gb_allocation *allocation) {
    if (!allocation || allocation->origin == GB_FOREIGN) {
        return (!allocation || allocation->heap == GB_HEAP_HOST) && gb_cuda_is_running();
    }
    return allocation->heap == GB_HEAP_HOST && allocation != &gb_ordinary_memory && gb_any_pins();
}

static gb_status ask_driver(gb_range range, gb_pointer_info *out_info, bool *out_whole) {
    *out_whole = false;
    GB_TRY(gb_gpu_inspect(range.start, out_info));
    const gb_pointer_info first = *out_info;
    if (first.device && first.heap != GB_HEAP_PINNED && gb_range_covers(first.block, range)) {
        *out_whole = true;
        return GB_OK;
    }
    // A question costs as much as sending a page, and no one locks a part of so little.
    if (!first.device && range.size <= PAGE_BYTES) {
        return GB_OK;
    }
    gb_pointer_info last;
    GB_TRY(gb_gpu_inspect(range.start + range.size - 1, &last));
    if (!first.device) {
        *out_info = last;
    } else if (last.device == first.device && last.heap == first.heap) {
        // Device memory may be mapped in several pieces, but no transfer may span two host blocks.
        *out_whole = first.heap == GB_HEAP_DEVICE ||
                     (first.block.start == last.block.start && first.block.size >= range.size);
    }
    return GB_OK;
}

gb_status gb_inspect(gb_range range, gb_inspection *out) {
    for (;;) {
        const long departures = gb_pin_departures();
        GB_TRY(ask_driver(range, &out->info, &out->whole));
        const bool locked = out->whole && out->info.heap == GB_HEAP_PINNED;
        out->in_pin = locked && gb_pin_meeting((gb_range){out->info.host_address, range.size});
        // Otherwise the driver may have seen a pin that has gone since.
        if (!locked || out->in_pin || gb_pin_departures() == departures) {
            return GB_OK;
        }
    }
}

static gb_place place_in(gb_heap heap, const gb_device *device) {
    if (heap == GB_HEAP_HOST) {
        return (gb_place){GB_PAGEABLE, nullptr};
    }
    return (gb_place){heap == GB_HEAP_PINNED ? GB_PAGE_LOCKED : GB_ON_GPU, device};
}

// Memory that is only partly page-locked counts as pageable, and so does that of a pin which the
// caller does not hold, as it could be undone under a transfer.
static gb_status locate_outside(gb_range range, gb_place *out) {
    *out = (gb_place){GB_PAGEABLE, gb_pin_meeting(range)};
    if (out->gpu || range.size == 0) {
        return GB_OK;
    }
    gb_inspection found;
    GB_TRY(gb_inspect(range, &found));
    *out = place_in(found.whole && !found.in_pin ? found.info.heap : GB_HEAP_HOST, nullptr);
    out->gpu = found.info.device;
    return GB_OK;
}

bool gb_no_gpu_knows(gb_range range) {
    gb_place place;
    return locate_outside(range, &place) == GB_OK && !place.gpu;
}

gb_status gb_locate(const gb_allocation *allocation, gb_range range, gb_place *out_place,
                    gb_gpu_set *out_users) {
    if (gb_may_be_locked(allocation)) {
        GB_TRY(locate_outside(range, out_place));
        *out_users = out_place->gpu ? GB_ALL_GPUS : 0;
        return GB_OK;
    }
    *out_place = allocation ? place_in(allocation->heap, allocation->device)
                            : place_in(GB_HEAP_HOST, nullptr);
    *out_users = out_place->gpu && allocation->exposed ? gb_gpus_reaching(allocation) : 0;
    return GB_OK;
}
