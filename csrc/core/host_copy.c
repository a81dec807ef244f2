#include "core/host_copy.h"

#include "core/host_lines.h"
#include "core/tiling.h"
#include "core/tuning.h"
#include "core/workers.h"

enum {
    BLOCK_BYTES = 4096, // a few blocks stay in the first-level cache
    SHORT_BLOCK_BYTES = 1024,
    LOOKAHEAD_BYTES = 4096,
    MIN_BLOCK_ITEMS = 64,
    // In items. Below these, starting a line or a plane takes longer than moving it.
    SHORT_LINE = 8,
    SMALL_PLANE = 32,
    MIN_ALIGNED_LINE = 1024,
    MIN_STREAMED_BYTES = 512,
    LONG_RUN_BYTES = 2048, // loses little to the partial cache lines at its ends
    BOUNCE_BYTES = 8192,
};

int64_t gb_host_cost(const gb_loop *loop) {
    const int64_t bytes = gb_loop_items(loop) * gb_loop_widest_item(loop);
    return GB_BYTES_PER_START + bytes + gb_loop_steps(loop) * GB_BYTES_PER_STEP;
}

typedef struct {
    const gb_line_functions *functions;
    gb_type to, from;
    int64_t dst_size, src_size; // of an item
    int64_t block;              // items; unset in a plain move within the core's cache
    bool converts;
    gb_store store;
} mover;

static void write_run(const mover *how, char *dst, const char *src, int64_t bytes,
                      int64_t lookahead) {
    how->functions->store(dst, src, bytes, lookahead,
                          bytes >= MIN_STREAMED_BYTES ? how->store : GB_IN_OWN_CACHE);
}

// Gathers, converts and scatters at most a block, skipping the steps that it does not need.
static void move_block(const mover *how, const gb_lines *lines) {
    alignas(GB_CACHE_LINE) char gathered[BLOCK_BYTES];
    alignas(GB_CACHE_LINE) char converted[BLOCK_BYTES];
    const gb_line_functions *functions = how->functions;
    const int64_t count = lines->count * lines->rows;
    const int64_t dst_row = lines->count * how->dst_size;
    const bool dense_dst =
        lines->dst_stride == how->dst_size && (lines->rows == 1 || lines->dst_pitch == dst_row);
    const bool same_number = how->to.number == how->from.number;
    const char *items = lines->src;
    if (lines->src_stride != how->src_size || lines->rows > 1 || how->from.swapped || same_number) {
        gb_lines gather = *lines;
        items = gather.dst = gathered;
        gather.dst_stride = how->src_size;
        gather.dst_pitch = lines->count * how->src_size;
        functions->move(&gather, how->src_size);
    }
    if (how->from.swapped) {
        functions->swap(gathered, how->from.number, count);
    }
    char *result = gathered;
    if (!same_number) {
        result = dense_dst && how->store == GB_IN_OWN_CACHE ? lines->dst : converted;
        functions->convert(&(gb_lines){.dst = result, .src = items, .count = count, .rows = 1},
                           how->to.number, how->from.number);
    }
    if (how->to.swapped) {
        functions->swap(result, how->to.number, count);
    }
    if (!dense_dst) {
        gb_lines scatter = *lines;
        scatter.src = result;
        scatter.src_stride = how->dst_size;
        scatter.src_pitch = dst_row;
        functions->move(&scatter, how->dst_size);
    } else if (result != lines->dst) {
        write_run(how, lines->dst, result, count * how->dst_size, 0);
    }
}

static gb_lines columns_of(gb_lines lines, int64_t start, int64_t count) {
    lines.dst += start * lines.dst_stride;
    lines.src += start * lines.src_stride;
    lines.count = gb_min(count, lines.count - start);
    return lines;
}

static gb_lines rows_of(gb_lines lines, int64_t start, int64_t rows) {
    lines.dst += start * lines.dst_pitch;
    lines.src += start * lines.src_pitch;
    lines.rows = gb_min(rows, lines.rows - start);
    return lines;
}

