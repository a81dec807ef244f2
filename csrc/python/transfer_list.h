// Many transfers, all checked before any is run.
#pragma once

#include "python/transfer.h"

#include "core/copy_list.h"

typedef struct {
    gb_copy_list copies;
    PyObject *operands;  // a list that keeps them alive
    PyObject *for_numpy; // a list of (how many of `copies` come first, dst, src)
} gb_transfer_list;

// The list starts as all zeros, and has to be cleared even if this fails.
int gb_transfer_list_start(gb_transfer_list *);
int gb_transfer_list_add(gb_transfer_list *, PyObject *dst, PyObject *src, NPY_CASTING,
                         gb_dst_state);
int gb_transfer_list_run(const gb_transfer_list *, const gb_order *);
void gb_transfer_list_clear(gb_transfer_list *);
