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
    GB_OWNED PyObject *array = PyArray_FromAny(object, dtype, 0, 0, NPY_ARRAY_FORCECAST, NULL);
    return array && check_array(array) == 0 ? Py_NewRef(array) : NULL;
}

// NumPy's scalars export their bytes too, and next to a dtype of strings, so is a bytes object one.
static bool is_scalar(PyObject *object, PyArray_Descr *dtype) {
    if (PyBytes_Check(object) && !PyArray_IsScalar(object, Generic)) {
        return dtype && PyDataType_ISFLEXIBLE(dtype);
    }
    return PyArray_IsAnyScalar(object);
}

PyObject *gb_as_array(PyObject *object, PyArray_Descr *dtype) {
    if (gb_is_buffer(object)) {
        return Py_NewRef(object);
    }
    if (PyArray_Check(object)) {
        return check_array(object) < 0 ? NULL : Py_NewRef(object);
    }
    if (is_scalar(object, dtype) || !PyObject_CheckBuffer(object)) {
        return to_array(object, dtype);
    }
    GB_OWNED PyObject *memory = PyMemoryView_FromObject(object);
    return memory ? to_array(memory, NULL) : NULL;
}

PyObject *gb_as_destination(PyObject *object, const char *name) {
    if (!gb_is_buffer(object) && !PyArray_Check(object) &&
        (!PyObject_CheckBuffer(object) || is_scalar(object, NULL))) {
        char expected[GB_MESSAGE_BYTES];
        PyOS_snprintf(expected, sizeof expected,
                      "%s must be a Buffer, a NumPy array or an object with the buffer protocol",
                      name);
        gb_py_wrong_type(PyExc_TypeError, expected, object);
        return NULL;
    }
    GB_OWNED PyObject *operand = gb_as_array(object, NULL);
    if (!operand) {
        return NULL;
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
    return PyArray_Zeros(0, NULL, (PyArray_Descr *)Py_NewRef((PyObject *)dtype), 0);
}

PyObject *gb_as_copyto_source(PyObject *object, PyArray_Descr *dtype, NPY_CASTING casting) {
    if (gb_is_buffer(object) || PyArray_CheckExact(object) || !is_scalar(object, dtype)) {
        return gb_as_array(object, NULL);
    }
    GB_OWNED PyObject *copyto = gb_py_import("numpy", "copyto");
    GB_OWNED PyObject *scalar = copyto ? new_scalar(dtype) : NULL;
    GB_OWNED PyObject *done =
        scalar ? PyObject_CallFunction(copyto, "OOs", scalar, object, gb_casting_names[casting])
               : NULL;
    return done ? Py_NewRef(scalar) : NULL;
}

PyObject *gb_as_assigned_value(PyObject *object, PyArray_Descr *dtype) {
    if (!is_scalar(object, dtype)) {
        return gb_as_array(object, dtype);
    }
    GB_OWNED PyObject *scalar = new_scalar(dtype);
    return scalar && PyObject_SetItem(scalar, Py_Ellipsis, object) == 0 ? Py_NewRef(scalar) : NULL;
}

PyObject *gb_as_fill_value(PyObject *object, PyArray_Descr *dtype) {
    if (gb_is_buffer(object) || PyArray_Check(object)) {
        const int ndim = gb_describe(object).array.layout.ndim;
        return ndim == 0 ? gb_as_array(object, NULL)
                         : PyErr_Format(PyExc_ValueError, "value must be a scalar, but has %d axes",
                                        ndim);
    }
    GB_OWNED PyObject *scalar = new_scalar(dtype);
    return scalar && PyArray_FillWithScalar((PyArrayObject *)scalar, object) == 0
               ? Py_NewRef(scalar)
               : NULL;
}

gb_operand gb_describe(PyObject *operand) {
    if (gb_is_buffer(operand)) {
        const gb_buffer *buffer = (gb_buffer *)operand;
        return (gb_operand){{buffer->address, gb_buffer_layout(buffer), GB_BYTES},
                            buffer->dtype,
                            buffer->allocation};
    }
    PyArrayObject *array = (PyArrayObject *)operand;
    const gb_layout layout = {PyArray_NDIM(array), PyArray_ITEMSIZE(array), PyArray_DIMS(array),
                              PyArray_STRIDES(array)};
    return (gb_operand){
        {(uintptr_t)PyArray_DATA(array), layout, GB_BYTES}, PyArray_DESCR(array), NULL};
}

bool gb_region_of(const gb_operand *operand, gb_loop *out) {
    return gb_loop_create(&operand->array, &operand->array, out) == GB_OK && gb_loop_items(out) > 0;
}

PyObject *gb_new_array(int ndim, const int64_t *shape, PyArray_Descr *dtype) {
    return PyArray_Empty(ndim, shape, (PyArray_Descr *)Py_NewRef((PyObject *)dtype), 0);
}
