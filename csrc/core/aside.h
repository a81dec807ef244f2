// Exposed blocks that were released, until the work that was queued before their release is over.
// Then they go to the cache.
#pragma once

#include "core/allocation.h"

// Never blocks, and never calls the driver.
void gb_set_aside(gb_allocation *);

// Whether so much has gathered that the next allocation should call gb_aside_tend.
bool gb_aside_is_due(void);

// Reclaims what has become safe, and keeps the rest bounded. It waits for a GPU only while that is
// a whole batch of releases behind.
gb_status gb_aside_tend(void);

// Waits for the GPUs that may be using the blocks, and reclaims all, unless that takes other GPUs
// than those `allowed`.
gb_status gb_aside_reclaim(gb_gpu_set allowed);
