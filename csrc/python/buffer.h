// The Buffer object: an immutable description of an array, and a reference to its memory.
#pragma once

#include "python/api.h"

#include "core/order.h"

typedef struct {
    PyObject_VAR_HEAD
    gb_allocation *allocation;
    uintptr_t address; // of the first item; the host's, in pinned memory of either kind
    PyArray_Descr *dtype;
    PyObject *label; // or nullptr
    PyObject *weak_references;
    gb_kind kind;
    bool readonly;
    int ndim;
    int pitch_axis;                          // GB_NO_AXIS once a view has lost it
    int64_t allocated_pitch, allocated_rows; // of the Buffer that this one is a view of
    struct {
        bool fortran;
        int32_t align, align_offset;
    } requested; // all zeros in a view, and over memory from outside
    int64_t shape_and_strides[];
} gb_buffer;

extern PyTypeObject *gb_buffer_type;

int gb_py_add_buffer_type(PyObject *module);

GB_INLINE bool gb_is_buffer(PyObject *object) {
    return Py_IS_TYPE(object, gb_buffer_type);
}

GB_INLINE gb_layout gb_buffer_layout(const gb_buffer *buffer) {
    return (gb_layout){buffer->ndim, PyDataType_ELSIZE(buffer->dtype), buffer->shape_and_strides,
                       buffer->shape_and_strides + buffer->ndim};
}

GB_INLINE int64_t gb_buffer_size(const gb_buffer *buffer) {
    const gb_layout layout = gb_buffer_layout(buffer);
    return gb_layout_size(&layout);
}

GB_INLINE int64_t gb_buffer_nbytes(const gb_buffer *buffer) {
    return gb_buffer_size(buffer) * PyDataType_ELSIZE(buffer->dtype);
}

GB_INLINE uintptr_t gb_buffer_ptr(const gb_buffer *buffer) {
    return buffer->address + gb_ptr_offset(buffer->allocation, buffer->kind);
}

GB_INLINE bool gb_kind_is_for_kernels(gb_kind kind) {
    return kind != GB_PINNED && kind != GB_HOST;
}

// From its first byte to its last.
gb_access gb_buffer_access(const gb_buffer *, bool writes);

// Call one of these before a Buffer's address leaves gpubuf.
int gb_buffer_lend_to_host(const gb_buffer *, bool writes);
int gb_buffer_lend_address(const gb_buffer *, bool writes, const gb_order *);

// A Buffer with no memory yet.
gb_buffer *gb_buffer_create(int ndim, const int64_t *shape, const int64_t *strides,
                            PyArray_Descr *);

int gb_require_buffer(PyObject *);

// Raises TypeError unless the Buffer is of one of two kinds. `call` is the method that needs that.
int gb_require_kind(const gb_buffer *, const char *call, gb_kind, gb_kind alternative);
