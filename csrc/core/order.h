// What a call waits for before it touches memory.
//
// gpubuf's own work is complete when each call returns. What remains is the work of others, which
// can only touch exposed memory, and is waited for a whole device at a time.
#pragma once

#include "core/allocation.h"
#include "core/plan.h"

// A bit for each GPU.
typedef uint64_t gb_gpu_set;

// Stands for memory that gpubuf has just obtained from NumPy, which no GPU can know about.
extern gb_allocation gb_ordinary_memory;

// Finds where the two sides of a loop live, and adds the GPUs that may be using them to `busy`.
// A side with no allocation is memory from outside that the host can reach.
gb_status gb_locate(const gb_loop *, gb_allocation *const allocations[2], gb_place out_places[2],
                    gb_gpu_set *busy);

gb_status gb_wait_for_gpus(gb_gpu_set);

// Call this before an address in the allocation leaves gpubuf.
void gb_expose(gb_allocation *);

// The GPUs to wait for before the host, or a prefetch, touches the allocation.
gb_gpu_set gb_users_of(const gb_allocation *);
