#include "core/layout.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdio.h>

static constexpr int64_t MAX_ALIGN = 2 * GB_MIB;
// Leaves room to round a size up, and to add two spans, without overflow.
static constexpr int64_t MAX_BYTES = (int64_t)1 << 60;

int64_t gb_layout_size(const gb_layout *layout) {
    int64_t size = 1;
    for (int axis = 0; axis < layout->ndim; axis++) {
        size *= layout->shape[axis];
    }
    return size;
}

static int nth_fastest(int ndim, int rank, bool fortran) {
    return fortran ? rank : ndim - 1 - rank;
}

bool gb_layout_is_contiguous(const gb_layout *layout, bool fortran) {
    if (gb_layout_size(layout) == 0) {
        return true;
    }
    int64_t dense = layout->itemsize;
    for (int rank = 0; rank < layout->ndim; rank++) {
        const int axis = nth_fastest(layout->ndim, rank, fortran);
        if (layout->shape[axis] != 1 && layout->strides[axis] != dense) {
            return false;
        }
        dense *= layout->shape[axis];
    }
    return true;
}

bool gb_layout_repeats(const gb_layout *layout) {
    for (int axis = 0; axis < layout->ndim; axis++) {
        if (layout->shape[axis] > 1 && layout->strides[axis] == 0) {
            return true;
        }
    }
    return false;
}

gb_shape_text gb_shape_to_text(int ndim, const int64_t *shape) {
    enum { ROOM_FOR_ONE_MORE = 32 };
    gb_shape_text out = {"("};
    size_t length = 1;
    int axis = 0;
    for (; axis < ndim && length + ROOM_FOR_ONE_MORE < sizeof out.text; axis++) {
        length += snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                           axis > 0 ? ", " : "", shape[axis]);
    }
    const char *end = ndim == 1 ? ",)" : ")";
    (void)snprintf(out.text + length, sizeof out.text - length, "%s", axis < ndim ? ", ...)" : end);
    return out;
}

static gb_status check_request(int ndim, int64_t item_align, const gb_layout_request *request) {
    const int64_t align = request->align;
    const int64_t offset = request->align_offset;
    if (align < 1 || align > MAX_ALIGN || (align & (align - 1)) != 0) {
        return GB_FAIL(GB_BAD_VALUE, "align must be a power of two up to %" PRId64 ", not %" PRId64,
                       MAX_ALIGN, align);
    }
    // The usual offset, 0, is spared a division.
    if (offset < 0 || offset >= align || (offset > 0 && offset % item_align != 0)) {
        return GB_FAIL(GB_BAD_VALUE,
                       "align_offset must be from 0 to below align (%" PRId64 ") and a multiple of "
                       "the dtype's alignment (%" PRId64 "), not %" PRId64,
                       align, item_align, offset);
    }
    if (request->has_pitch && ndim < 2) {
        return GB_FAIL(GB_BAD_VALUE,
                       "pitch=%" PRId64 " needs at least two axes, but the shape has %d",
                       request->pitch, ndim);
    }
    return GB_OK;
}

// Turns the length of a row into the pitch.
static gb_status pad_row(const gb_layout_request *request, int64_t item_align, bool empty,
                         int64_t *row_bytes) {
    if (!request->has_pitch) {
        *row_bytes = request->pitched ? gb_round_up(*row_bytes, request->align) : *row_bytes;
        return GB_OK;
    }
    const int64_t least = empty ? 0 : *row_bytes;
    if (request->pitch < least || request->pitch % item_align != 0) {
        return GB_FAIL(GB_BAD_VALUE,
                       "pitch must hold a row of %" PRId64
                       " bytes and be a multiple of the dtype's "
                       "alignment (%" PRId64 "), not %" PRId64,
                       least, item_align, request->pitch);
    }
    *row_bytes = request->pitch;
    return GB_OK;
}

