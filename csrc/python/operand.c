#include "python/operand.h"

#include "python/arguments.h"

const char *const gb_casting_names[] = {
    [NPY_NO_CASTING] = "no",         [NPY_EQUIV_CASTING] = "equiv",
    [NPY_SAFE_CASTING] = "safe",     [NPY_SAME_KIND_CASTING] = "same_kind",
    [NPY_UNSAFE_CASTING] = "unsafe",
};

static int check_array(PyObject *array) {
    if (!PyArray_CheckExact(array)) {
        GB_OWNED PyObject *masked_type = gb_py_import("numpy.ma", "MaskedArray");
        const int masked = masked_type ? PyObject_IsInstance(array, masked_type) : -1;
        if (masked > 0) {
            PyErr_SetString(PyExc_TypeError, "masked arrays are not supported, as the mask would "
                                             "be lost: pass .filled() or .data");
        }
        if (masked != 0) {
            return -1;
        }
    }
    return gb_check_dtype(PyArray_DESCR((PyArrayObject *)array));
}

static PyObject *to_array(PyObject *object, PyArray_Descr *dtype) {
    Py_XINCREF((PyObject *)dtype);
    GB_OWNED PyObject *array = PyArray_FromAny(object, dtype, 0, 0, NPY_ARRAY_FORCECAST, nullptr);
    return array && check_array(array) == 0 ? Py_NewRef(array) : nullptr;
}

// NumPy's scalars export their bytes too, and next to a dtype of strings, so is a bytes object one.
static bool is_scalar(PyObject *object, PyArray_Descr *dtype) {
    if (PyBytes_Check(object) && !PyArray_IsScalar(object, Generic)) {
        return dtype && PyDataType_ISFLEXIBLE(dtype);
    }
    return PyArray_IsAnyScalar(object);
}

// Returns 1 and an operand if the object has memory to share, and otherwise 0.
static int find_memory(PyObject *object, PyArray_Descr *dtype, const gb_order *order,
                       gb_import_purpose purpose, PyObject **out) {
    if (gb_is_buffer(object) || PyArray_Check(object)) {
        *out = gb_is_buffer(object) || check_array(object) == 0 ? Py_NewRef(object) : nullptr;
        return *out ? 1 : -1;
    }
    if (is_scalar(object, dtype) || PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
        return 0;
    }
    const int imported = gb_import(object, order, purpose, (gb_buffer **)out);
    if (imported != 0 || !PyObject_CheckBuffer(object)) {
        return imported;
    }
    GB_OWNED PyObject *memory = PyMemoryView_FromObject(object);
    *out = memory ? to_array(memory, nullptr) : nullptr;
    return *out ? 1 : -1;
}

PyObject *gb_as_array(PyObject *object, PyArray_Descr *dtype, const gb_order *order) {
    PyObject *operand = nullptr;
    return find_memory(object, dtype, order, GB_TO_READ, &operand) == 0 ? to_array(object, dtype)
                                                                        : operand;
}

PyObject *gb_as_shared(PyObject *object, const char *name, const gb_order *order,
                       gb_import_purpose purpose) {
    PyObject *operand = nullptr;
    if (find_memory(object, nullptr, order, purpose, &operand) == 0) {
        char expected[GB_MESSAGE_BYTES];
        PyOS_snprintf(expected, sizeof expected,
                      "%s must be a Buffer, a NumPy array, or an object with DLPack, "
                      "__cuda_array_interface__ or the buffer protocol",
                      name);
        gb_py_wrong_type(PyExc_TypeError, expected, object);
    }
    return operand;
}

gb_buffer *gb_wrap(PyObject *object, const char *name, const gb_order *order) {
    GB_OWNED PyObject *operand = gb_as_shared(object, name, order, GB_TO_KEEP);
    return operand ? gb_buffer_of(operand) : nullptr;
}

PyObject *gb_as_destination(PyObject *object, const char *name, const gb_order *order) {
    GB_OWNED PyObject *operand = gb_as_shared(object, name, order, GB_TO_WRITE);
    if (!operand) {
        return nullptr;
    }
    if (gb_is_buffer(operand) ? ((gb_buffer *)operand)->readonly
                              : !PyArray_ISWRITEABLE((PyArrayObject *)operand)) {
        return PyErr_Format(PyExc_ValueError, "%s is read-only", name);
    }
    return Py_NewRef(operand);
}

// Scalars are converted by NumPy itself, into an array like this one, so its rules hold to the
// letter.
static PyObject *new_scalar(PyArray_Descr *dtype) {
    return PyArray_Zeros(0, nullptr, (PyArray_Descr *)Py_NewRef((PyObject *)dtype), 0);
}

PyObject *gb_as_copyto_source(PyObject *object, PyArray_Descr *dtype, NPY_CASTING casting,
                              const gb_order *order) {
    if (gb_is_buffer(object) || PyArray_CheckExact(object) || !is_scalar(object, dtype)) {
        return gb_as_array(object, nullptr, order);
    }
    GB_OWNED PyObject *copyto = gb_py_import("numpy", "copyto");
    GB_OWNED PyObject *scalar = copyto ? new_scalar(dtype) : nullptr;
    GB_OWNED PyObject *done =
        scalar ? PyObject_CallFunction(copyto, "OOs", scalar, object, gb_casting_names[casting])
               : nullptr;
    return done ? Py_NewRef(scalar) : nullptr;
}

PyObject *gb_as_assigned_value(PyObject *object, PyArray_Descr *dtype, const gb_order *order) {
    if (!is_scalar(object, dtype)) {
        return gb_as_array(object, dtype, order);
    }
    GB_OWNED PyObject *scalar = new_scalar(dtype);
    return scalar && PyObject_SetItem(scalar, Py_Ellipsis, object) == 0 ? Py_NewRef(scalar)
                                                                        : nullptr;
}

PyObject *gb_as_fill_value(PyObject *object, PyArray_Descr *dtype, const gb_order *order) {
    GB_OWNED PyObject *operand = nullptr;
    if (!PyBytes_Check(object) && find_memory(object, dtype, order, GB_TO_READ, &operand) != 0) {
        const int ndim = operand ? gb_describe(operand).array.layout.ndim : 0;
        return ndim == 0 ? Py_XNewRef(operand)
                         : PyErr_Format(PyExc_ValueError, "value must be a scalar, but has %d axes",
                                        ndim);
    }
    GB_OWNED PyObject *scalar = new_scalar(dtype);
    return scalar && PyArray_FillWithScalar((PyArrayObject *)scalar, object) == 0
               ? Py_NewRef(scalar)
               : nullptr;
}

gb_operand gb_describe(PyObject *operand) {
    if (gb_is_buffer(operand)) {
        const gb_buffer *buffer = (gb_buffer *)operand;
        return (gb_operand){{buffer->address, gb_buffer_layout(buffer), GB_BYTES},
                            buffer->dtype,
                            buffer->allocation};
    }
    return gb_describe_array(operand);
}

PyArray_Descr *gb_dtype_of(PyObject *operand) {
    return (PyArray_Descr *)Py_NewRef((PyObject *)gb_describe(operand).dtype);
}

bool gb_region_of(const gb_operand *operand, gb_loop *out) {
    return gb_loop_create(&operand->array, &operand->array, out) == GB_OK && gb_loop_items(out) > 0;
}

PyObject *gb_new_array(int ndim, const int64_t *shape, PyArray_Descr *dtype) {
    return PyArray_Empty(ndim, shape, (PyArray_Descr *)Py_NewRef((PyObject *)dtype), 0);
}
