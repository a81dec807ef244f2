// Counted blocks of memory, and the caches that released ones wait in.
#pragma once

#include "backend/backend.h"

#include <stdatomic.h>
#include <sys/queue.h>

typedef enum { GB_DEVICE, GB_PINNED, GB_MAPPED, GB_MANAGED, GB_HOST, GB_KIND_COUNT } gb_kind;

extern const char *const gb_kind_names[GB_KIND_COUNT];

bool gb_device_offers(const gb_device *, gb_kind);

typedef struct gb_allocation {
    const gb_device *device;
    gb_heap heap;
    gb_range block;
    bool locks_own_pages;  // pinned, but not by the driver's allocator
    int64_t kernel_offset; // from a host address in a pinned block to the one that kernels use
    atomic_long references;
    // An address or a view has left gpubuf, so work that it knows nothing of may touch the block.
    atomic_bool exposed;
    atomic_bool advised; // so its next user would inherit the advice

    LIST_ENTRY(gb_allocation) same_size;
    TAILQ_ENTRY(gb_allocation) queue;
} gb_allocation;

typedef struct {
    const gb_device *device;
    gb_kind kind;
    bool shareable;
    int64_t size; // at least 1
} gb_allocation_request;

// A cached block, or NULL if the request needs gb_allocation_create. Never blocks.
gb_allocation *gb_allocation_reuse(const gb_allocation_request *);

// The block is aligned to GB_BLOCK_ALIGNMENT, and has one reference.
gb_status gb_allocation_create(const gb_allocation_request *, gb_allocation **out);

GB_INLINE gb_allocation *gb_allocation_retain(gb_allocation *allocation) {
    allocation->references++;
    return allocation;
}

// Drops a reference, without calling the driver. If it returns true, call gb_free_surplus.
bool gb_allocation_release(gb_allocation *);

// Frees what the caches cannot hold, as far as that is possible without waiting for a device.
gb_status gb_free_surplus(void);

// Returns all released memory to the system.
gb_status gb_trim(void);
