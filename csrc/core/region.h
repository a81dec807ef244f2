// Regions: pages that any process on the host can map by name, and that last while one holds them.
//
// All the regions that a process creates lie in one memory file, which others reach through /proc.
// A process holds a region by a read lock that belongs to its mapping. So a hold takes no
// descriptor, passes to a forked child, and ends with the process, however that ends.
#pragma once

#include "backend/backend.h"

typedef struct gb_region gb_region;

// It has no padding, so it can be compared and sent as bytes.
typedef struct {
    uint64_t token[2]; // random, since offsets, inodes and process ids are all reused
    char boot_id[40];
    int32_t process, descriptor;
    uint64_t file_system, inode;
    int64_t offset, size;
} gb_region_name;

// What core/exports.h says of the memory that a region stands for.
typedef struct {
    bool on_gpu; // else it is the region's own data
    gb_uuid gpu;
    gb_ipc_handle handle;
    uintptr_t exporters_address; // of the block
    int64_t offset, nbytes;      // the part of the block that may be used
} gb_region_note;

// The creator's side

// The result has one hold, and stays valid without any until gb_region_destroy.
gb_status gb_region_create(int64_t data_bytes, gb_region **out);
// Ends the region unless it is held or in flight, and says whether it has ended. Never blocks.
bool gb_region_try_to_end(gb_region *);
bool gb_region_has_ended(const gb_region *);
void gb_region_destroy(gb_region *);

// Either side

// Fails with GB_BAD_VALUE if nobody holds the region any longer, or its creator is out of reach.
gb_status gb_region_hold(const gb_region_name *, gb_region **out);
// Drops a hold, unless it is nullptr.
void gb_region_let_go(gb_region **);

// The rest need a hold.

const gb_region_name *gb_region_name_of(const gb_region *);
gb_region_note *gb_region_note_of(const gb_region *);
// Aligned to a page. It is the same for all holds in a process.
uintptr_t gb_region_data(const gb_region *);
// Whether this very process created it, and not one that it was forked from.
bool gb_region_is_ours(const gb_region *);

// A name that is on its way between processes keeps the region, from when it is sent until it is
// received. To receive more than was sent does nothing.
void gb_region_send(gb_region *);
void gb_region_receive(gb_region *);

// Children that are forked from now on do not hold the region, and can only let go of it.
void gb_region_keep_from_children(gb_region *);
