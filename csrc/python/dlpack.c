// What DLPack's producers and consumers have in common.
#include "python/dlpack.h"

#include "python/arguments.h"

enum { INT = 0, UINT = 1, FLOAT = 2, BFLOAT = 4, COMPLEX = 5, BOOL = 6, FIRST_FLOAT8 = 7 };

static const struct {
    uint8_t code, bits;
    char kind; // 0 for a type of ml_dtypes
    int type_num;
    const char *name;
} types[] = {
    {FLOAT, 32, 'f', NPY_FLOAT32, nullptr},
    {FLOAT, 16, 'f', NPY_FLOAT16, nullptr},
    {FLOAT, 64, 'f', NPY_FLOAT64, nullptr},
    {UINT, 8, 'u', NPY_UINT8, nullptr},
    {UINT, 16, 'u', NPY_UINT16, nullptr},
    {UINT, 32, 'u', NPY_UINT32, nullptr},
    {UINT, 64, 'u', NPY_UINT64, nullptr},
    {INT, 8, 'i', NPY_INT8, nullptr},
    {INT, 16, 'i', NPY_INT16, nullptr},
    {INT, 32, 'i', NPY_INT32, nullptr},
    {INT, 64, 'i', NPY_INT64, nullptr},
    {BOOL, 8, 'b', NPY_BOOL, nullptr},
    {COMPLEX, 64, 'c', NPY_COMPLEX64, nullptr},
    {COMPLEX, 128, 'c', NPY_COMPLEX128, nullptr},
    {BFLOAT, 16, .name = "bfloat16"},
    {FIRST_FLOAT8, 8, .name = "float8_e3m4"},
    {FIRST_FLOAT8 + 1, 8, .name = "float8_e4m3"},
    {FIRST_FLOAT8 + 2, 8, .name = "float8_e4m3b11fnuz"},
    {FIRST_FLOAT8 + 3, 8, .name = "float8_e4m3fn"},
    {FIRST_FLOAT8 + 4, 8, .name = "float8_e4m3fnuz"},
    {FIRST_FLOAT8 + 5, 8, .name = "float8_e5m2"},
    {FIRST_FLOAT8 + 6, 8, .name = "float8_e5m2fnuz"},
    {FIRST_FLOAT8 + 7, 8, .name = "float8_e8m0fnu"},
};

int gb_dl_type_of(PyArray_Descr *dtype, gb_dl_type *out) {
    for (int i = 0; i < GB_COUNT_OF(types) && PyDataType_ISNOTSWAPPED(dtype); i++) {
        const bool same_sort = types[i].name ? gb_is_ml_dtype(dtype, types[i].name)
                                             : gb_is_builtin(dtype) && dtype->kind == types[i].kind;
        if (same_sort && PyDataType_ELSIZE(dtype) * 8 == types[i].bits) {
            *out = (gb_dl_type){types[i].code, types[i].bits, 1};
            return 0;
        }
    }
    PyErr_Format(PyExc_BufferError, "DLPack cannot describe the dtype %S", dtype);
    return -1;
}

static PyArray_Descr *ml_dtype(const char *name) {
    GB_OWNED PyObject *type = gb_py_import("ml_dtypes", name);
    if (!type && PyErr_ExceptionMatches(PyExc_ImportError)) {
        PyErr_Format(PyExc_BufferError,
                     "an array of %s needs the ml_dtypes package, which gives NumPy that dtype",
                     name);
    }
    return type ? gb_parse_dtype(type) : nullptr;
}

PyArray_Descr *gb_dl_dtype_of(gb_dl_type type) {
    for (int i = 0; i < GB_COUNT_OF(types) && type.lanes == 1; i++) {
        if (types[i].code == type.code && types[i].bits == type.bits) {
            return types[i].name ? ml_dtype(types[i].name)
                                 : PyArray_DescrFromType(types[i].type_num);
        }
    }
    PyErr_Format(PyExc_BufferError,
                 "no dtype matches DLPack's type code %d with %d bits and %d lanes", type.code,
                 type.bits, type.lanes);
    return nullptr;
}

void gb_dl_destroy_capsule(PyObject *capsule) {
    GB_KEEP_EXCEPTION();
    if (PyCapsule_IsValid(capsule, GB_DL_VERSIONED_NAME)) {
        gb_dl_versioned *managed = PyCapsule_GetPointer(capsule, GB_DL_VERSIONED_NAME);
        if (managed->deleter) {
            managed->deleter(managed);
        }
    } else if (PyCapsule_IsValid(capsule, GB_DL_LEGACY_NAME)) {
        gb_dl_legacy *managed = PyCapsule_GetPointer(capsule, GB_DL_LEGACY_NAME);
        if (managed->deleter) {
            managed->deleter(managed);
        }
    }
}

int gb_dl_parse_device(PyObject *object, const char *name, gb_dl_device *out) {
    int64_t pair[2];
    if (gb_parse_pair(object, name, pair) < 0) {
        return -1;
    }
    *out = (gb_dl_device){(int32_t)gb_clamp(pair[0], -1, INT32_MAX),
                          (int32_t)gb_clamp(pair[1], -1, INT32_MAX)};
    return 0;
}
