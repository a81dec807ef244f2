#include "core/claim.h"

#include "core/growing.h"
#include "core/locate.h"
#include "core/pins.h"

// Inlined, since passing the struct through memory would take most of a long list's time.
GB_INLINE gb_status add(gb_claim *claim, gb_access access, gb_place *out_place) {
    if (access.range.size == 0) {
        return GB_OK;
    }
    GB_TRY(GB_RESERVE(claim->items, claim->capacity, claim->count + 1));
    gb_claimed *item = &claim->items[claim->count++];
    *item = (gb_claimed){.access = access,
                         .pin = access.allocation ? nullptr : gb_pin_covering(access.range)};
    gb_gpu_set users = 0;
    GB_TRY(gb_locate(item->pin ? item->pin : access.allocation, access.range, out_place, &users));
    item->pageable = out_place->space == GB_PAGEABLE;
    claim->owners |= out_place->space == GB_ON_GPU ? gb_set_of(out_place->gpu) : 0;
    claim->users |= users;
    return GB_OK;
}

gb_status gb_claim_add(gb_claim *claim, gb_access access) {
    gb_place place;
    return add(claim, access, &place);
}

gb_status gb_claim_add_copy(gb_claim *claim, gb_copy *copy) {
    for (gb_side side = GB_DST; side <= GB_SRC; side++) {
        const gb_access access = {gb_loop_span(&copy->loop, side), side == GB_DST,
                                  copy->allocations[side]};
        GB_TRY(add(claim, access, &copy->places[side]));
    }
    return GB_OK;
}

void gb_claim_clear(gb_claim *claim) {
    for (int64_t i = 0; i < claim->count; i++) {
        gb_allocation_drop(&claim->items[i].pin);
    }
    free(claim->items);
}