// The items of a block. Short blocks let the reading of one overlap the writing of the last.
static int64_t block_items(const mover *how) {
    const int64_t size = gb_max(how->dst_size, how->src_size);
    const int64_t wanted = gb_max(SHORT_BLOCK_BYTES / size, MIN_STREAMED_BYTES / how->dst_size);
    return gb_min(gb_round_up(wanted, GB_CACHE_LINE), BLOCK_BYTES / size);
}

// These two take a single line.

static void move_runs(const mover *how, const gb_lines *line) {
    const int64_t size = how->dst_size;
    int64_t lookahead = LOOKAHEAD_BYTES;
    if (size <= 2 * (int64_t)LOOKAHEAD_BYTES) {
        lookahead = line->count > 1 ? gb_ceil_div(LOOKAHEAD_BYTES, size) * line->src_stride : 0;
    }
    for (int64_t i = 0; i < line->count; i++) {
        write_run(how, line->dst + i * line->dst_stride, line->src + i * line->src_stride, size,
                  lookahead);
    }
}

static void move_blocks(const mover *how, const gb_lines *line) {
    const int64_t stride = line->src_stride;
    const int64_t span = stride > 0 && stride <= GB_CACHE_LINE ? line->count * stride : 0;
    int64_t prefetched = 0;
    // The first is cut short, so that the others write whole cache lines.
    int64_t count =
        how->block - (line->count > how->block
                          ? (int64_t)((uintptr_t)line->dst % GB_CACHE_LINE) / how->dst_size
                          : 0);
    for (int64_t start = 0; start < line->count; start += count, count = how->block) {
        for (; prefetched < gb_min((start + count) * stride + LOOKAHEAD_BYTES, span);
             prefetched += GB_CACHE_LINE) {
            gb_prefetch((uintptr_t)line->src + prefetched);
        }
        const gb_lines part = columns_of(*line, start, count);
        move_block(how, &part);
    }
}

// Whether each item is long enough to be a run of its own.
static bool moves_runs(const mover *how) {
    return !how->converts && how->dst_size >= MIN_STREAMED_BYTES;
}

// Stores that straddle cache lines are slow, so a long line is cut where dst is aligned.
static void convert_dense(const mover *how, gb_lines lines) {
    if (lines.count >= MIN_ALIGNED_LINE) {
        const int64_t count = gb_bytes_to_cache_line(lines.dst) / how->dst_size;
        const gb_lines head = columns_of(lines, 0, count);
        how->functions->convert(&head, how->to.number, how->from.number);
        lines = columns_of(lines, count, lines.count);
    }
    how->functions->convert(&lines, how->to.number, how->from.number);
}

// Converts the lines in one pass and returns true, unless they are better off in blocks.
static bool convert_directly(const mover *how, const gb_lines *lines) {
    if (how->to.swapped || how->from.swapped) {
        return false;
    }
    const bool dense_dst = lines->dst_stride == how->dst_size;
    const bool light = gb_is_light_conversion(how->to.number, how->from.number);
    if (dense_dst && lines->src_stride == how->src_size &&
        lines->count >= (light ? SHORT_LINE : MIN_BLOCK_ITEMS)) {
        convert_dense(how, *lines);
        return true;
    }
    const bool gathers_in_vectors = dense_dst && lines->count >= MIN_BLOCK_ITEMS &&
                                    how->src_size <= 4 &&
                                    gb_abs(lines->src_stride) <= GB_MAX_VECTOR_STEP * how->src_size;
    if (gathers_in_vectors || !light) {
        return false;
    }
    gb_convert_strided(lines, how->to.number, how->from.number);
    return true;
}

static void move_lines(const mover *how, const gb_lines *lines) {
    const bool in_runs = moves_runs(how);
    const bool is_short = lines->count * how->dst_size < MIN_STREAMED_BYTES;
    const bool streams = how->store != GB_IN_OWN_CACHE &&
                         (in_runs || (lines->dst_stride == how->dst_size && !is_short));
    if (!streams && !how->converts) {
        how->functions->move(lines, how->dst_size);
        return;
    }
    if (!streams && convert_directly(how, lines)) {
        return;
    }
    const int64_t rows = is_short ? gb_max(how->block / lines->count, 1) : 1;
    for (int64_t row = 0; row < lines->rows; row += rows) {
        const gb_lines part = rows_of(*lines, row, rows);
        if (in_runs) {
            move_runs(how, &part);
        } else if (rows > 1) {
            move_block(how, &part);
        } else {
            move_blocks(how, &part);
        }
    }
}

