// The ways from a Buffer to its values on the host: views and downloads.
#include "python/buffer_methods.h"

#include "python/arguments.h"
#include "python/module.h"
#include "python/ordering.h"
#include "python/signals.h"
#include "python/transfer.h"

void gb_refuse_host_view(PyObject *type) {
    PyErr_SetString(
        type,
        "the host cannot view a Buffer of kind 'device': use to_numpy() for a copy, or map()");
}

PyObject *gb_buffer_as_array(gb_buffer *self, bool writable) {
    const gb_layout layout = gb_buffer_layout(self);
    GB_OWNED PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef((PyObject *)self->dtype),
                             layout.ndim, layout.shape, layout.strides, (void *)self->address,
                             writable ? NPY_ARRAY_WRITEABLE : 0, nullptr);
    return array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef((PyObject *)self)) == 0
               ? Py_NewRef(array)
               : nullptr;
}

PyObject *gb_buffer_host_view(gb_buffer *self, bool writable) {
    return gb_buffer_lend_to_host(self, writable) < 0 ? nullptr
                                                      : gb_buffer_as_array(self, writable);
}

// `array` is nullptr if making it failed.
static bool fill_new_array(PyObject *array, gb_buffer *self, const gb_order *order) {
    return array &&
           gb_transfer(array, (PyObject *)self, NPY_UNSAFE_CASTING, GB_FRESH_DST, order) == 0;
}

PyObject *gb_buffer_download(gb_buffer *self, PyArray_Descr *dtype, const gb_order *order) {
    GB_OWNED PyObject *array = gb_new_array(self->ndim, self->shape_and_strides, dtype);
    return fill_new_array(array, self, order) ? Py_NewRef(array) : nullptr;
}

static PyArray_Descr *dtype_or_own(const gb_buffer *self, PyObject *given) {
    GB_OWNED PyArray_Descr *wanted =
        gb_parse_item_dtype(gb_is_given(given) ? given : (PyObject *)self->dtype);
    return wanted ? gb_converted_dtype(wanted, self->dtype) : nullptr;
}

PyObject *gb_buffer_array(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"__array__", {"dtype", "copy"}, 0, 2, false};
    gb_arguments given;
    if (gb_repeat_interruption() < 0 || gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return nullptr;
    }
    const int copies = gb_is_given(given.named[1]) ? PyObject_IsTrue(given.named[1]) : 0;
    if (copies < 0) {
        return nullptr;
    }
    if (!copies && self->kind == GB_DEVICE) {
        gb_refuse_host_view(PyExc_TypeError);
        return nullptr;
    }
    // NumPy makes any conversion, since it may ask for dtypes that a Buffer cannot hold.
    GB_OWNED PyObject *array = copies ? gb_buffer_download(self, self->dtype, &gb_default_order)
                                      : gb_buffer_host_view(self, !self->readonly);
    PyArray_Descr *dtype = nullptr;
    if (!array || !PyArray_DescrConverter2(given.named[0] ? given.named[0] : Py_None, &dtype)) {
        return nullptr;
    }
    const bool forbids_copy = gb_is_given(given.named[1]) && !copies;
    return PyArray_FromAny(array, dtype, 0, 0,
                           NPY_ARRAY_FORCECAST | (forbids_copy ? NPY_ARRAY_ENSURENOCOPY : 0),
                           nullptr);
}

static int download_into(gb_buffer *self, PyObject *out, PyArray_Descr *dtype,
                         const gb_order *order) {
    if (!PyArray_Check(out)) {
        return gb_py_wrong_type(PyExc_TypeError, "out must be a NumPy array", out);
    }
    GB_OWNED PyObject *dst = gb_as_destination(out, "out", order);
    if (!dst) {
        return -1;
    }
    const gb_operand to = gb_describe(dst);
    const gb_layout *layout = &to.array.layout;
    GB_OWNED PyArray_Descr *own = gb_dtype_of(dst);
    if (dtype && !PyArray_EquivTypes(dtype, own)) {
        PyErr_Format(PyExc_TypeError, "dtype is %R, but out has %R", dtype, own);
        return -1;
    }
    if (layout->ndim != self->ndim ||
        !PyArray_CompareLists(layout->shape, self->shape_and_strides, self->ndim)) {
        PyErr_Format(PyExc_ValueError, "out has shape %s, but the Buffer has %s",
                     gb_shape_to_text(layout->ndim, layout->shape).text,
                     gb_shape_to_text(self->ndim, self->shape_and_strides).text);
        return -1;
    }
    return gb_transfer(dst, (PyObject *)self, NPY_SAME_KIND_CASTING, GB_EXISTING_DST, order);
}

