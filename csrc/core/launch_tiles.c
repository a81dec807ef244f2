// Plans the tile kernels: the tile's shape, its layout in shared memory, and the two passes.
#include "core/launch.h"
#include "core/walk.h"

enum { BANK_BYTES = 4, FEW_TILES = 8, SMALLEST_TILE = 256 };

typedef struct {
    const gb_loop *loop; // arranged for dst
    int64_t item, pack;
    int64_t size[GB_LOOP_AXES]; // of the tile, along each axis of the loop
} tile_shape;

// The first axis in `order` that the tile does not cover, and the items that it covers up to there.
static int open_axis(const tile_shape *shape, const int *order, int64_t *out_run) {
    *out_run = 1;
    for (int rank = 0; rank < shape->loop->ndim; rank++) {
        *out_run *= shape->size[order[rank]];
        if (shape->size[order[rank]] < shape->loop->axes[order[rank]].extent) {
            return order[rank];
        }
    }
    return GB_NO_AXIS;
}

static bool double_along(tile_shape *shape, int axis, int64_t max_items, int64_t *items) {
    if (axis == GB_NO_AXIS) {
        return false;
    }
    const int64_t size = gb_min(2 * shape->size[axis], shape->loop->axes[axis].extent);
    const int64_t grown = *items / shape->size[axis] * size;
    if (grown > max_items) {
        return false;
    }
    shape->size[axis] = size;
    *items = grown;
    return true;
}

// Keeps lengthening the tile for the side whose runs are shorter.
static void choose_shape(tile_shape *shape, int64_t max_items) {
    const gb_loop *loop = shape->loop;
    int order[2][GB_LOOP_AXES];
    gb_loop_order(loop, GB_DST, order[GB_DST]);
    gb_loop_order(loop, GB_SRC, order[GB_SRC]);
    for (int axis = 0; axis < loop->ndim; axis++) {
        shape->size[axis] = 1;
    }
    for (int64_t items = 1;;) {
        int64_t run[2];
        const int open[2] = {open_axis(shape, order[GB_DST], &run[GB_DST]),
                             open_axis(shape, order[GB_SRC], &run[GB_SRC])};
        const gb_side shorter = run[GB_DST] <= run[GB_SRC] ? GB_DST : GB_SRC;
        if (!double_along(shape, open[shorter], max_items, &items) &&
            !double_along(shape, open[gb_other_side(shorter)], max_items, &items)) {
            break;
        }
    }
    // The last tile of an axis repeats part of its neighbour, which counts when there are few.
    for (int axis = 0; axis < loop->ndim; axis++) {
        const int64_t extent = loop->axes[axis].extent;
        const int64_t tiles = gb_ceil_div(extent, shape->size[axis]);
        if (tiles > 1 && tiles <= FEW_TILES) {
            shape->size[axis] =
                gb_min(shape->size[axis], gb_round_up(gb_ceil_div(extent, tiles), BANK_BYTES));
        }
    }
}

// Lays the tile out in src's order, and makes the loops that fill and drain it. Returns its bytes.
static int64_t lay_out_shared(const tile_shape *shape, gb_loop *read, gb_loop *write) {
    gb_loop_copy(read, shape->loop);
    for (int axis = 0; axis < read->ndim; axis++) {
        read->axes[axis].extent = shape->size[axis];
    }
    // A thread writes `pack` items of the first axis, so threads step along what is left of it.
    // Making that an axis of its own lets it be padded.
    gb_axis *axes = read->axes;
    if (shape->pack > 1 && axes[0].extent % shape->pack == 0) {
        memmove(&axes[1], &axes[0], read->ndim++ * sizeof *axes);
        axes[0].extent = shape->pack;
        axes[1] =
            (gb_axis){axes[1].extent / shape->pack,
                      {axes[0].stride[GB_DST] * shape->pack, axes[0].stride[GB_SRC] * shape->pack}};
    }
    gb_loop_copy(write, read);

    // The axes that one warp walks get an odd number of banks as their stride.
    bool walked_by_warp[GB_LOOP_AXES] = {false};
    for (int64_t axis = 0, items = 1; axis < read->ndim && items < GB_WARP_THREADS * shape->pack;
         axis++) {
        items *= axes[axis].extent;
        walked_by_warp[axis] = items > shape->pack && axes[axis].extent > 1;
    }
    const int64_t bank = gb_max(BANK_BYTES, shape->item);
    int order[GB_LOOP_AXES];
    gb_loop_order(read, GB_SRC, order);
    int64_t bytes = shape->item;
    uintptr_t origin = 0;
    for (int rank = 0; rank < read->ndim; rank++) {
        const int axis = order[rank];
        const bool backwards = axes[axis].stride[GB_SRC] < 0;
        bytes += walked_by_warp[axis] && bytes % (2 * bank) == 0 ? bank : 0;
        axes[axis].stride[GB_DST] = write->axes[axis].stride[GB_SRC] = backwards ? -bytes : bytes;
        origin += backwards ? (axes[axis].extent - 1) * bytes : 0;
        bytes *= axes[axis].extent;
    }
    read->address[GB_DST] = write->address[GB_SRC] = origin;
    gb_loop_sort(read, GB_SRC);
    gb_loop_sort(write, GB_DST);
    return bytes;
}

