// A Buffer's metadata. Nothing here touches its data.
#include "python/buffer_methods.h"

#include "python/ordering.h"

static PyTypeObject *pitched_ptr_type;

int gb_py_add_pitched_ptr_type(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"ptr", "The address of the first item."},
        {"pitch", "The bytes from one row to the next."},
        {"xsize", "The bytes of a row, without padding."},
        {"ysize", "The rows of the allocation from one slice to the next."},
        {},
    };
    pitched_ptr_type = gb_py_add_tuple_type(module, "gpubuf.PitchedPtr",
                                            "The fields of a cudaPitchedPtr.", fields);
    return pitched_ptr_type ? 0 : -1;
}

typedef struct {
    int axis; // GB_NO_AXIS below two axes
    int64_t pitch, rows;
    bool has_slices;
    int64_t slice_pitch;
} pitches;

static pitches pitches_of(const gb_buffer *self) {
    const gb_layout layout = gb_buffer_layout(self);
    if (self->ndim < 2) {
        return (pitches){GB_NO_AXIS, gb_buffer_nbytes(self), 1, false, gb_buffer_nbytes(self)};
    }
    const int axis =
        self->pitch_axis != GB_NO_AXIS ? self->pitch_axis : gb_layout_second_fastest_axis(&layout);
    const int outside =
        layout.strides[axis] != 0 ? gb_layout_axis_outside(&layout, axis) : GB_NO_AXIS;
    return (pitches){axis, layout.strides[axis], layout.shape[axis], outside != GB_NO_AXIS,
                     outside != GB_NO_AXIS ? layout.strides[outside]
                                           : layout.strides[axis] * layout.shape[axis]};
}

static PyObject *lend_ptr(const gb_buffer *self, const gb_order *order) {
    return gb_buffer_lend_address(self, !self->readonly, order) < 0
               ? nullptr
               : PyLong_FromUnsignedLongLong(gb_buffer_ptr(self));
}

PyObject *gb_buffer_ptr_for(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"ptr_for", {"stream"}, 1, 1, false};
    gb_arguments given;
    gb_order order = {};
    return gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
                   gb_parse_stream(given.named[0], &order) < 0
               ? nullptr
               : lend_ptr(self, &order);
}

static PyObject *pitched_ptr_of(const gb_buffer *self) {
    const gb_layout layout = gb_buffer_layout(self);
    const pitches found = pitches_of(self);
    int64_t xsize = 0;
    if (gb_layout_pitched_row(&layout, found.axis, &xsize) != GB_OK) {
        return PyErr_Format(PyExc_ValueError,
                            "pitched_ptr cannot describe a view of shape %s and strides %s: %s",
                            gb_shape_to_text(self->ndim, layout.shape).text,
                            gb_shape_to_text(self->ndim, layout.strides).text, gb_message());
    }
    int64_t ysize = found.rows;
    if (found.has_slices) {
        ysize = found.slice_pitch / found.pitch;
    } else if (self->ndim >= 2 && self->pitch_axis != GB_NO_AXIS &&
               found.pitch == self->allocated_pitch) {
        ysize = gb_max(ysize, self->allocated_rows);
    }
    return GB_NAMED_TUPLE(pitched_ptr_type, lend_ptr(self, &gb_default_order),
                          PyLong_FromLongLong(gb_max(found.pitch, xsize)),
                          PyLong_FromLongLong(xsize), PyLong_FromLongLong(ysize));
}

static PyObject *contiguity_of(const gb_buffer *self, bool fortran) {
    const gb_layout layout = gb_buffer_layout(self);
    return PyBool_FromLong(gb_layout_is_contiguous(&layout, fortran));
}

