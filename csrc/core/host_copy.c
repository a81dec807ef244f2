#include "core/host_copy.h"

#include "core/host_lines.h"
#include "core/tiling.h"
#include "core/tuning.h"
#include "core/workers.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 4096, // a few blocks stay in the first-level cache
    MIN_BLOCK_ITEMS = 64,
    SHORT_LINE = 16,
    MIN_STREAMED_BYTES = 512,
};

typedef struct {
    const gb_line_functions *lines;
    gb_type to, from;
    int64_t dst_size, src_size; // of an item
    bool converts, streaming;
} mover;

static void write_run(const mover *how, char *dst, const char *src, int64_t bytes) {
    if (how->streaming && bytes >= MIN_STREAMED_BYTES) {
        how->lines->stream(dst, src, bytes);
    } else {
        memcpy(dst, src, bytes);
    }
}

// Gathers, converts and scatters at most a block, skipping the steps that it does not need.
static void move_block(const mover *how, const gb_line *line) {
    _Alignas(64) char gathered[BLOCK_BYTES];
    _Alignas(64) char converted[BLOCK_BYTES];
    const gb_line_functions *lines = how->lines;
    const bool dense_dst = line->dst_stride == how->dst_size;
    const bool same_number = how->to.number == how->from.number;
    const char *items = line->src;
    if (line->src_stride != how->src_size || how->from.swapped || same_number) {
        lines->move(&(gb_line){gathered, how->src_size, items, line->src_stride, line->count},
                    how->src_size);
        items = gathered;
    }
    if (how->from.swapped) {
        lines->swap(gathered, how->from.number, line->count);
    }
    char *result = gathered;
    if (!same_number) {
        result = dense_dst && !how->streaming ? line->dst : converted;
        lines->convert(result, how->to.number, items, how->from.number, line->count);
    }
    if (how->to.swapped) {
        lines->swap(result, how->to.number, line->count);
    }
    if (!dense_dst) {
        lines->move(&(gb_line){line->dst, line->dst_stride, result, how->dst_size, line->count},
                    how->dst_size);
    } else if (result != line->dst) {
        write_run(how, line->dst, result, line->count * how->dst_size);
    }
}

static gb_line part_of(const gb_line *line, int64_t start, int64_t count) {
    return (gb_line){line->dst + start * line->dst_stride, line->dst_stride,
                     line->src + start * line->src_stride, line->src_stride,
                     gb_min(count, line->count - start)};
}

static void move_line(const mover *how, const gb_line *line) {
    if (!how->converts && how->dst_size >= MIN_STREAMED_BYTES) {
        for (int64_t i = 0; i < line->count; i++) {
            write_run(how, line->dst + i * line->dst_stride, line->src + i * line->src_stride,
                      how->dst_size);
        }
    } else if (how->converts || (how->streaming && line->dst_stride == how->dst_size &&
                                 line->count * how->dst_size >= MIN_STREAMED_BYTES)) {
        const int64_t block = BLOCK_BYTES / gb_max(how->dst_size, how->src_size);
        for (int64_t start = 0; start < line->count; start += block) {
            const gb_line part = part_of(line, start, block);
            move_block(how, &part);
        }
    } else {
        how->lines->move(line, how->dst_size);
    }
}