// Whether each `pack` items of a pass, in every tile, are one aligned word of global memory.
static bool packs_into_words(const tile_shape *shape, const gb_loop *pass, gb_side global) {
    int64_t run = shape->item;
    int axis = 0;
    for (; axis < pass->ndim && pass->axes[axis].stride[global] == run; axis++) {
        run *= pass->axes[axis].extent;
    }
    int64_t offsets = run | gb_loop_alignment(pass, global, axis);
    for (int i = 0; i < shape->loop->ndim; i++) {
        const gb_axis *whole = &shape->loop->axes[i];
        if (shape->size[i] < whole->extent) {
            offsets |=
                shape->size[i] * whole->stride[global] | whole->extent * whole->stride[global];
        }
    }
    return offsets % BANK_BYTES == 0;
}

// Gives the threads a box of the pass's first axes, and lists the steps that cover the rest.
static bool describe_pass(const tile_shape *shape, const gb_loop *pass, gb_side global,
                          gb_tile_pass *out) {
    const gb_side shared = gb_other_side(global);
    const int64_t capacity = GB_BLOCK_THREADS * shape->pack;
    int64_t inner = 1;
    int split = 0;
    while (split < pass->ndim - 1 && inner * pass->axes[split].extent <= capacity) {
        inner *= pass->axes[split++].extent;
    }
    const int64_t extent = pass->axes[split].extent;
    // No word may lie across two steps.
    const int64_t grain = shape->pack / gb_alignment_of(inner, shape->pack);
    const int64_t most = gb_min(extent, capacity / inner) / grain * grain;
    if (most == 0 || extent % grain != 0) {
        return false;
    }
    const int64_t along_split = gb_ceil_div(extent, most);
    const int64_t taken = gb_round_up(gb_ceil_div(extent, along_split), grain);
    const int64_t steps = gb_loop_items(pass) / (inner * extent) * along_split;
    if (steps > gb_min(GB_TILE_STEPS, GB_TILE_THREAD_BYTES / (shape->item * shape->pack))) {
        return false;
    }
    *out = (gb_tile_pass){.ndim = split + 1,
                          .threads = (uint32_t)(inner * taken / shape->pack),
                          .step_count = (uint32_t)steps};
    for (int i = 0; i <= split; i++) {
        const gb_axis *axis = &pass->axes[i];
        out->axes[i] = (gb_tile_axis){gb_divisor_for(i == split ? taken : axis->extent),
                                      (int32_t)axis->stride[shared], axis->stride[global]};
    }
    for (int64_t step = 0; step < steps; step++) {
        const int64_t start = gb_min(step % along_split * taken, extent - taken);
        int64_t offset[2];
        offset[global] = (int64_t)(pass->address[global] - shape->loop->address[global]);
        offset[shared] = (int64_t)pass->address[shared];
        int64_t rest = step / along_split;
        for (int i = split; i < pass->ndim; i++) {
            const int64_t position = i == split ? start : rest % pass->axes[i].extent;
            rest /= i == split ? 1 : pass->axes[i].extent;
            offset[GB_DST] += position * pass->axes[i].stride[GB_DST];
            offset[GB_SRC] += position * pass->axes[i].stride[GB_SRC];
        }
        out->steps[step] = (gb_tile_step){offset[global], (int32_t)offset[shared]};
    }
    return true;
}

static void describe_grid(const tile_shape *shape, gb_launch *out) {
    gb_tile_args *args = &out->args.tiles;
    args->ndim = 0;
    out->blocks = 1;
    for (int i = 0; i < shape->loop->ndim; i++) {
        const gb_axis *axis = &shape->loop->axes[i];
        if (shape->size[i] < axis->extent) {
            const int64_t tiles = gb_ceil_div(axis->extent, gb_max(shape->size[i], 1));
            args->grid[args->ndim++] = (gb_grid_axis){
                {gb_divisor_for(tiles), axis->stride[GB_DST], axis->stride[GB_SRC]},
                (uint32_t)shape->size[i],
                (uint32_t)(axis->extent - shape->size[i]),
            };
            out->blocks *= (uint32_t)tiles;
        }
    }
}

// Finds the largest tile that both passes can cover in their steps.
static bool fit_tile(tile_shape *shape, gb_launch *out) {
    const int64_t word = shape->item * shape->pack;
    const int64_t largest =
        GB_BLOCK_THREADS * shape->pack * gb_min(GB_TILE_STEPS, GB_TILE_THREAD_BYTES / word);
    gb_tile_args *args = &out->args.tiles;
    for (int64_t items = largest; items >= SMALLEST_TILE; items /= 2) {
        gb_loop read;
        gb_loop write;
        choose_shape(shape, items);
        out->shared_bytes = (uint32_t)lay_out_shared(shape, &read, &write);
        if (shape->pack > 1 &&
            !(packs_into_words(shape, &read, GB_SRC) && packs_into_words(shape, &write, GB_DST))) {
            return false;
        }
        if (describe_pass(shape, &read, GB_SRC, &args->read) &&
            describe_pass(shape, &write, GB_DST, &args->write)) {
            return true;
        }
    }
    return false;
}

bool gb_launch_for_tiles(const gb_loop *loop, int64_t item, gb_launch *out) {
    const bool converts = gb_loop_converts(loop);
    tile_shape shape = {
        .loop = loop, .item = item, .pack = converts ? 1 : gb_max(BANK_BYTES / item, 1)};
    while (!fit_tile(&shape, out)) {
        if (shape.pack == 1) {
            return false;
        }
        shape.pack = 1;
    }
    describe_grid(&shape, out);
    gb_tile_args *args = &out->args.tiles;
    out->kernel = converts ? gb_convert_tiles_id : gb_copy_tiles_id;
    args->dst = loop->address[GB_DST];
    args->src = loop->address[GB_SRC];
    args->item = (uint8_t)item;
    args->pack = (uint8_t)shape.pack;
    args->dst_type = loop->type[GB_DST];
    args->src_type = loop->type[GB_SRC];
    return true;
}
