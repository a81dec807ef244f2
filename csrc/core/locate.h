// Where memory lives.
#pragma once

#include "core/allocation.h"
#include "core/plan.h"

// Stands for memory that gpubuf has just obtained from NumPy, which no GPU can know about.
extern gb_allocation gb_ordinary_memory;

// Whether pageable memory may have been page-locked by now. `allocation` is nullptr for memory from
// outside that the host can reach.
bool gb_may_be_locked(const gb_allocation *allocation);

// For host memory that may be. A question that fails counts as a no.
bool gb_no_gpu_knows(gb_range);

// `out_users` are the GPUs on which code other than gpubuf's may be touching the range.
gb_status gb_locate(const gb_allocation *, gb_range, gb_place *out_place, gb_gpu_set *out_users);

typedef struct {
    gb_pointer_info info; // about the first byte, or if the driver only knows the last, about that
    bool whole;           // one transfer can cover it all
    bool in_pin;          // it is whole only for as long as a pin of gpubuf's lasts
} gb_inspection;

// Asks the driver about a range that is not empty.
gb_status gb_inspect(gb_range, gb_inspection *out);
