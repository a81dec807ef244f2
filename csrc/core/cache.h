// Released blocks that nothing can touch: cached by size class, or else surplus, to be freed by the
// next call that is allowed to.
#pragma once

#include "core/allocation.h"

// The size of the block that serves a request.
int64_t gb_cache_block_size(gb_heap, int64_t size);

// A block with no references, or NULL.
gb_allocation *gb_cache_take(const gb_device *, gb_heap, int64_t size);

// Returns whether there is surplus that can be freed without waiting for a device.
bool gb_cache_put(gb_allocation *);

// Makes all that is cached surplus.
void gb_cache_give_up(void);

bool gb_has_slow_surplus(void);

// gb_free_surplus, and also what may wait for a device.
gb_status gb_free_all_surplus(void);
