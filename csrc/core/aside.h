// Exposed blocks that were released, until the work that was queued before their release is over.
// Then they go to the cache.
#pragma once

#include "core/allocation.h"

// Never blocks, and never calls the driver.
void gb_set_aside(gb_allocation *);

// Gives a block that is still set aside one reference again, and says whether it was.
bool gb_take_back(gb_allocation *);

bool gb_any_set_aside(void);

// Whether the next allocation should call gb_aside_tend: much has gathered, or another process is
// waiting for some of it.
bool gb_aside_is_due(void);

// Reclaims what has become safe. To keep the rest bounded, it `may_wait` for a GPU that is a whole
// batch of releases behind.
gb_status gb_aside_tend(bool may_wait);

// For calls that add to what is set aside but allocate nothing. It never waits.
gb_status gb_aside_keep_up(void);

// Waits for the GPUs that may be using the blocks, and reclaims all, unless that takes other GPUs
// than those `allowed`.
gb_status gb_aside_reclaim(gb_gpu_set allowed);
