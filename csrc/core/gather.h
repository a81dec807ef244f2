// Uploading the rows of an array from host arrays that differ only in their addresses.
//
// To the planner that is one copy, from an imaginary array whose rows lie far apart. Only the
// host's leg looks up where each row really is, so no row has to be checked or planned by itself.
#pragma once

#include "core/order.h"

typedef struct {
    int64_t count;
    int64_t dst_stride;
    const uintptr_t *sources; // any one byte of each, such as its first item's
} gb_rows;

// `first` copies the first of `count` rows into a new allocation.
bool gb_can_gather(const gb_copy *first, int64_t count);

// If a source turns out not to be pageable, `out_done` is false, and all rows have to be copied
// again.
gb_status gb_gather(const gb_copy *first, const gb_rows *, const gb_order *, bool *out_done);
