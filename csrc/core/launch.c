#include "core/launch.h"

#include "core/tuning.h"
#include "core/walk.h"

enum {
    // Rows of this many words gain more from vectors than they lose at their ends.
    MIN_ROW_WORDS = 32,
    // Runs this long waste little of a memory transaction, in whatever order they are visited.
    LONG_RUN_BYTES = 128,
    MIN_PADDED_VECTORS = 3 * GB_WARP_THREADS,
    MIN_SPLIT_ITEMS = 1 << 21, // enough to repay a second launch
};

static constexpr int64_t MAX_LAUNCH_ITEMS = GB_GIB;

void gb_launches_create(const gb_loop *loop, gb_tiling *out) {
    gb_tiling_create(loop, GB_SRC, MAX_LAUNCH_ITEMS, false, out);
    // The odd end of a long conversion goes alone, so that the rest can go in whole runs.
    if (gb_loop_converts(loop) && loop->ndim == 1 && out->count == 1 &&
        out->size[0] >= MIN_SPLIT_ITEMS && out->size[0] % GB_VECTOR_BYTES != 0) {
        out->size[0] -= out->size[0] % GB_VECTOR_BYTES;
        out->count = out->across[0] = 2;
    }
}

static bool is_aligned(const gb_loop *loop) {
    return gb_loop_alignment(loop, GB_DST, 0) >= gb_loop_itemsize(loop, GB_DST) &&
           gb_loop_alignment(loop, GB_SRC, 0) >= gb_loop_itemsize(loop, GB_SRC);
}

static void launch_strided(gb_kernel kernel, const gb_loop *loop, int64_t word, gb_launch *out) {
    gb_walk_create(kernel, loop, word, &out->args.strided.entry);
    out->kernel = kernel;
    out->blocks = gb_walk_blocks(&out->args.strided.entry.walk);
    out->shared_bytes = 0;
}

// The widest access that is aligned wherever a loop of bytes, with runs of `run`, makes one.
static int64_t widest_word(const gb_loop *loop, int64_t run) {
    return gb_alignment_of(run | gb_loop_alignment(loop, GB_DST, run > 1) |
                               gb_loop_alignment(loop, GB_SRC, run > 1),
                           GB_VECTOR_BYTES);
}

// Makes the first axis count words of that many items. The types no longer give a unit's size.
static void count_words(gb_loop *loop, int64_t word) {
    if (word > 1) {
        gb_axis *run = &loop->axes[0];
        *run =
            (gb_axis){run->extent / word, {run->stride[GB_DST] * word, run->stride[GB_SRC] * word}};
        gb_loop_sort(loop, GB_DST);
    }
}

static void launch_rows(gb_loop *loop, gb_launch *out) {
    const int64_t row_bytes = loop->axes[0].extent;
    // How far into its first vector a row can start.
    const int64_t lead = loop->ndim == 1 ? (int64_t)(loop->address[GB_DST] % GB_VECTOR_BYTES)
                                         : GB_VECTOR_BYTES - gb_loop_alignment(loop, GB_DST, 1);
    const bool fills = loop->address[GB_SRC] == 0;
    int64_t vectors = gb_ceil_div(lead + row_bytes, GB_VECTOR_BYTES);
    // A fill is faster if no warp spans two rows, even though some threads then idle.
    if (fills && vectors >= MIN_PADDED_VECTORS) {
        vectors = gb_round_up(vectors, GB_WARP_THREADS);
    }
    loop->axes[0] = (gb_axis){vectors, {0, 0}};
    launch_strided(fills ? gb_fill_rows_id : gb_copy_rows_id, loop, GB_VECTOR_BYTES, out);
    out->args.strided.entry.walk.row_bytes = (uint32_t)row_bytes;
}

// Whether walking dst in order would jump about in src, or read single small items of dense data.
static bool needs_tiles(const gb_loop *loop, int64_t item, int64_t min_tiled) {
    if (gb_loop_items(loop) < min_tiled) {
        return false;
    }
    int order[GB_LOOP_AXES];
    gb_loop_order(loop, GB_SRC, order);
    int64_t bytes_in_order = item;
    for (int axis = 0; axis < loop->ndim && bytes_in_order < LONG_RUN_BYTES; axis++) {
        const int64_t stride = loop->axes[axis].stride[GB_SRC];
        if (stride == 0) {
            return false;
        }
        if (order[axis] != axis || (stride == -item && item < 4 && !gb_loop_converts(loop))) {
            return true;
        }
        bytes_in_order *= loop->axes[axis].extent;
    }
    return false;
}

