// Running a loop on the host. The two sides may not overlap.
#pragma once

#include "core/host_lines.h"
#include "core/loop.h"

// About how long it takes, as the bytes of a plain copy.
int64_t gb_host_cost(const gb_loop *);

// On this thread. The loop is arranged for dst.
void gb_host_move(const gb_loop *, gb_store);

// With the workers' help, if it is large. The loop is arranged for dst.
gb_status gb_host_copy(const gb_loop *);
