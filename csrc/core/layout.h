// Shapes and strides: how an array is laid out, and how views of it are. Nothing here has state.
#pragma once

#include "common/prelude.h"
#include "common/status.h"

enum { GB_MAX_NDIM = 64, GB_NO_AXIS = -1 };

// Borrows its arrays. Strides are in bytes.
typedef struct {
    int ndim;
    int64_t itemsize;
    const int64_t *shape, *strides;
} gb_layout;

int64_t gb_layout_size(const gb_layout *);
bool gb_layout_is_contiguous(const gb_layout *, bool fortran);
// Whether an axis of several items has no stride.
bool gb_layout_repeats(const gb_layout *);

// A shape as Python prints it, for messages.
typedef struct {
    char text[160];
} gb_shape_text;
gb_shape_text gb_shape_to_text(int ndim, const int64_t *shape);

// What a caller may ask of a new array's layout.
typedef struct {
    bool fortran;
    bool pitched;
    bool has_pitch;
    int64_t pitch;
    int pitch_axis; // an axis, or GB_NO_AXIS for the second-fastest
    int64_t align, align_offset;
} gb_layout_request;

typedef struct {
    int64_t strides[GB_MAX_NDIM];
    int64_t padded_bytes;
    int64_t align; // what was asked for, or more if the items need it
    int pitch_axis;
} gb_new_layout;

// Checks the request and lays the array out.
gb_status gb_layout_create(int ndim, const int64_t *shape, int64_t itemsize, int64_t item_align,
                           const gb_layout_request *, gb_new_layout *out);

// For a layout from outside: refuses negative extents, and sizes or spans that could overflow.
gb_status gb_layout_check(const gb_layout *);

// The strides that give `layout` another shape without a copy. A negative extent in it is worked
// out.
gb_status gb_layout_reshape(const gb_layout *, int ndim, int64_t *shape, int64_t *out_strides);

// GB_NO_AXIS below two axes.
int gb_layout_second_fastest_axis(const gb_layout *);

// The axis whose stride comes next above that of `axis`, or GB_NO_AXIS.
int gb_layout_axis_outside(const gb_layout *, int axis);

// The length of a row, if the array is rows of dense bytes at a positive pitch, in slices that are
// whole numbers of rows apart.
gb_status gb_layout_pitched_row(const gb_layout *, int pitch_axis, int64_t *out_row_bytes);
