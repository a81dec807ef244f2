// Memory that a process has exported, as a foreign allocation that holds its region.
#pragma once

#include "core/allocation.h"

// The result has one reference, and its block is the bytes that may be used. All imports of one
// export have the same address, which in the exporting process is the original's.
gb_status gb_import_region(const gb_region_name *, gb_allocation **out);

GB_INLINE bool gb_is_import(const gb_allocation *allocation) {
    return allocation && allocation->origin == GB_FOREIGN && allocation->region;
}

// To close a GPU's mapping may wait for the device, so a release leaves that to a thread. This does
// it now.
void gb_imports_close_released(void);
