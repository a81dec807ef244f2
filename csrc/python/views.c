// Views: other descriptions of a Buffer's memory.
#include "python/buffer_methods.h"

#include "python/arguments.h"

#include <stdckdint.h>

// A view while it is put together.
typedef struct {
    uintptr_t address;
    int ndim, pitch_axis;
    int64_t shape[GB_MAX_NDIM], strides[GB_MAX_NDIM];
} draft;

static void start_draft(const gb_buffer *base, draft *view) {
    view->address = base->address;
    view->ndim = 0;
    view->pitch_axis = GB_NO_AXIS;
}

static void add_axis(draft *view, int64_t extent, int64_t stride, bool is_pitch_axis) {
    view->pitch_axis = is_pitch_axis ? view->ndim : view->pitch_axis;
    view->shape[view->ndim] = extent;
    view->strides[view->ndim++] = stride;
}

static void keep_axes(draft *view, const gb_buffer *base, int begin, int end) {
    const gb_layout layout = gb_buffer_layout(base);
    for (int axis = begin; axis < end; axis++) {
        add_axis(view, layout.shape[axis], layout.strides[axis], axis == base->pitch_axis);
    }
}

static PyObject *finish_draft(const gb_buffer *base, const draft *view, PyArray_Descr *dtype) {
    gb_buffer *buffer = gb_buffer_create(view->ndim, view->shape, view->strides, dtype);
    if (buffer) {
        buffer->allocation = gb_allocation_retain(base->allocation);
        buffer->address = view->address;
        buffer->label = Py_XNewRef(base->label);
        buffer->kind = base->kind;
        buffer->readonly = base->readonly;
        buffer->pitch_axis = view->pitch_axis;
        buffer->allocated_pitch = base->allocated_pitch;
        buffer->allocated_rows = base->allocated_rows;
    }
    return (PyObject *)buffer;
}

static int pick(draft *view, const gb_buffer *base, int axis, Py_ssize_t index) {
    const gb_layout layout = gb_buffer_layout(base);
    const Py_ssize_t extent = layout.shape[axis];
    if (index < -extent || index >= extent) {
        PyErr_Format(PyExc_IndexError, "index %zd is out of bounds for axis %d with size %zd",
                     index, axis, extent);
        return -1;
    }
    view->address += (index < 0 ? index + extent : index) * layout.strides[axis];
    return 0;
}

static int apply_integer(draft *view, const gb_buffer *base, int axis, PyObject *index) {
    PyArrayObject *array = PyArray_Check(index) ? (PyArrayObject *)index : nullptr;
    if (!PyIndex_Check(index) || PyBool_Check(index) || PyArray_IsScalar(index, Bool) ||
        (array && (PyArray_NDIM(array) > 0 || !PyArray_ISINTEGER(array)))) {
        return gb_py_wrong_type(
            PyExc_IndexError,
            "a Buffer has no advanced indexing: an index must be an integer, a slice, ... or None",
            index);
    }
    const Py_ssize_t position = PyNumber_AsSsize_t(index, PyExc_IndexError);
    return position == -1 && PyErr_Occurred() ? -1 : pick(view, base, axis, position);
}

static int apply_slice(draft *view, const gb_buffer *base, int axis, PyObject *slice) {
    const gb_layout layout = gb_buffer_layout(base);
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(slice, &start, &stop, &step) < 0) {
        return -1;
    }
    const Py_ssize_t extent = PySlice_AdjustIndices(layout.shape[axis], &start, &stop, step);
    int64_t stride = 0;
    // Only a step that is never taken can overflow.
    if (extent == 0 || ckd_mul(&stride, layout.strides[axis], step) || stride == INT64_MIN) {
        stride = layout.strides[axis];
    }
    view->address += extent > 0 ? start * layout.strides[axis] : 0;
    add_axis(view, extent, stride, axis == base->pitch_axis);
    return 0;
}

