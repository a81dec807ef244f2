// Copying one operand to another: NumPy's rules first, and then the core.
#pragma once

#include "python/operand.h"

#include "core/copy_list.h"

typedef enum {
    GB_EXISTING_DST,
    GB_FRESH_DST, // just made by gpubuf: nothing else knows of it, and its records' gaps hold
                  // nothing
} gb_dst_state;

// Checks everything that can be checked before a byte moves. Returns 1 if `out` is the whole copy,
// and 0 if it needs gb_transfer_with_numpy.
int gb_transfer_prepare(PyObject *dst, PyObject *src, NPY_CASTING, gb_dst_state, gb_copy *out);

// Checks and copies.
int gb_transfer(PyObject *dst, PyObject *src, NPY_CASTING, gb_dst_state, const gb_order *);
// Checks, starts the copy, and returns a Future of `result`.
PyObject *gb_transfer_async(PyObject *dst, PyObject *src, NPY_CASTING, const gb_order *,
                            PyObject *result);

// The core's form of a copy between two descriptions, and running that.
int gb_transfer_create(const gb_operand *dst, const gb_operand *src, gb_copy *out);
int gb_transfer_run(gb_copy *, const gb_order *);
// gb_submit, with the GIL released unless that would take longer than the copies.
int gb_transfer_submit(const gb_copy_list *, int64_t begin, int64_t end, const gb_order *);

// numpy_transfer.c: conversions that the core does not know, and records with gaps to step over.
int gb_transfer_with_numpy(PyObject *dst, PyObject *src, const gb_order *);
// The same as a task, which adds any exception to the list `errors`.
int gb_start_transfer_with_numpy(gb_buffer *dst, gb_buffer *src, const gb_order *, PyObject *errors,
                                 gb_work **out);
// Returns whether a dtype has bytes that belong to no field.
int gb_has_gaps(PyArray_Descr *);

// mapping.c: raises BufferError if part of a Buffer is mapped for writing.
int gb_check_not_mapped(const gb_operand *);
