// One copy, from its description to its completion. core/submit.h orders it first.
#pragma once

#include "core/allocation.h"
#include "core/plan.h"

typedef struct {
    // Borrowed. nullptr for memory from outside, which the host must be able to reach.
    gb_allocation *allocations[2];
    gb_place places[2]; // pageable until it is located
    gb_loop loop;       // last, so that a list can store just its footprint
} gb_copy;

// Normalises a copy and checks it. The result no longer refers to the arrays' shapes and strides.
gb_status gb_copy_create(const gb_array arrays[2], gb_allocation *const allocations[2],
                         gb_copy *out);

// Locates and executes a copy for which the caller has already waited.
gb_status gb_copy_run_unordered(gb_copy *);

// The following need a copy that has been located.

gb_status gb_copy_plan(const gb_copy *, gb_plan *out);
// As if no GPU could read another's memory, so with no call of the driver.
void gb_copy_plan_unconnected(const gb_copy *, gb_plan *out);

// Waits for nothing, and is complete on return.
gb_status gb_copy_execute(const gb_copy *);

// Two copies, to a new temporary of the narrower type and from it. That is on `gpu`, or with
// nullptr on the host.
gb_status gb_copy_split(const gb_copy *, const gb_device *gpu, gb_copy out_halves[2],
                        gb_allocation **out_temporary);
