// Many transfers, all checked before any is run.
#pragma once

#include "python/transfer.h"

// An operand, and the memory that it had when a copy was made out for it.
typedef struct {
    PyObject *operand;
    gb_range memory;
} gb_held_operand;

typedef struct {
    gb_copy_list copies;
    gb_held_operand *held;
    int64_t held_count;
    PyObject *for_numpy; // a list of (how many of `copies` come first, dst, src)
} gb_transfer_list;

// The list starts as all zeros, and has to be cleared even if this fails. At most `transfers` can
// be added or repeated.
int gb_transfer_list_start(gb_transfer_list *, int64_t transfers);
int gb_transfer_list_add(gb_transfer_list *, PyObject *dst, PyObject *src, NPY_CASTING,
                         gb_dst_state);
// Adds copy number `index` again, with its addresses shifted, so that it reads `src`.
int gb_transfer_list_repeat(gb_transfer_list *, int64_t index, const int64_t shifts[2],
                            PyObject *src);
// Raises ValueError, with nothing written, if an array was resized after it was added.
int gb_transfer_list_run(const gb_transfer_list *, const gb_order *);
void gb_transfer_list_clear(gb_transfer_list *);