// Lines run along `x`. Where neighbours along `y` share cache lines, the lines are kept short, so
// that those are used up while they are still cached.
static void move_plane(const mover *how, const uintptr_t address[2], const gb_axis *x,
                       const gb_axis *y) {
    const int64_t x_src = gb_abs(x->stride[GB_SRC]);
    const int64_t y_src = gb_abs(y->stride[GB_SRC]);
    const bool interleaved =
        y->extent > 1 && (y->stride[GB_DST] < x->stride[GB_DST] || (y_src > 0 && y_src < x_src));
    const int64_t block =
        interleaved ? gb_max(MIN_BLOCK_ITEMS, BLOCK_BYTES / gb_max(x->stride[GB_DST], x_src))
                    : x->extent;
    const gb_line first = {(char *)address[GB_DST], x->stride[GB_DST],
                           (const char *)address[GB_SRC], x->stride[GB_SRC], x->extent};
    for (int64_t start = 0; start < x->extent; start += block) {
        gb_line line = part_of(&first, start, block);
        for (int64_t row = 0; row < y->extent; row++) {
            move_line(how, &line);
            line.dst += y->stride[GB_DST];
            line.src += y->stride[GB_SRC];
        }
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
    if (axes[0].extent < SHORT_LINE && axes[1].extent > axes[0].extent) {
        exchange(&axes[0], &axes[1]);
    }
}

void gb_host_move(const gb_loop *loop, bool streaming) {
    const bool converts = gb_loop_converts(loop);
    const int64_t run = converts ? 1 : gb_loop_run(loop);
    const mover how = {
        .lines = gb_host_lines(),
        .to = loop->type[GB_DST],
        .from = loop->type[GB_SRC],
        .dst_size = run * gb_loop_itemsize(loop, GB_DST),
        .src_size = run * gb_loop_itemsize(loop, GB_SRC),
        .converts = converts,
        .streaming = streaming,
    };
    gb_axis axes[GB_LOOP_AXES];
    axes[0] = axes[1] = (gb_axis){1, {how.dst_size, how.src_size}};
    const int ndim = loop->ndim - (run > 1);
    memcpy(axes, &loop->axes[run > 1], ndim * sizeof *axes);
    choose_plane(axes, ndim);

    uintptr_t address[2] = {loop->address[GB_DST], loop->address[GB_SRC]};
    int64_t position[GB_LOOP_AXES];
    memset(position, 0, ndim * sizeof *position);
    for (int axis = 0; axis < ndim || axis == 0;) {
        move_plane(&how, address, &axes[0], &axes[1]);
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

typedef struct {
    const gb_loop *loop;
    gb_tiling pieces;
    bool streaming;
} shared_copy;

static void move_piece(void *context, int64_t index) {
    const shared_copy *copy = context;
    gb_loop piece;
    gb_tiling_cut(&copy->pieces, copy->loop, index, &piece);
    gb_loop_sort(&piece, GB_DST);
    gb_host_move(&piece, copy->streaming);
    gb_finish_streaming();
}

gb_status gb_host_copy(const gb_loop *loop) {
    const int64_t itemsize = gb_max(gb_loop_itemsize(loop, GB_DST), gb_loop_itemsize(loop, GB_SRC));
    const int64_t bytes = gb_loop_items(loop) * itemsize;
    if (bytes <= GB_MAX_PIECE) {
        gb_host_move(loop, false);
        return GB_OK;
    }
    shared_copy copy = {.loop = loop, .streaming = bytes >= GB_STREAM_RESULTS_FROM};
    gb_tiling_create(loop, GB_SRC, gb_piece_bytes(bytes) / itemsize, false, &copy.pieces);
    return gb_parallel_for(copy.pieces.count, gb_helpers_for(bytes), move_piece, &copy);
}

static void touch_huge_page(void *context, int64_t index) {
    const gb_range *range = context;
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    const uintptr_t first = (range->start / GB_HUGE_PAGE + index) * GB_HUGE_PAGE;
    const uintptr_t end = range->start + range->size;
    for (uintptr_t at = first > range->start ? first : range->start;
         at < first + GB_HUGE_PAGE && at < end; at += page) {
        atomic_fetch_or((volatile atomic_char *)at, 0); // a write that changes nothing
    }
}

gb_status gb_host_touch(gb_range range) {
    const int64_t pages =
        gb_ceil_div((int64_t)(range.start % GB_HUGE_PAGE) + range.size, GB_HUGE_PAGE);
    return gb_parallel_for(pages, gb_helpers_for(range.size), touch_huge_page, &range);
}

gb_status gb_host_prepare_dst(const gb_loop *loop) {
    const gb_range span = gb_loop_span(loop, GB_DST);
    if (span.size < 2 * GB_HUGE_PAGE || !gb_loop_is_dense(loop, GB_DST)) {
        return GB_OK;
    }
    const uintptr_t middle = (span.start + span.size / 2) / GB_HUGE_PAGE * GB_HUGE_PAGE;
    unsigned char resident = 1;
    if (mincore((void *)(middle + GB_HUGE_PAGE - sysconf(_SC_PAGESIZE)), 1, &resident) == 0 &&
        !(resident & 1)) {
        return gb_host_touch(span);
    }
    return GB_OK;
}
