// NumPy's dtypes, as far as a Buffer can hold them.
#pragma once

#include "python/api.h"

#include "common/element.h"
#include "core/layout.h"

int gb_check_dtype(PyArray_Descr *);

// A new reference to a dtype that a Buffer can hold; float64 if none is given.
PyArray_Descr *gb_parse_dtype(PyObject *);
// The same, but not a subarray dtype, which would change the shape.
PyArray_Descr *gb_parse_item_dtype(PyObject *);

// The same, but it leaves `out` alone if none is given.
int gb_parse_optional_dtype(PyObject *, PyArray_Descr **out);

// As in NumPy, the shape of a subarray dtype becomes an array's last axes. Returns the dtype of the
// items, borrowed.
PyArray_Descr *gb_unfold_subarrays(PyArray_Descr *, int *ndim, int64_t shape[GB_MAX_NDIM]);

// A new reference to the dtype that converting from `source` gives: as in NumPy, dates and
// durations keep their unit unless another is asked for.
PyArray_Descr *gb_converted_dtype(PyArray_Descr *wanted, PyArray_Descr *source);

GB_INLINE bool gb_is_builtin(const PyArray_Descr *dtype) {
    return dtype->type_num >= 0 && dtype->type_num < NPY_NTYPES_LEGACY;
}

// Whether it is the type of that name from ml_dtypes, which need not be installed.
bool gb_is_ml_dtype(const PyArray_Descr *, const char *name);

// False for a dtype that the core does not know as a number.
bool gb_find_type(PyArray_Descr *, gb_type *out);
