// The two sides of a copy: from any object to a Buffer or a NumPy array, and from that to the core.
#pragma once

#include "python/importing.h"

// Each of these returns a new reference to an operand: a Buffer or an array, of a supported dtype.
// The order is that of the call which will use it.

// It is the object's own memory.
PyObject *gb_as_shared(PyObject *, const char *name, const gb_order *, gb_import_purpose);
// The same, and it can be written to.
PyObject *gb_as_destination(PyObject *, const char *name, const gb_order *);
// Its own memory, as a Buffer that may outlast the call.
gb_buffer *gb_wrap(PyObject *, const char *name, const gb_order *);

// What numpy.asarray would make of the object. `dtype` may be nullptr, and only applies to Python
// values: arrays keep their own, for the copy to convert.
PyObject *gb_as_array(PyObject *, PyArray_Descr *dtype, const gb_order *);

// What numpy.copyto, assignment or ndarray.fill would read for a destination of `dtype`.
PyObject *gb_as_copyto_source(PyObject *, PyArray_Descr *dtype, NPY_CASTING, const gb_order *);
PyObject *gb_as_assigned_value(PyObject *, PyArray_Descr *dtype, const gb_order *);
PyObject *gb_as_fill_value(PyObject *, PyArray_Descr *dtype, const gb_order *);

extern const char *const gb_casting_names[NPY_UNSAFE_CASTING + 1];

// Borrows everything from the operand. Python code can reshape an array in place, so a description
// is good only until some runs.
typedef struct {
    gb_array array; // of type GB_BYTES
    PyArray_Descr *dtype;
    gb_allocation *allocation; // nullptr for an array
} gb_operand;

gb_operand gb_describe(PyObject *operand);

// The same for one that is not a Buffer.
GB_INLINE gb_operand gb_describe_array(PyObject *operand) {
    PyArrayObject *array = (PyArrayObject *)operand;
    const gb_layout layout = {PyArray_NDIM(array), PyArray_ITEMSIZE(array), PyArray_DIMS(array),
                              PyArray_STRIDES(array)};
    return (gb_operand){
        {(uintptr_t)PyArray_DATA(array), layout, GB_BYTES}, PyArray_DESCR(array), nullptr};
}

// A new reference, which outlasts any change to the operand.
PyArray_Descr *gb_dtype_of(PyObject *operand);

// A loop whose dst covers the operand's bytes, for questions of overlap. False if there are none.
bool gb_region_of(const gb_operand *, gb_loop *out);

// A new, uninitialised C-order array.
PyObject *gb_new_array(int ndim, const int64_t *shape, PyArray_Descr *);
