// The bounded memory that copies pass through: some pinned memory for all, and half as much on each
// GPU. Each is allocated at first need and kept.
#pragma once

#include "backend/backend.h"

constexpr int64_t GB_DEFAULT_STAGING = 64 * GB_MIB;
constexpr int64_t GB_LEAST_STAGING = 16 * GB_MIB;
constexpr int64_t GB_MOST_STAGING = GB_GIB;

// The pinned part. A change waits for the copies that are using it, and after a failure is not
// made.
int64_t gb_staging_bytes(void);
gb_status gb_set_staging_bytes(int64_t);

typedef struct gb_arena gb_arena;

typedef struct {
    gb_arena *arena; // nullptr in an empty lease
    uint64_t units;
    uintptr_t start;
    int64_t slot_bytes, slots;
    // The GPU whose kernels can reach pinned staging, if any, and how far off they find it.
    const gb_device *mapped_on;
    int64_t kernel_offset;
} gb_lease;

// Allocates the staging that the leases to come need. It may wait for other copies, so hold no
// lease.
gb_status gb_staging_prepare(const gb_device *, bool pinned, bool on_device);

// These wait until at least one slot of at most GB_MAX_CHUNK, with its alignment, is free, and take
// up to `slots` as far as that leaves room for other callers. To rule out deadlock, take pinned
// staging first, and hold one lease of each at most. A slot of 0 bytes gives an empty lease.
// If the deadline passes, the lease has no slots.
//
// `cold` leases go round the arena, so each finds memory that has left the cores' caches. The link
// writes that twice as fast.
gb_lease gb_lease_pinned(int64_t slot_bytes, int64_t slots, bool cold, int64_t deadline);
gb_lease gb_lease_device(const gb_device *, int64_t slot_bytes, int64_t slots, int64_t deadline);

void gb_lease_end(gb_lease *);

// Whether some call is waiting for a lease to end.
bool gb_staging_is_awaited(void);

GB_INLINE uintptr_t gb_lease_slot(const gb_lease *lease, int64_t chunk) {
    return lease->start + chunk % lease->slots * lease->slot_bytes;
}
