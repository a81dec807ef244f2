// Released blocks that nothing can touch: cached by size class, or else surplus, to be freed by the
// next call that is allowed to.
#pragma once

#include "core/allocation.h"

// The size of the block that serves a request.
int64_t gb_cache_block_size(gb_heap, int64_t size);

// A block of that size, opened for the request. nullptr if there is none, or it is past a limit.
gb_allocation *gb_cache_take(const gb_allocation_request *, gb_heap, int64_t size);

// Closes the block's account. Returns whether there is surplus that can be freed without waiting
// for a device.
bool gb_cache_put(gb_allocation *);

enum { GB_ALL_HEAPS = (1 << GB_HEAP_COUNT) - 1 };

// Makes all that is cached of some heaps, a bit for each, surplus.
void gb_cache_give_up(unsigned heaps);

bool gb_has_slow_surplus(void);

// gb_free_surplus, and also what may wait for a device.
gb_status gb_free_all_surplus(void);

// A released block is in transit from when a thread takes it off a list until it is on another, or
// gone. Begin while the list is still locked.
void gb_begin_transit(void);
void gb_end_transit(void);
// Gives other threads a moment to finish theirs, so that the caller sees the memory as released.
void gb_await_transits(void);
