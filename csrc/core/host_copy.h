// Running a loop on the host. The two sides may not overlap.
#pragma once

#include "core/loop.h"

// On this thread. The loop is arranged for dst. `streaming` keeps dst out of the caches, and
// has to be followed by gb_finish_streaming.
void gb_host_move(const gb_loop *, bool streaming);

// With the workers' help, if it is large. The loop is arranged for dst.
gb_status gb_host_copy(const gb_loop *);

// Has the workers fault in new memory, a huge page each.
gb_status gb_host_touch(gb_range);

// gb_host_touch, if dst is large, dense and not yet backed by pages. Left to the copy, the threads
// would all fault on the same huge page at once, and each would clear one of its own.
gb_status gb_host_prepare_dst(const gb_loop *);