PyObject *gb_buffer_to_numpy(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"to_numpy", {"out", "dtype", "stream"}, 0, 1, false};
    gb_arguments given;
    gb_order order = {};
    GB_OWNED PyArray_Descr *dtype = gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
                                            gb_parse_stream(given.named[2], &order) < 0
                                        ? nullptr
                                        : dtype_or_own(self, given.named[1]);
    if (!dtype) {
        return nullptr;
    }
    PyObject *out = given.named[0];
    if (!gb_is_given(out)) {
        return gb_buffer_download(self, dtype, &order);
    }
    return download_into(self, out, gb_is_given(given.named[1]) ? dtype : nullptr, &order) < 0
               ? nullptr
               : Py_NewRef(out);
}

static PyObject *download_only_item(gb_buffer *self, const char *purpose) {
    if (gb_buffer_size(self) != 1) {
        return PyErr_Format(PyExc_ValueError, "%s needs a Buffer of size 1, not %zd", purpose,
                            gb_buffer_size(self));
    }
    return gb_buffer_download(self, self->dtype, &gb_default_order);
}

PyObject *gb_buffer_item(gb_buffer *self, PyObject *) {
    GB_OWNED PyObject *array = download_only_item(self, "item()");
    return array ? PyArray_GETITEM((PyArrayObject *)array, PyArray_DATA((PyArrayObject *)array))
                 : nullptr;
}

int gb_buffer_truth(gb_buffer *self) {
    GB_OWNED PyObject *array = download_only_item(self, "a truth value");
    return array ? PyObject_IsTrue(array) : -1;
}

// Without these, int and float would parse the bytes of the buffer protocol as text.
static PyObject *convert_only_item(gb_buffer *self, PyTypeObject *type) {
    GB_OWNED PyObject *item = gb_buffer_item(self, nullptr);
    return item ? PyObject_CallFunctionObjArgs((PyObject *)type, item, nullptr) : nullptr;
}

PyObject *gb_buffer_int(gb_buffer *self) {
    return convert_only_item(self, &PyLong_Type);
}

PyObject *gb_buffer_float(gb_buffer *self) {
    return convert_only_item(self, &PyFloat_Type);
}

PyObject *gb_buffer_complex(gb_buffer *self, PyObject *) {
    return convert_only_item(self, &PyComplex_Type);
}

static PyObject *wait_to_access(PyObject *, PyObject *object) {
    const gb_buffer *buffer = (gb_buffer *)object;
    return gb_require_buffer(object) < 0 ||
                   GB_WITHOUT_GIL(gb_wait_to_access(gb_buffer_access(buffer, !buffer->readonly))) <
                       0
               ? nullptr
               : Py_NewRef(Py_None);
}

static PyObject *private_view(PyObject *module, PyObject *object) {
    gb_buffer *buffer = (gb_buffer *)object;
    GB_OWNED PyObject *waited = wait_to_access(module, object);
    return !waited || gb_require_kind(buffer, "private_view", GB_PINNED, GB_HOST) < 0
               ? nullptr
               : gb_buffer_as_array(buffer, !buffer->readonly);
}

static PyObject *bytes_of(PyObject *, PyObject *object) {
    if (gb_require_buffer(object) < 0) {
        return nullptr;
    }
    gb_buffer *buffer = (gb_buffer *)object;
    const gb_layout layout = gb_buffer_layout(buffer);
    GB_OWNED PyObject *bytes = PyBytes_FromStringAndSize(nullptr, gb_buffer_nbytes(buffer));
    if (!bytes) {
        return nullptr;
    }
    GB_OWNED PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef((PyObject *)buffer->dtype), layout.ndim,
        layout.shape, nullptr, PyBytes_AsString(bytes), NPY_ARRAY_WRITEABLE, nullptr);
    return fill_new_array(array, buffer, &gb_default_order) ? Py_NewRef(bytes) : nullptr;
}

PyMethodDef gb_host_access_functions[] = {
    {"bytes_of", bytes_of, METH_O,
     "bytes_of(buffer, /)\n--\n\nThe items in C order, copied once, into a bytes object."},
    {"wait_to_access", wait_to_access, METH_O,
     "wait_to_access(buffer, /)\n--\n\nWait as a call with no stream would, without exposing the "
     "memory."},
    {"private_view", private_view, METH_O,
     "private_view(buffer, /)\n--\n\nA NumPy view that no GPU will be given, and that therefore "
     "does not expose the memory."},
    {},
};