gb_status gb_layout_create(int ndim, const int64_t *shape, int64_t itemsize, int64_t item_align,
                           const gb_layout_request *request, gb_new_layout *out) {
    GB_TRY(check_request(ndim, item_align, request));
    out->align = gb_max(request->align, item_align);
    out->pitch_axis = request->pitch_axis;
    if (out->pitch_axis == GB_NO_AXIS && ndim >= 2) {
        out->pitch_axis = nth_fastest(ndim, 1, request->fortran);
    }
    bool empty = false;
    int64_t stride = itemsize;
    for (int rank = 0; rank < ndim; rank++) {
        const int axis = nth_fastest(ndim, rank, request->fortran);
        if (shape[axis] < 0) {
            return GB_FAIL(GB_BAD_VALUE, "shape %s has a negative extent",
                           gb_shape_to_text(ndim, shape).text);
        }
        if (axis == out->pitch_axis) {
            GB_TRY(pad_row(request, item_align, empty, &stride));
        }
        out->strides[axis] = stride;
        empty |= shape[axis] == 0;
        // As in NumPy, an empty axis counts as one item here, so that the strides stay meaningful.
        if (ckd_mul(&stride, gb_max(stride, 1), gb_max(shape[axis], 1)) || stride > MAX_BYTES) {
            return GB_FAIL(GB_BAD_VALUE, "shape %s is too large with items of %" PRId64 " bytes%s",
                           gb_shape_to_text(ndim, shape).text, itemsize,
                           request->has_pitch ? " at that pitch" : "");
        }
    }
    out->padded_bytes = empty ? 0 : stride;
    return GB_OK;
}

gb_status gb_layout_check(const gb_layout *layout) {
    int64_t bytes = layout->itemsize;
    int64_t span = layout->itemsize;
    bool fits = true;
    for (int axis = 0; axis < layout->ndim; axis++) {
        const int64_t extent = layout->shape[axis];
        if (extent < 0) {
            return GB_FAIL(GB_BAD_VALUE, "shape %s has a negative extent",
                           gb_shape_to_text(layout->ndim, layout->shape).text);
        }
        int64_t reach = 0;
        fits = fits && !ckd_mul(&bytes, bytes, gb_max(extent, 1)) && bytes <= MAX_BYTES &&
               !ckd_mul(&reach, gb_max(extent - 1, 0), layout->strides[axis]) &&
               reach >= -MAX_BYTES && reach <= MAX_BYTES && (span += gb_abs(reach)) <= MAX_BYTES;
    }
    return fits ? GB_OK
                : GB_FAIL(GB_BAD_VALUE, "shape %s with strides %s spans too many bytes",
                          gb_shape_to_text(layout->ndim, layout->shape).text,
                          gb_shape_to_text(layout->ndim, layout->strides).text);
}

static gb_status complete_shape(const gb_layout *layout, int ndim, int64_t *shape) {
    const int64_t size = gb_layout_size(layout);
    int unknown = GB_NO_AXIS;
    int64_t bytes = layout->itemsize; // with empty axes counted as one item
    bool possible = true;
    bool empty = false;
    for (int axis = 0; axis < ndim && possible; axis++) {
        possible = (shape[axis] >= 0 || unknown == GB_NO_AXIS) &&
                   !ckd_mul(&bytes, bytes, gb_max(shape[axis], 1)) && bytes <= MAX_BYTES;
        unknown = shape[axis] < 0 ? axis : unknown;
        empty |= shape[axis] == 0;
    }
    const int64_t known = empty ? 0 : bytes / layout->itemsize;
    if (!possible || (unknown == GB_NO_AXIS ? known != size : known == 0 || size % known != 0)) {
        return GB_FAIL(GB_BAD_VALUE, "cannot reshape %s into shape %s",
                       gb_shape_to_text(layout->ndim, layout->shape).text,
                       gb_shape_to_text(ndim, shape).text);
    }
    if (unknown != GB_NO_AXIS) {
        shape[unknown] = size / known;
    }
    return GB_OK;
}

