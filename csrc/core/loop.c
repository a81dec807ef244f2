#include "core/loop.h"

gb_range gb_array_span(const gb_array *array) {
    const gb_layout *layout = &array->layout;
    gb_range span = {array->address, layout->itemsize};
    for (int axis = 0; axis < layout->ndim; axis++) {
        if (layout->shape[axis] == 0) {
            return (gb_range){array->address, 0};
        }
        const int64_t reach = (layout->shape[axis] - 1) * layout->strides[axis];
        span.start += gb_min(reach, 0);
        span.size += gb_abs(reach);
    }
    return span;
}

static gb_status refuse_shapes(const gb_layout *dst, const gb_layout *src) {
    return GB_FAIL(GB_BAD_VALUE, "could not broadcast src from shape %s into dst of shape %s",
                   gb_shape_to_text(src->ndim, src->shape).text,
                   gb_shape_to_text(dst->ndim, dst->shape).text);
}

static bool continues(const gb_axis *inner, const gb_axis *outer) {
    return outer->stride[GB_DST] == inner->stride[GB_DST] * inner->extent &&
           outer->stride[GB_SRC] == inner->stride[GB_SRC] * inner->extent;
}

// Adds a slower axis, or lengthens the last one if it goes on where that ends.
GB_INLINE void append(gb_loop *loop, gb_axis axis) {
    if (loop->ndim > 0 && continues(&loop->axes[loop->ndim - 1], &axis)) {
        loop->axes[loop->ndim - 1].extent *= axis.extent;
    } else {
        loop->axes[loop->ndim++] = axis;
    }
}

gb_status gb_loop_create(const gb_array *dst, const gb_array *src, gb_loop *out) {
    const gb_layout *to = &dst->layout;
    const gb_layout *from = &src->layout;
    out->address[GB_DST] = dst->address;
    out->address[GB_SRC] = src->address;
    out->type[GB_DST] = dst->type;
    out->type[GB_SRC] = src->type;
    out->ndim = 0;
    if (!gb_loop_converts(out)) {
        out->type[GB_DST] = out->type[GB_SRC] = GB_BYTES;
        out->axes[out->ndim++] = (gb_axis){to->itemsize, {1, 1}};
    }
    for (int rank = 1; rank <= to->ndim || rank <= from->ndim; rank++) {
        const int64_t extent = rank <= to->ndim ? to->shape[to->ndim - rank] : 1;
        const int64_t src_extent = rank <= from->ndim ? from->shape[from->ndim - rank] : 1;
        if (src_extent != extent && src_extent != 1) {
            return refuse_shapes(to, from);
        }
        if (extent != 1) {
            const int64_t dst_stride = to->strides[to->ndim - rank];
            const int64_t src_stride = src_extent == 1 ? 0 : from->strides[from->ndim - rank];
            append(out, (gb_axis){extent, {dst_stride, src_stride}});
        }
    }
    if (gb_loop_items(out) == 0) {
        out->ndim = 1;
        out->axes[0] = (gb_axis){0, {1, 1}};
        return GB_OK;
    }
    gb_loop_sort(out, GB_DST);
    return GB_OK;
}

// As unsigned numbers, less one, zero strides are the largest.
static uint64_t sort_key(const gb_axis *axis, gb_side side) {
    return (uint64_t)gb_abs(axis->stride[side]) - 1;
}

static void flip(gb_loop *loop, gb_axis *axis) {
    for (int side = 0; side < 2; side++) {
        loop->address[side] += (axis->extent - 1) * axis->stride[side];
        axis->stride[side] = -axis->stride[side];
    }
}

void gb_loop_sort(gb_loop *loop, gb_side side) {
    // Most loops are one ascending run, and a batch sorts each of its thousands several times.
    const gb_axis *first = &loop->axes[0];
    if (loop->ndim == 1 && first->extent > 1 && first->stride[GB_DST] > 0 &&
        first->stride[GB_SRC] > 0) {
        return;
    }
    int sorted = 0;
    for (int next = 0; next < loop->ndim; next++) {
        gb_axis axis = loop->axes[next];
        if (axis.extent == 1 || axis.stride[GB_DST] == 0) {
            continue;
        }
        if (axis.stride[side] < 0) {
            flip(loop, &axis);
        }
        int place = sorted++;
        for (; place > 0 && sort_key(&loop->axes[place - 1], side) > sort_key(&axis, side);
             place--) {
            loop->axes[place] = loop->axes[place - 1];
        }
        loop->axes[place] = axis;
    }
    loop->ndim = 0;
    for (int next = 0; next < sorted; next++) {
        append(loop, loop->axes[next]);
    }
}