static PyObject *entry_of(PyObject *index, Py_ssize_t position) {
    return PyTuple_Check(index) ? PyTuple_GetItem(index, position) : index;
}

// How many of the base's axes the index leaves to its ellipsis, written or implied.
static int count_skipped_axes(const gb_buffer *base, PyObject *index, Py_ssize_t entries) {
    Py_ssize_t indexed = 0;
    Py_ssize_t ndim = base->ndim;
    Py_ssize_t ellipses = 0;
    for (Py_ssize_t position = 0; position < entries; position++) {
        PyObject *entry = entry_of(index, position);
        if (entry == Py_None) {
            ndim++;
        } else if (entry == Py_Ellipsis) {
            ellipses++;
        } else {
            indexed++;
            ndim -= !PySlice_Check(entry);
        }
    }
    if (ellipses > 1) {
        PyErr_SetString(PyExc_IndexError, "an index can have only one ellipsis");
    } else if (indexed > base->ndim) {
        PyErr_Format(PyExc_IndexError,
                     "too many indices: the Buffer has %d axes, but %zd were indexed", base->ndim,
                     indexed);
    } else if (ndim > GB_MAX_NDIM) {
        PyErr_Format(PyExc_IndexError, "the view would have %zd axes, but a Buffer has at most %d",
                     ndim, GB_MAX_NDIM);
    } else {
        return base->ndim - (int)indexed;
    }
    return -1;
}

PyObject *gb_buffer_subscript(gb_buffer *self, PyObject *index) {
    const Py_ssize_t entries = PyTuple_Check(index) ? Py_SIZE(index) : 1;
    const int skipped = count_skipped_axes(self, index, entries);
    if (skipped < 0) {
        return nullptr;
    }
    draft view;
    start_draft(self, &view);
    int axis = 0;
    for (Py_ssize_t position = 0; position < entries; position++) {
        PyObject *entry = entry_of(index, position);
        if (entry == Py_None) {
            add_axis(&view, 1, 0, false);
        } else if (entry == Py_Ellipsis) {
            keep_axes(&view, self, axis, axis + skipped);
            axis += skipped;
        } else if ((PySlice_Check(entry) ? apply_slice : apply_integer)(&view, self, axis++,
                                                                        entry) < 0) {
            return nullptr;
        }
    }
    keep_axes(&view, self, axis, self->ndim);
    return finish_draft(self, &view, self->dtype);
}

PyObject *gb_buffer_row(gb_buffer *self, Py_ssize_t index) {
    if (self->ndim == 0) {
        return PyErr_Format(PyExc_IndexError, "a 0-d Buffer has no rows");
    }
    draft view;
    start_draft(self, &view);
    keep_axes(&view, self, 1, self->ndim);
    return pick(&view, self, 0, index) < 0 ? nullptr : finish_draft(self, &view, self->dtype);
}

// Methods such as reshape take their integers either one by one or as one sequence.
static PyObject *sequence_in(PyObject *args) {
    return PyTuple_Size(args) == 1 ? PyTuple_GetItem(args, 0) : args;
}

PyObject *gb_buffer_transpose(gb_buffer *self, PyObject *axes) {
    const bool reverses = !axes || PyTuple_Size(axes) == 0 || sequence_in(axes) == Py_None;
    int64_t order[GB_MAX_NDIM];
    const int count = reverses ? self->ndim : gb_parse_integers(sequence_in(axes), "axes", order);
    if (count < 0) {
        return nullptr;
    }
    draft view;
    start_draft(self, &view);
    bool taken[GB_MAX_NDIM] = {false};
    for (int position = 0; position < count && count == self->ndim; position++) {
        const int axis =
            reverses ? count - 1 - position : gb_check_axis(order[position], count, "axes");
        if (axis < 0) {
            return nullptr;
        }
        keep_axes(&view, self, axis, taken[axis] ? axis : axis + 1);
        taken[axis] = true;
    }
    if (view.ndim != self->ndim || count != self->ndim) {
        return PyErr_Format(PyExc_ValueError,
                            "axes must name each of the Buffer's %d axes once, but is %R",
                            self->ndim, sequence_in(axes));
    }
    return finish_draft(self, &view, self->dtype);
}