// `run` is the dense first axis of a loop of bytes, or 1.
static void launch_bytes(gb_loop *loop, int64_t run, int64_t min_tiled, gb_launch *out) {
    const int64_t word = widest_word(loop, run);
    if (word < GB_VECTOR_BYTES && run >= MIN_ROW_WORDS * word) {
        launch_rows(loop, out);
        return;
    }
    count_words(loop, word);
    if (!needs_tiles(loop, word, min_tiled) || !gb_launch_for_tiles(loop, word, out)) {
        launch_strided(gb_copy_words_id, loop, word, out);
    }
}

static bool converts_in_runs(const gb_loop *loop, int64_t items) {
    for (int side = 0; side < 2; side++) {
        if (loop->type[side].swapped || loop->type[side].number >= GB_COMPLEX64 ||
            gb_loop_alignment(loop, side, 1) < items * gb_loop_itemsize(loop, side)) {
            return false;
        }
    }
    return gb_loop_run(loop) % items == 0;
}

static void launch_items(const gb_loop *loop, gb_launch *out) {
    launch_strided(gb_convert_items_id, loop, 0, out);
    out->args.strided.entry.walk.aligned = is_aligned(loop);
}

static void launch_conversion(gb_loop *loop, int64_t min_tiled, gb_launch *out) {
    const int64_t item = gb_loop_itemsize(loop, GB_SRC);
    const int64_t run_items = gb_run_items(loop->type[GB_DST].number, loop->type[GB_SRC].number);
    if (is_aligned(loop) && needs_tiles(loop, item, min_tiled) &&
        gb_launch_for_tiles(loop, item, out)) {
        return;
    }
    if (!converts_in_runs(loop, run_items)) {
        launch_items(loop, out);
        return;
    }
    count_words(loop, run_items);
    launch_strided(gb_convert_runs_id, loop, run_items * item, out);
}

static void launch_fill(const gb_loop *loop, gb_launch *out) {
    const int64_t size = gb_loop_run(loop);
    gb_loop bytes;
    gb_loop_copy(&bytes, loop);
    bytes.address[GB_SRC] = 0;
    for (int i = 0; i < bytes.ndim; i++) {
        bytes.axes[i].stride[GB_SRC] = 0;
    }
    gb_loop_sort(&bytes, GB_DST);
    launch_bytes(&bytes,
                 bytes.ndim > 0 && bytes.axes[0].stride[GB_DST] == 1 ? bytes.axes[0].extent : 1,
                 INT64_MAX, out);
    for (int64_t offset = 0; offset < GB_VECTOR_BYTES; offset += size) {
        memcpy((char *)&out->args.strided.pattern + offset, (void *)loop->address[GB_SRC], size);
    }
}

static void launch_copy(gb_loop *loop, int64_t min_tiled, gb_launch *out) {
    if (gb_loop_converts(loop)) {
        launch_conversion(loop, min_tiled, out);
    } else {
        launch_bytes(loop, gb_loop_run(loop), min_tiled, out);
    }
}

void gb_launches_get(const gb_tiling *launches, const gb_loop *loop, int64_t index, gb_route route,
                     gb_launch *out) {
    gb_loop part;
    gb_tiling_cut(launches, loop, index, &part);
    gb_loop_sort(&part, GB_DST);
    const int64_t min_tiled = route == GB_ROUTE_PEER ? GB_MIN_TILED_PEER_ITEMS : GB_MIN_TILED_ITEMS;
    if (route == GB_ROUTE_FILL) {
        launch_fill(&part, out);
    } else {
        launch_copy(&part, min_tiled, out);
    }
}

void gb_entry_for(const gb_loop *loop, gb_kernel carrier, gb_entry *out) {
    gb_loop whole;
    gb_loop_copy(&whole, loop);
    gb_launch alone;
    if (gb_loop_converts(loop) && !gb_carries_runs(carrier)) {
        launch_items(&whole, &alone);
    } else {
        launch_copy(&whole, INT64_MAX, &alone);
    }
    memcpy(out, &alone.args.strided.entry, gb_entry_bytes(alone.args.strided.entry.walk.ndim));
}
