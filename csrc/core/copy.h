// One copy, from its description to its completion: describe, normalise, order, plan, run.
#pragma once

#include "core/order.h"

typedef struct {
    // Borrowed. NULL for memory from outside, which the host must be able to reach.
    gb_allocation *allocations[2];
    gb_place places[2]; // set by gb_copy_locate
    gb_loop loop;       // last, so that a list can store just its footprint
} gb_copy;

// Normalises a copy and checks it. The result no longer refers to the arrays' shapes and strides.
gb_status gb_copy_create(const gb_array arrays[2], gb_allocation *const allocations[2],
                         gb_copy *out);

// Whether gb_copy_run will return within microseconds, and call no driver.
bool gb_copy_is_brief(const gb_copy *);

// Waits for whatever may touch the operands, and is complete on return.
gb_status gb_copy_run(gb_copy *);

// The steps of gb_copy_run, for callers that order many copies at once or only want the plan.
gb_status gb_copy_locate(gb_copy *, gb_gpu_set *busy);
gb_status gb_copy_plan(const gb_copy *, gb_plan *out);
gb_status gb_copy_execute(const gb_copy *);