// Lines run along `x`. Where neighbours along `y` share cache lines, the lines are kept short, so
// that those are used up while they are still cached.
static int64_t longest_line(const gb_axis *x, const gb_axis *y) {
    const int64_t x_src = gb_abs(x->stride[GB_SRC]);
    const int64_t y_src = gb_abs(y->stride[GB_SRC]);
    const bool interleaved =
        y->extent > 1 && (y->stride[GB_DST] < x->stride[GB_DST] || (y_src > 0 && y_src < x_src));
    const int64_t step = gb_max(gb_max(x->stride[GB_DST], x_src), 1);
    return interleaved ? gb_max(MIN_BLOCK_ITEMS, BLOCK_BYTES / step) : x->extent;
}

static void move_plane(const mover *how, const uintptr_t address[2], const gb_axis *x,
                       const gb_axis *y, int64_t block) {
    const gb_lines plane = {(char *)address[GB_DST],
                            x->stride[GB_DST],
                            y->stride[GB_DST],
                            (const char *)address[GB_SRC],
                            x->stride[GB_SRC],
                            y->stride[GB_SRC],
                            x->extent,
                            y->extent};
    for (int64_t start = 0; start < x->extent; start += block) {
        const gb_lines lines = columns_of(plane, start, block);
        move_lines(how, &lines);
    }
}

static void exchange(gb_axis *a, gb_axis *b) {
    const gb_axis held = *a;
    *a = *b;
    *b = held;
}

// Brings the plane's two axes to the front: dst's fastest and src's, the first a long one if
// possible.
static void choose_plane(gb_axis *axes, int ndim) {
    for (int i = 2; i < ndim; i++) {
        const int64_t stride = gb_abs(axes[i].stride[GB_SRC]);
        if (stride > 0 &&
            stride < gb_min(gb_abs(axes[0].stride[GB_SRC]), gb_abs(axes[1].stride[GB_SRC]))) {
            exchange(&axes[1], &axes[i]);
        }
    }
    // What a thread moves at once fits its cache, so short axes can give way to longer ones.
    for (int i = 2; i < ndim && axes[0].extent * axes[1].extent < SMALL_PLANE; i++) {
        gb_axis *shorter = &axes[axes[1].extent <= axes[0].extent];
        if (axes[i].extent > shorter->extent) {
            exchange(shorter, &axes[i]);
        }
    }
    if (axes[0].extent < SHORT_LINE && axes[1].extent > 2 * axes[0].extent) {
        exchange(&axes[0], &axes[1]);
    }
}

// Whether the lines along `x` would be written in runs that can leave the core's cache whole.
static bool writes_long_runs(const mover *how, const gb_axis *x, uintptr_t dst) {
    if (moves_runs(how)) {
        return how->dst_size >= LONG_RUN_BYTES || (how->dst_size | dst) % GB_CACHE_LINE == 0;
    }
    return x->stride[GB_DST] == how->dst_size && x->extent * how->dst_size >= LONG_RUN_BYTES;
}

// NOLINTBEGIN(misc-no-recursion): what stays in the core's cache needs no buffer

// For a dense dst. Inlined, its buffer would be on the stack twice.
[[gnu::noinline]] static void move_through_buffer(const mover *how, const gb_loop *loop) {
    alignas(GB_CACHE_LINE) char buffer[BOUNCE_BYTES];
    const int64_t itemsize = gb_loop_itemsize(loop, GB_DST);
    gb_tiling parts;
    gb_tiling_create(loop, GB_DST, BOUNCE_BYTES / itemsize, false, &parts);
    for (int64_t index = 0; index < parts.count; index++) {
        gb_loop part;
        gb_tiling_cut(&parts, loop, index, &part);
        char *dst = (char *)part.address[GB_DST];
        part.address[GB_DST] = (uintptr_t)buffer;
        gb_loop_sort(&part, GB_DST);
        gb_host_move(&part, GB_IN_OWN_CACHE);
        write_run(how, dst, buffer, gb_loop_items(&part) * itemsize, 0);
    }
}

