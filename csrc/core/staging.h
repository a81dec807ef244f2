// The bounded memory that copies pass through: 64 MiB of pinned memory in all, and 32 MiB on each
// GPU. Each is allocated at first need and kept.
#pragma once

#include "backend/backend.h"

typedef struct gb_arena gb_arena;

typedef struct {
    gb_arena *arena; // NULL in an empty lease
    uint64_t units;
    uintptr_t start;
    int64_t slot_bytes, slots;
} gb_lease;

// Allocates the staging that the leases to come need. It may wait for other copies, so hold no
// lease.
gb_status gb_staging_prepare(const gb_device *, bool pinned, bool on_device);

// These wait until at least one slot of at most GB_MAX_CHUNK, with its alignment, is free, and take
// up to `slots` as far as that leaves room for other callers. To rule out deadlock, take pinned
// staging first, and hold one lease of each at most. A slot of 0 bytes gives an empty lease.
gb_lease gb_lease_pinned(int64_t slot_bytes, int64_t slots);
gb_lease gb_lease_device(const gb_device *, int64_t slot_bytes, int64_t slots);

void gb_lease_end(gb_lease *);

GB_INLINE uintptr_t gb_lease_slot(const gb_lease *lease, int64_t chunk) {
    return lease->start + chunk % lease->slots * lease->slot_bytes;
}
