// A loop as work for a kernel: which one, and with what arguments. Nothing here has state.
#pragma once

#include "core/plan.h"

// Every loop here is arranged for dst.

// Kernels count in 32 bits, so a huge loop takes several launches.
void gb_launches_create(const gb_loop *, gb_tiling *out);
// The route is fill, device or peer.
void gb_launches_get(const gb_tiling *, const gb_loop *, int64_t index, gb_route, gb_launch *out);

// For the kernel of a batch or a bundle. The loop has at most GB_KERNEL_AXES axes, and the entry no
// more than the loop, or one.
void gb_entry_for(const gb_loop *, gb_kernel carrier, gb_entry *out);

// A loop of whole aligned items of `item` bytes in src. False if no tile suits it.
bool gb_launch_for_tiles(const gb_loop *, int64_t item, gb_launch *out);
