// Exporting a Buffer through the buffer protocol.
#include "python/buffer_methods.h"

#include "python/signals.h"

// The format that NumPy gives the items, as bytes. numpy.asarray tries the buffer protocol before
// __array__, so a format that would come back as another dtype has to be refused.
static PyObject *format_of(gb_buffer *self) {
    GB_OWNED PyObject *array = gb_buffer_as_array(self, false);
    GB_OWNED PyObject *memory = array ? PyMemoryView_FromObject(array) : nullptr;
    bool exact = memory != nullptr;
    if (exact && (self->dtype->type_num == NPY_VOID || PyDataType_METADATA(self->dtype))) {
        GB_OWNED PyObject *again = PyArray_FROM_O(memory);
        exact = again && PyArray_EquivTypes(PyArray_DESCR((PyArrayObject *)again), self->dtype);
    }
    if (!exact) {
        if (gb_py_is_interrupted() || PyErr_ExceptionMatches(PyExc_MemoryError)) {
            return nullptr;
        }
        PyErr_Clear();
        return PyErr_Format(PyExc_BufferError,
                            "the buffer protocol has no format for %R: use numpy.asarray, or view "
                            "the Buffer as bytes",
                            self->dtype);
    }
    GB_OWNED PyObject *format = PyObject_GetAttrString(memory, "format");
    return format ? PyUnicode_AsUTF8String(format) : nullptr;
}

static bool asks_for(int flags, int request) {
    return (flags & request) == request;
}

// What the request needs and the Buffer is not, or nullptr.
static const char *unmet_need(const gb_buffer *self, int flags) {
    const gb_layout layout = gb_buffer_layout(self);
    const bool c_order = gb_layout_is_contiguous(&layout, false);
    const bool f_order = gb_layout_is_contiguous(&layout, true);
    if (asks_for(flags, PyBUF_WRITABLE) && self->readonly) {
        return "writable";
    }
    if ((asks_for(flags, PyBUF_C_CONTIGUOUS) || !asks_for(flags, PyBUF_STRIDES)) && !c_order) {
        return "C-contiguous";
    }
    if (asks_for(flags, PyBUF_F_CONTIGUOUS) && !f_order) {
        return "Fortran-contiguous";
    }
    return asks_for(flags, PyBUF_ANY_CONTIGUOUS) && !c_order && !f_order ? "contiguous" : nullptr;
}

static int lend_for_export(const gb_buffer *self) {
    const uint64_t before = gb_count_interruptions();
    const int result =
        gb_repeat_interruption() < 0 ? -1 : gb_buffer_lend_to_host(self, !self->readonly);
    if (result < 0 && gb_count_interruptions() != before) {
        gb_guard_interruption();
    }
    return result;
}

int gb_buffer_export(gb_buffer *self, Py_buffer *view, int flags) {
    view->obj = nullptr;
    if (self->kind == GB_DEVICE) {
        gb_refuse_host_view(PyExc_BufferError);
        return -1;
    }
    const char *need = unmet_need(self, flags);
    if (need) {
        PyErr_Format(PyExc_BufferError, "the consumer needs %s memory, which %R is not", need,
                     self);
        return -1;
    }
    GB_OWNED PyObject *format = nullptr;
    if ((asks_for(flags, PyBUF_FORMAT) && !(format = format_of(self))) ||
        lend_for_export(self) < 0) {
        return -1;
    }
    const Py_ssize_t itemsize = PyDataType_ELSIZE(self->dtype);
    const bool has_axes = self->ndim > 0;
    *view = (Py_buffer){
        .buf = (void *)self->address,
        .obj = Py_NewRef((PyObject *)self),
        .len = gb_buffer_nbytes(self),
        .itemsize = itemsize,
        .readonly = self->readonly,
        .ndim = asks_for(flags, PyBUF_ND) ? self->ndim : has_axes,
        .format = format ? PyBytes_AsString(format) : nullptr,
        .shape = has_axes && asks_for(flags, PyBUF_ND) ? self->shape_and_strides : nullptr,
        .strides = has_axes && asks_for(flags, PyBUF_STRIDES) ? self->shape_and_strides + self->ndim
                                                              : nullptr,
        .internal = Py_XNewRef(format),
    };
    return 0;
}

void gb_buffer_end_export(gb_buffer *, Py_buffer *view) {
    Py_XDECREF((PyObject *)view->internal);
}
