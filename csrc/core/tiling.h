// Cutting a loop into boxes: the chunks that cross the link, the pieces that threads claim, and the
// launches of a huge copy. Nothing here has state.
#pragma once

#include "core/loop.h"

typedef struct {
    int64_t count; // of tiles
    int64_t size[GB_LOOP_AXES];
    int64_t across[GB_LOOP_AXES]; // the tiles along each axis
} gb_tiling;

// Tiles of at most `max_items`, as long as they can be on the loop's first axes, once they cover a
// useful run of `other`, the side that the loop is not arranged for. With `whole_repeats`, axes
// along which src stands still are never cut, and do not count towards the limit.
void gb_tiling_create(const gb_loop *, gb_side other, int64_t max_items, bool whole_repeats,
                      gb_tiling *out);

// One tile, with the loop's axes in their order. The loop may be smaller than the one that was
// tiled, and then the result is false for a tile outside it.
bool gb_tiling_cut(const gb_tiling *, const gb_loop *, int64_t index, gb_loop *out);