void gb_host_move(const gb_loop *loop, gb_store store) {
    const bool converts = gb_loop_converts(loop);
    const int64_t run = converts ? 1 : gb_loop_run(loop);
    if (!converts && loop->ndim == (run > 1) && store == GB_IN_OWN_CACHE) {
        memcpy((void *)loop->address[GB_DST], (const void *)loop->address[GB_SRC], run);
        return;
    }
    mover how = {
        .functions = gb_host_lines(),
        .to = loop->type[GB_DST],
        .from = loop->type[GB_SRC],
        .dst_size = run * gb_loop_itemsize(loop, GB_DST),
        .src_size = run * gb_loop_itemsize(loop, GB_SRC),
        .converts = converts,
        .store = store,
    };
    how.block = converts || store != GB_IN_OWN_CACHE ? block_items(&how) : 0;
    gb_axis axes[GB_LOOP_AXES];
    axes[0] = axes[1] = (gb_axis){1, {how.dst_size, how.src_size}};
    const int ndim = loop->ndim - (run > 1);
    memcpy(axes, &loop->axes[run > 1], ndim * sizeof *axes);
    choose_plane(axes, ndim);
    if (store != GB_IN_OWN_CACHE && !writes_long_runs(&how, &axes[0], loop->address[GB_DST]) &&
        gb_loop_items(loop) >= LONG_RUN_BYTES && gb_loop_is_dense(loop, GB_DST)) {
        move_through_buffer(&how, loop);
        return;
    }

    const int64_t line = longest_line(&axes[0], &axes[1]);
    uintptr_t address[2] = {loop->address[GB_DST], loop->address[GB_SRC]};
    int64_t position[GB_LOOP_AXES];
    memset(position, 0, ndim * sizeof *position);
    for (int axis = 0; axis < ndim || axis == 0;) {
        move_plane(&how, address, &axes[0], &axes[1], line);
        for (axis = 2; axis < ndim; axis++) {
            const bool wraps = ++position[axis] == axes[axis].extent;
            const int64_t steps = wraps ? 1 - axes[axis].extent : 1;
            address[GB_DST] += steps * axes[axis].stride[GB_DST];
            address[GB_SRC] += steps * axes[axis].stride[GB_SRC];
            if (!wraps) {
                break;
            }
            position[axis] = 0;
        }
    }
}

// NOLINTEND(misc-no-recursion)

typedef struct {
    const gb_loop *loop;
    gb_tiling pieces;
    gb_store store;
} shared_copy;

static void move_piece(void *context, int64_t index) {
    const shared_copy *copy = context;
    gb_loop piece;
    gb_tiling_cut(&copy->pieces, copy->loop, index, &piece);
    gb_loop_sort(&piece, GB_DST);
    gb_host_move(&piece, copy->store);
    gb_finish_streaming();
}

gb_status gb_host_copy(const gb_loop *loop) {
    const int64_t itemsize = gb_loop_widest_item(loop);
    const int64_t bytes = gb_loop_items(loop) * itemsize;
    const int helpers = gb_host_cost(loop) < GB_MAX_BRIEF ? 0 : gb_request_helpers(bytes);
    if (helpers == 0) {
        gb_host_move(loop, GB_IN_OWN_CACHE);
        return GB_OK;
    }
    shared_copy copy = {.loop = loop,
                        .store = bytes >= GB_STREAM_RESULTS_FROM ? GB_IN_MEMORY : GB_IN_OWN_CACHE};
    gb_tiling_create(loop, GB_SRC, gb_piece_bytes(bytes) / itemsize, false, &copy.pieces);
    return gb_parallel_for(copy.pieces.count, helpers, move_piece, &copy);
}
