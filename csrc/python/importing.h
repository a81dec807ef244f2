// Buffers over memory that other objects own.
#pragma once

#include "python/buffer.h"

#include "core/foreign.h"
#include "core/order.h"

// An array as its owner describes it. Nothing in it has been checked.
typedef struct {
    uintptr_t address;
    int ndim;
    const int64_t *shape;
    const int64_t *strides; // in bytes, or nullptr for C order
    PyArray_Descr *dtype;
    bool readonly;
    gb_reach reach;
    const gb_device *device; // the GPU that the owner names, or nullptr
} gb_description;

// importing.c

typedef struct {
    int64_t shape[GB_MAX_NDIM], strides[GB_MAX_NDIM];
} gb_extents;

// Sets the axes of a description, which then points into `storage`. `strides` may be left out.
int gb_parse_extents(PyObject *shape, PyObject *strides, gb_extents *storage, gb_description *out);

// `owner`, which may be nullptr, is kept for as long as anything can touch the memory.
gb_buffer *gb_buffer_over(const gb_description *, PyObject *owner);

// A Buffer that is an operand, or is over it if that is a NumPy array.
gb_buffer *gb_buffer_of(PyObject *operand);

// A Buffer over a NumPy array, which `owner` keeps alive.
gb_buffer *gb_buffer_over_array(PyObject *array, PyObject *owner);

// What an array is imported for. The first two last for one call, which is the order's.
typedef enum { GB_TO_READ, GB_TO_WRITE, GB_TO_KEEP } gb_import_purpose;

// The following return 1 and a new Buffer, or 0 for an object that does not offer the protocol.

// DLPack, or else the CUDA array interface.
int gb_import(PyObject *, const gb_order *, gb_import_purpose, gb_buffer **out);

// dlpack_import.c
int gb_import_dlpack(PyObject *, const gb_order *, gb_import_purpose, gb_buffer **out);

// array_interface.c
int gb_import_array_interface(PyObject *, bool with_its_stream, gb_buffer **out);
