// Blocks that other processes can open. Each has a region, and stays live while anyone holds that.
#pragma once

#include "core/work.h"

// Waits as rule 1 does, exposes the memory, and gives the name under which it can be imported. It
// is shareable, and may be an import itself. `out_start` is the address that offsets count from.
gb_status gb_export(gb_access, gb_region_name *out_name, uintptr_t *out_start);

// For a block with a region, whose last reference has gone. If that is still held, the block gets
// one more reference, which the calls below drop. Never blocks, and never calls the driver.
bool gb_export_lingers(gb_allocation *);

// Releases the blocks that are no longer held. The first stops early among many that still are.
void gb_exports_tend(void);
void gb_exports_reclaim(void);

// gb_region_let_go, for a hold that may be the last on a block of this process.
void gb_export_let_go(gb_region **);
