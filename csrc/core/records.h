// Snapshots of live allocations, and their totals.
#pragma once

#include "core/allocation.h"

// A live allocation, or the total of some. It holds its label.
typedef struct {
    gb_label *label;
    gb_kind kind;
    const gb_device *device;
    uintptr_t ptr;
    int64_t nbytes;
    int64_t count; // of references; in a total, of allocations
} gb_record;

// All zeros is an empty list.
typedef struct {
    gb_record *items;
    int64_t count, capacity;
} gb_records;

void gb_records_clear(gb_records *);

// Both leave the largest first. The second merges those of one label, kind and device.
void gb_records_sort(gb_records *);
void gb_records_total(gb_records *);
