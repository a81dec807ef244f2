// How the threads of a strided kernel share a loop's units.
#pragma once

#include "backend/kernel_args.h"
#include "core/loop.h"

gb_divisor gb_divisor_for(int64_t value);

// Each item of the loop is a unit. `row_bytes` and `aligned` are left to the caller.
void gb_walk_create(gb_kernel, const gb_loop *, int64_t word, gb_entry *out);
