// Copies as callers ask for them: located, ordered, and then run, queued or started.
#pragma once

#include "core/copy_list.h"
#include "core/order.h"

// Runs a range of the list, in which no copy is empty, with the result of running them in order.
// Only copies that stay on the GPU of the order's stream can still be pending on return.
gb_status gb_submit(const gb_copy_list *, int64_t begin, int64_t end, const gb_order *);

// Does the same if the copies are brief, are all on the host and have nothing to wait for, and says
// whether it did. It asks the driver about addresses, but waits for no GPU.
bool gb_try_at_once(const gb_copy_list *, int64_t begin, int64_t end, const gb_order *);

// Both of the copy's allocations must be set, since they keep its memory.
gb_status gb_submit_async(gb_copy *, const gb_order *, gb_work **out);