void gb_loop_arrange(gb_loop *loop, gb_side side) {
    if (!gb_loop_converts(loop) && !gb_same_type(loop->type[GB_DST], GB_BYTES)) {
        loop->axes[loop->ndim++] = (gb_axis){gb_loop_itemsize(loop, GB_DST), {1, 1}};
        loop->type[GB_DST] = loop->type[GB_SRC] = GB_BYTES;
    }
    gb_loop_sort(loop, side);
}

int64_t gb_loop_stage(gb_loop *loop, gb_side side, uintptr_t address, gb_type type, bool once) {
    int64_t bytes = gb_number_size(type.number);
    for (int i = 0; i < loop->ndim; i++) {
        gb_axis *axis = &loop->axes[i];
        const bool repeats = once && axis->stride[GB_SRC] == 0;
        axis->stride[side] = repeats ? 0 : bytes;
        bytes *= repeats ? 1 : axis->extent;
    }
    loop->address[side] = address;
    loop->type[side] = type;
    return bytes;
}

int64_t gb_loop_items(const gb_loop *loop) {
    int64_t items = 1;
    for (int i = 0; i < loop->ndim; i++) {
        items *= loop->axes[i].extent;
    }
    return items;
}

gb_range gb_loop_span(const gb_loop *loop, gb_side side) {
    gb_range span = {loop->address[side], gb_loop_itemsize(loop, side)};
    for (int i = 0; i < loop->ndim; i++) {
        const int64_t reach = (loop->axes[i].extent - 1) * loop->axes[i].stride[side];
        span.start += gb_min(reach, 0);
        span.size += gb_abs(reach);
    }
    return span;
}

int64_t gb_loop_alignment(const gb_loop *loop, gb_side side, int first_axis) {
    int64_t bits = (int64_t)loop->address[side];
    for (int i = first_axis; i < loop->ndim; i++) {
        bits |= loop->axes[i].stride[side];
    }
    return gb_alignment_of(bits, GB_VECTOR_BYTES);
}

void gb_loop_order(const gb_loop *loop, gb_side side, int out_axes[GB_LOOP_AXES]) {
    for (int axis = 0; axis < loop->ndim; axis++) {
        const uint64_t key = sort_key(&loop->axes[axis], side);
        int place = axis;
        for (; place > 0 && sort_key(&loop->axes[out_axes[place - 1]], side) > key; place--) {
            out_axes[place] = out_axes[place - 1];
        }
        out_axes[place] = axis;
    }
}

int64_t gb_loop_fill_size(const gb_loop *loop) {
    const int64_t size = gb_loop_run(loop);
    const int first_repeat = size > 1;
    if (gb_loop_converts(loop) || loop->ndim == first_repeat ||
        gb_loop_alignment(loop, GB_DST, first_repeat) % size != 0) {
        return 0;
    }
    for (int i = first_repeat; i < loop->ndim; i++) {
        if (loop->axes[i].stride[GB_SRC] != 0) {
            return 0;
        }
    }
    return size;
}

bool gb_loop_is_one_word(const gb_loop *loop) {
    const int64_t size = gb_loop_run(loop);
    return !gb_loop_converts(loop) && size == gb_loop_items(loop) &&
           gb_loop_alignment(loop, GB_DST, loop->ndim) % size == 0;
}

bool gb_loop_is_dense(const gb_loop *loop, gb_side side) {
    int64_t dense = gb_loop_itemsize(loop, side);
    for (int i = 0; i < loop->ndim; i++) {
        if (loop->axes[i].extent > 1 && loop->axes[i].stride[side] != dense) {
            return false;
        }
        dense *= loop->axes[i].extent;
    }
    return true;
}