#define ATTRIBUTES(X)                                                                             \
    X(shape, PyArray_IntTupleFromIntp(self->ndim, gb_buffer_layout(self).shape),                  \
      "The length of each axis.")                                                                 \
    X(strides, PyArray_IntTupleFromIntp(self->ndim, gb_buffer_layout(self).strides),              \
      "The bytes from one item to the next along each axis.")                                     \
    X(dtype, Py_NewRef((PyObject *)self->dtype), "The NumPy dtype of the items.")                 \
    X(ndim, PyLong_FromLong(self->ndim), "The number of axes.")                                   \
    X(size, PyLong_FromLongLong(gb_buffer_size(self)), "The number of items.")                    \
    X(itemsize, PyLong_FromLongLong(PyDataType_ELSIZE(self->dtype)), "The bytes of one item.")    \
    X(nbytes, PyLong_FromLongLong(gb_buffer_nbytes(self)),                                        \
      "The bytes of all items, without padding.")                                                 \
    X(kind, PyUnicode_FromString(gb_kind_names[self->kind]),                                      \
      "\"device\", \"pinned\", \"mapped\", \"managed\" or \"host\".")                             \
    X(device, PyUnicode_FromString(self->allocation->device->id), "\"cuda:N\" or \"cpu\".")       \
    X(label, Py_NewRef(self->label ? self->label : Py_None),                                      \
      "The name given at allocation, or None.")                                                   \
    X(readonly, PyBool_FromLong(self->readonly), "Whether writing is refused.")                   \
    X(c_contiguous, contiguity_of(self, false), "Whether the items are dense, in C order.")       \
    X(f_contiguous, contiguity_of(self, true), "Whether the items are dense, in Fortran order.")  \
    X(ptr, lend_ptr(self, &gb_default_order),                                                     \
      "The address that kernels use; the host's for pinned and host memory.\n\nReading it "       \
      "waits for pending copies. From then on, calls with no stream wait for the whole device.")  \
    X(pitch_axis, self->ndim < 2 ? Py_NewRef(Py_None) : PyLong_FromLong(pitches_of(self).axis),   \
      "The axis whose stride is the pitch; None below two axes.")                                 \
    X(pitch, PyLong_FromLongLong(pitches_of(self).pitch),                                         \
      "The stride of the pitch axis; nbytes below two axes.")                                     \
    X(slice_pitch, PyLong_FromLongLong(pitches_of(self).slice_pitch),                             \
      "The stride of the axis just outside the pitch axis, or else pitch times rows.")            \
    X(pitched_ptr, pitched_ptr_of(self),                                                          \
      "The Buffer as a cudaPitchedPtr. Raises ValueError for a view that is not one.")            \
    X(__cuda_array_interface__, gb_buffer_array_interface(self),                                  \
      "Version 3, for device, mapped and managed memory. Reading it waits for pending copies.")   \
    X(box, gb_buffer_box(self),                                                                   \
      "`ptr`, the shape and the strides as one kernel argument: the gpubuf_box of gpubuf/box.h.") \
    X(T, gb_buffer_transpose(self, nullptr), "A view with the axes reversed.")

#define DEFINE_GETTER(name, value, doc)                     \
    static PyObject *get_##name(PyObject *object, void *) { \
        gb_buffer *self = (gb_buffer *)object;              \
        return value;                                       \
    }
ATTRIBUTES(DEFINE_GETTER)

#define TABLE_ENTRY(name, value, doc) {#name, get_##name, nullptr, doc, nullptr},
PyGetSetDef gb_buffer_attributes[] = {ATTRIBUTES(TABLE_ENTRY){}};

PyObject *gb_buffer_repr(gb_buffer *self) {
    const gb_layout layout = gb_buffer_layout(self);
    GB_OWNED PyObject *shape = get_shape((PyObject *)self, nullptr);
    GB_OWNED PyObject *strides = shape ? get_strides((PyObject *)self, nullptr) : nullptr;
    if (!strides) {
        return nullptr;
    }
    PyObject *text =
        PyUnicode_FromFormat("Buffer(shape=%R, dtype=%S, kind='%s', device='%s'", shape,
                             self->dtype, gb_kind_names[self->kind], self->allocation->device->id);
    if (text && !gb_layout_is_contiguous(&layout, false)) {
        PyUnicode_AppendAndDel(&text, PyUnicode_FromFormat(", strides=%R", strides));
    }
    if (text && self->label) {
        PyUnicode_AppendAndDel(&text, PyUnicode_FromFormat(", label=%R", self->label));
    }
    if (text) {
        PyUnicode_AppendAndDel(&text, PyUnicode_FromString(")"));
    }
    return text;
}
