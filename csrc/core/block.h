// Getting blocks from a backend, and giving them back.
#pragma once

#include "core/allocation.h"

// The result has no references.
gb_status gb_block_create(const gb_device *, gb_heap, int64_t size, gb_allocation **out);

// The same on the CPU, in memory that other processes can map.
gb_status gb_block_create_in_region(int64_t size, gb_allocation **out);

// Sets `kernel_offset` from the device, heap and block.
gb_status gb_block_find_kernel_offset(gb_allocation *);

// The allocation is gone afterwards, even if the driver reports an error.
gb_status gb_block_destroy(gb_allocation *);

// Whether gb_block_destroy may wait for work on the device.
bool gb_block_is_slow_to_destroy(const gb_allocation *);