PyObject *gb_buffer_reshape(gb_buffer *self, PyObject *shape) {
    if (PyTuple_Size(shape) == 0) {
        return PyErr_Format(PyExc_TypeError, "reshape() missing required argument 'shape'");
    }
    const gb_layout layout = gb_buffer_layout(self);
    draft view;
    start_draft(self, &view);
    view.ndim = gb_parse_integers(sequence_in(shape), "shape", view.shape);
    if (view.ndim < 0 ||
        gb_py_check(gb_layout_reshape(&layout, view.ndim, view.shape, view.strides)) < 0) {
        return nullptr;
    }
    // The pitch axis lives on in the innermost axis that still steps from row to row.
    for (int axis = 0; axis < view.ndim && self->pitch_axis != GB_NO_AXIS; axis++) {
        const bool same_length = view.shape[axis] == layout.shape[self->pitch_axis];
        if (view.strides[axis] == layout.strides[self->pitch_axis] &&
            (view.shape[axis] > 1 || same_length)) {
            view.pitch_axis = axis;
        }
    }
    return finish_draft(self, &view, self->dtype);
}

// Cuts the last axis into items of another size.
static int resize_items(draft *view, int64_t old_size, int64_t new_size, bool empty) {
    const int last = view->ndim - 1;
    const char *problem = nullptr;
    if (last < 0) {
        problem = "a 0-d Buffer has no axis to resize";
    } else if (view->shape[last] != 1 && !empty && view->strides[last] != old_size) {
        problem = "the last axis is not contiguous";
    } else if (view->shape[last] * old_size % new_size != 0 ||
               (new_size < old_size && old_size % new_size != 0)) {
        problem = "the new items do not divide the last axis evenly";
    } else {
        view->shape[last] = view->shape[last] * old_size / new_size;
        view->strides[last] = new_size;
        return 0;
    }
    PyErr_Format(PyExc_ValueError, "cannot view items of %zd bytes as a dtype of %zd bytes: %s",
                 old_size, new_size, problem);
    return -1;
}

PyObject *gb_buffer_view(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"view", {"dtype"}, 1, 1, false};
    gb_arguments given;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return nullptr;
    }
    GB_OWNED PyArray_Descr *dtype = gb_parse_dtype(given.named[0]);
    if (!dtype) {
        return nullptr;
    }
    draft view;
    start_draft(self, &view);
    keep_axes(&view, self, 0, self->ndim);
    const int64_t old_size = PyDataType_ELSIZE(self->dtype);
    const int64_t new_size = PyDataType_ELSIZE(dtype);
    if (new_size != old_size &&
        resize_items(&view, old_size, new_size, gb_buffer_size(self) == 0) < 0) {
        return nullptr;
    }
    PyArray_Descr *items = gb_unfold_subarrays(dtype, &view.ndim, view.shape);
    for (int64_t axis = self->ndim, stride = new_size; items && axis < view.ndim; axis++) {
        view.strides[axis] = stride /= view.shape[axis];
    }
    // Along an empty axis, items can grow without limit.
    const gb_layout layout = {view.ndim, items ? PyDataType_ELSIZE(items) : 0, view.shape,
                              view.strides};
    return !items || gb_py_check(gb_layout_check(&layout)) < 0 ? nullptr
                                                               : finish_draft(self, &view, items);
}

PyObject *gb_buffer_device_view(gb_buffer *self, PyObject *) {
    if (gb_require_kind(self, "device_view", GB_MAPPED, GB_MANAGED) < 0) {
        return nullptr;
    }
    PyObject *view = gb_buffer_subscript(self, Py_Ellipsis);
    if (view) {
        ((gb_buffer *)view)->kind = GB_DEVICE;
    }
    return view;
}
