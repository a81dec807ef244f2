#include "python/dtypes.h"

#include "python/arguments.h"

// NumPy walks a dtype by unguarded recursion, and so does gpubuf. Fields can share a dtype, so a
// small one can also take for ever to walk.
enum { MAX_NESTING = 64, MAX_FIELDS = 1 << 20 };

// NOLINTNEXTLINE(misc-no-recursion): no deeper than `levels`
static bool can_be_walked(PyArray_Descr *dtype, int levels, int *fields_left) {
    if (PyDataType_HASSUBARRAY(dtype)) {
        return levels > 0 &&
               can_be_walked(PyDataType_SUBARRAY(dtype)->base, levels - 1, fields_left);
    }
    PyObject *field = nullptr; // its dtype and its offset
    for (Py_ssize_t position = 0;
         PyDataType_HASFIELDS(dtype) &&
         PyDict_Next(PyDataType_FIELDS(dtype), &position, nullptr, &field);) {
        if (levels == 0 || --*fields_left < 0 ||
            !can_be_walked((PyArray_Descr *)PyTuple_GetItem(field, 0), levels - 1, fields_left)) {
            return false;
        }
    }
    return true;
}

int gb_check_dtype(PyArray_Descr *dtype) {
    if (!can_be_walked(dtype, MAX_NESTING, &(int){MAX_FIELDS})) {
        PyErr_Format(PyExc_TypeError,
                     "a dtype can nest at most %d deep, and have at most %d fields in all",
                     MAX_NESTING, MAX_FIELDS);
        return -1;
    }
    if (PyDataType_REFCHK(dtype) || PyDataType_ELSIZE(dtype) == 0) {
        PyErr_Format(PyExc_TypeError, "%R is not supported: its items %s", dtype,
                     PyDataType_REFCHK(dtype) ? "are objects or vary in width" : "have no size");
        return -1;
    }
    return 0;
}

PyArray_Descr *gb_parse_dtype(PyObject *object) {
    PyArray_Descr *dtype = nullptr;
    if (PyArray_DescrConverter(object ? object : Py_None, &dtype) && gb_check_dtype(dtype) < 0) {
        Py_CLEAR(dtype);
    }
    return dtype;
}

PyArray_Descr *gb_parse_item_dtype(PyObject *object) {
    PyArray_Descr *dtype = gb_parse_dtype(object);
    if (dtype && PyDataType_HASSUBARRAY(dtype)) {
        PyErr_Format(PyExc_TypeError, "dtype must be that of one item, not the subarray %S", dtype);
        Py_CLEAR(dtype);
    }
    return dtype;
}

int gb_parse_optional_dtype(PyObject *object, PyArray_Descr **out) {
    return gb_is_given(object) && !(*out = gb_parse_item_dtype(object)) ? -1 : 0;
}

PyArray_Descr *gb_unfold_subarrays(PyArray_Descr *dtype, int *ndim, int64_t shape[GB_MAX_NDIM]) {
    for (; PyDataType_HASSUBARRAY(dtype); dtype = PyDataType_SUBARRAY(dtype)->base) {
        int64_t inner[GB_MAX_NDIM];
        const int more =
            gb_parse_integers(PyDataType_SUBARRAY(dtype)->shape, "the dtype's shape", inner);
        if (more < 0 || gb_check_ndim(*ndim + more) < 0) {
            return nullptr;
        }
        memcpy(shape + *ndim, inner, more * sizeof *inner);
        *ndim += more;
    }
    return dtype;
}

PyArray_Descr *gb_converted_dtype(PyArray_Descr *wanted, PyArray_Descr *source) {
    const bool keeps_unit =
        PyDataType_ISDATETIME(wanted) && wanted->type_num == source->type_num &&
        ((PyArray_DatetimeDTypeMetaData *)PyDataType_C_METADATA(wanted))->meta.base ==
            NPY_FR_GENERIC;
    return keeps_unit ? PyArray_DescrNewByteorder(source, wanted->byteorder)
                      : (PyArray_Descr *)Py_NewRef((PyObject *)wanted);
}

bool gb_is_ml_dtype(const PyArray_Descr *dtype, const char *name) {
    if (gb_is_builtin(dtype)) {
        return false;
    }
    GB_OWNED PyObject *own_name = PyType_GetName(dtype->typeobj);
    if (!own_name) {
        PyErr_Clear(); // it is then treated like any unknown dtype
    }
    return own_name && PyUnicode_CompareWithASCIIString(own_name, name) == 0;
}

bool gb_find_type(PyArray_Descr *dtype, gb_type *out) {
    static const char kinds[] = {
        [GB_BOOL] = 'b',      [GB_UINT8] = 'u',      [GB_INT8] = 'i',   [GB_UINT16] = 'u',
        [GB_INT16] = 'i',     [GB_FLOAT16] = 'f',    [GB_UINT32] = 'u', [GB_INT32] = 'i',
        [GB_FLOAT32] = 'f',   [GB_UINT64] = 'u',     [GB_INT64] = 'i',  [GB_FLOAT64] = 'f',
        [GB_COMPLEX64] = 'c', [GB_COMPLEX128] = 'c',
    };
    *out = (gb_type){GB_BFLOAT16, PyDataType_ISBYTESWAPPED(dtype)};
    if (!gb_is_builtin(dtype)) {
        return gb_is_ml_dtype(dtype, "bfloat16") && PyDataType_ELSIZE(dtype) == 2;
    }
    for (int number = 0; number < GB_COUNT_OF(kinds); number++) {
        if (kinds[number] == dtype->kind && gb_number_size(number) == PyDataType_ELSIZE(dtype)) {
            out->number = (uint8_t)number;
            return true;
        }
    }
    return false;
}
