#include "core/tiling.h"

#include "core/tuning.h"

enum { CUT_ALIGNMENT = 256 }; // in items; keeps the tiles of a long axis on cache lines and vectors

// Lengthens a tile along one axis, as far as `wanted` and the limit on items allow.
static void grow(gb_tiling *tiling, int axis, int64_t wanted, int64_t max_items, int64_t *items) {
    const int64_t others = *items / tiling->size[axis];
    tiling->size[axis] = gb_max(tiling->size[axis], gb_min(wanted, max_items / others));
    *items = others * tiling->size[axis];
}

// Evens the tiles out, so that no sliver is left at the end.
static int64_t balanced_size(int64_t extent, int64_t size) {
    if (size >= extent) {
        return extent;
    }
    const int64_t unit =
        size >= 8 * (int64_t)CUT_ALIGNMENT ? CUT_ALIGNMENT : gb_alignment_of(size, 16);
    return gb_round_up(gb_ceil_div(extent, gb_ceil_div(extent, size - size % unit)), unit);
}

void gb_tiling_create(const gb_loop *loop, gb_side other, int64_t max_items, bool whole_repeats,
                      gb_tiling *out) {
    const bool fits = gb_loop_items(loop) <= max_items;
    out->count = 1;
    for (int axis = 0; axis < loop->ndim; axis++) {
        out->size[axis] = fits ? loop->axes[axis].extent : 1;
        out->across[axis] = 1;
    }
    if (fits) {
        return;
    }
    int order[GB_LOOP_AXES];
    gb_loop_order(loop, other, order);
    const int64_t run_items = GB_MIN_CROSS_RUN / gb_loop_itemsize(loop, other);
    int64_t items = 1;
    for (int rank = 0; rank < loop->ndim && items < run_items; rank++) {
        const gb_axis *axis = &loop->axes[order[rank]];
        if (axis->stride[GB_SRC] != 0 || (!whole_repeats && other == GB_DST)) {
            grow(out, order[rank], gb_min(axis->extent, gb_ceil_div(run_items, items)), max_items,
                 &items);
        }
    }
    bool growing = true;
    for (int axis = 0; axis < loop->ndim; axis++) {
        const int64_t extent = loop->axes[axis].extent;
        if (whole_repeats && loop->axes[axis].stride[GB_SRC] == 0) {
            out->size[axis] = extent;
        } else if (growing) {
            grow(out, axis, extent, max_items, &items);
            growing = out->size[axis] == extent;
        }
        out->size[axis] = balanced_size(extent, out->size[axis]);
        out->across[axis] = gb_ceil_div(extent, out->size[axis]);
        out->count *= out->across[axis];
    }
}

bool gb_tiling_cut(const gb_tiling *tiling, const gb_loop *loop, int64_t index, gb_loop *out) {
    gb_loop_copy(out, loop);
    for (int i = 0; i < loop->ndim && tiling->count > 1; i++) {
        gb_axis *axis = &out->axes[i];
        const int64_t start = index % tiling->across[i] * tiling->size[i];
        index /= tiling->across[i];
        if (start >= axis->extent) {
            return false;
        }
        axis->extent = gb_min(tiling->size[i], axis->extent - start);
        out->address[GB_DST] += start * axis->stride[GB_DST];
        out->address[GB_SRC] += start * axis->stride[GB_SRC];
    }
    return true;
}