gb_status gb_layout_reshape(const gb_layout *layout, int ndim, int64_t *shape,
                            int64_t *out_strides) {
    GB_TRY(complete_shape(layout, ndim, shape));
    // From the fastest axis on, each new axis takes its items from a run of evenly spaced old ones.
    const bool empty = gb_layout_size(layout) == 0;
    int old_axis = layout->ndim;
    int64_t run_items = 1;
    int64_t stride = layout->itemsize;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        while (!empty && run_items % shape[axis] != 0) {
            old_axis--;
            if (layout->shape[old_axis] == 1) {
                continue;
            }
            if (run_items == 1) {
                stride = layout->strides[old_axis];
            } else if (layout->strides[old_axis] != stride * run_items) {
                return GB_FAIL(GB_BAD_VALUE,
                               "cannot reshape %s with strides %s into shape %s without a copy",
                               gb_shape_to_text(layout->ndim, layout->shape).text,
                               gb_shape_to_text(layout->ndim, layout->strides).text,
                               gb_shape_to_text(ndim, shape).text);
            }
            run_items *= layout->shape[old_axis];
        }
        out_strides[axis] = stride;
        stride *= gb_max(shape[axis], 1);
        run_items /= empty ? 1 : shape[axis];
    }
    return GB_OK;
}

// An axis of length 1 can have any stride, even one that has no positive counterpart.
static uint64_t magnitude(int64_t stride) {
    return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

// Orders the axes as they lie in memory. An axis of length 1 has the stride of the one outside it.
static bool is_faster(const gb_layout *layout, int axis, int other) {
    const uint64_t stride = magnitude(layout->strides[axis]);
    const uint64_t other_stride = magnitude(layout->strides[other]);
    if (stride != other_stride) {
        return stride < other_stride;
    }
    const bool single = layout->shape[axis] <= 1;
    return single != (layout->shape[other] <= 1) ? single : axis > other;
}

// Given GB_NO_AXIS, this finds the fastest axis. Axes added by None have no stride, and no place.
int gb_layout_axis_outside(const gb_layout *layout, int axis) {
    int next = GB_NO_AXIS;
    for (int each = 0; each < layout->ndim; each++) {
        if (layout->strides[each] != 0 && (axis == GB_NO_AXIS || is_faster(layout, axis, each)) &&
            (next == GB_NO_AXIS || is_faster(layout, each, next))) {
            next = each;
        }
    }
    return next;
}

int gb_layout_second_fastest_axis(const gb_layout *layout) {
    if (layout->ndim < 2) {
        return GB_NO_AXIS;
    }
    const int fastest = gb_layout_axis_outside(layout, GB_NO_AXIS);
    const int second = gb_layout_axis_outside(layout, fastest);
    if (second != GB_NO_AXIS) {
        return second;
    }
    return fastest == layout->ndim - 2 ? layout->ndim - 1 : layout->ndim - 2;
}

gb_status gb_layout_pitched_row(const gb_layout *layout, int pitch_axis, int64_t *out_row_bytes) {
    const bool one_row = pitch_axis == GB_NO_AXIS || layout->strides[pitch_axis] == 0;
    int64_t row_bytes = layout->itemsize;
    int axis = gb_layout_axis_outside(layout, GB_NO_AXIS);
    for (; axis != GB_NO_AXIS && axis != pitch_axis; axis = gb_layout_axis_outside(layout, axis)) {
        if (layout->shape[axis] > 1 && row_bytes > 0 && layout->strides[axis] != row_bytes) {
            return GB_FAIL(GB_BAD_VALUE, "its rows are not dense");
        }
        row_bytes *= layout->shape[axis];
    }
    *out_row_bytes = row_bytes;
    if (one_row) {
        return GB_OK;
    }
    const int64_t pitch = layout->strides[pitch_axis];
    if (pitch < row_bytes) {
        return GB_FAIL(GB_BAD_VALUE, "its rows do not follow one another");
    }
    axis = gb_layout_axis_outside(layout, pitch_axis);
    if (axis == GB_NO_AXIS) {
        return GB_OK;
    }
    int64_t next_slice = layout->strides[axis];
    if (next_slice % pitch != 0 || next_slice < pitch * layout->shape[pitch_axis]) {
        return GB_FAIL(GB_BAD_VALUE,
                       "its slices do not follow one another at a whole number of rows");
    }
    for (; axis != GB_NO_AXIS; axis = gb_layout_axis_outside(layout, axis)) {
        if (layout->shape[axis] > 1 && layout->strides[axis] != next_slice) {
            return GB_FAIL(GB_BAD_VALUE, "its slices are not evenly spaced");
        }
        next_slice *= gb_max(layout->shape[axis], 1);
    }
    return GB_OK;
}
