// Counted blocks of memory.
#pragma once

#include "backend/backend.h"
#include "core/label.h"
#include "core/region.h"

#include <stdatomic.h>
#include <sys/queue.h>

typedef enum { GB_DEVICE, GB_PINNED, GB_MAPPED, GB_MANAGED, GB_HOST, GB_KIND_COUNT } gb_kind;

extern const char *const gb_kind_names[GB_KIND_COUNT];

bool gb_device_offers(const gb_device *, gb_kind);

typedef enum {
    GB_OWN,
    GB_FOREIGN, // the head of a gb_foreign
    GB_PIN,     // a page-lock on memory that another allocation holds
} gb_origin;

// What core/ledger.h keeps about a block. A released block still has its last use here.
typedef struct {
    bool listed, live;
    gb_kind kind;
    uintptr_t ptr;
    int64_t nbytes;
    gb_label *label;
} gb_account;

typedef struct gb_allocation {
    gb_account account;
    gb_origin origin;
    const gb_device *device;
    gb_heap heap;
    gb_range block;
    bool locks_own_pages;  // pinned, but not by the driver's allocator
    int64_t kernel_offset; // from a host address in a pinned block to the one that kernels use
    atomic_long references;
    // An address or a view has left gpubuf, so work that it knows nothing of may touch the block.
    atomic_bool exposed;
    atomic_bool advised;  // so its next user would inherit the advice
    int64_t aside_serial; // 0 unless it is set aside
    // By which other processes hold the memory, or nullptr. On the CPU it is also the memory
    // itself.
    _Atomic(gb_region *) region;

    LIST_ENTRY(gb_allocation) same_size;
    TAILQ_ENTRY(gb_allocation) queue;
} gb_allocation;

typedef struct {
    const gb_device *device;
    gb_kind kind;
    bool shareable;
    int64_t nbytes;
    int64_t align, align_offset; // as in gb_layout_request; `align` is a power of two
    gb_label *label;
} gb_allocation_request;

// On the CPU, shareable memory is ordinary in every other way, and so is of GB_HEAP_HOST.
GB_INLINE bool gb_is_shareable(const gb_allocation *allocation) {
    return allocation->heap == GB_HEAP_SHAREABLE || allocation->region;
}

// From a Buffer's address to its `ptr`.
GB_INLINE int64_t gb_ptr_offset(const gb_allocation *allocation, gb_kind kind) {
    return kind == GB_PINNED ? 0 : allocation->kernel_offset;
}

// Where in its block the bytes of a request start.
GB_INLINE uintptr_t gb_first_address(const gb_allocation *allocation) {
    return allocation->account.ptr - gb_ptr_offset(allocation, allocation->account.kind);
}

// A cached block, or nullptr if the request needs gb_allocation_create. Never blocks.
gb_allocation *gb_allocation_reuse(const gb_allocation_request *);

// The result has one reference.
gb_status gb_allocation_create(const gb_allocation_request *, gb_allocation **out);

GB_INLINE gb_allocation *gb_allocation_retain(gb_allocation *allocation) {
    allocation->references++;
    return allocation;
}

// Drops a reference, without calling the driver. If it returns true, call gb_free_surplus.
bool gb_allocation_release(gb_allocation *);

// Does both, unless the reference is nullptr. A failure is reported as unraisable.
void gb_allocation_drop(gb_allocation **);

// The GPUs on which other code could touch the memory, once it is exposed.
GB_INLINE gb_gpu_set gb_gpus_reaching(const gb_allocation *allocation) {
    const bool on_one = allocation->heap == GB_HEAP_DEVICE || allocation->heap == GB_HEAP_SHAREABLE;
    return on_one ? gb_set_of(allocation->device) : GB_ALL_GPUS;
}

// Frees what the caches cannot hold, as far as that is possible without waiting for a device.
gb_status gb_free_surplus(void);

// Takes back what other processes have let go of, and what was set aside, unless that takes a wait
// for other GPUs than these.
gb_status gb_reclaim(gb_gpu_set);

// Returns all released memory to the system.
gb_status gb_trim(void);

// gb_trim, after waiting for the work that keeps memory from being released.
gb_status gb_make_room(void);

constexpr int64_t GB_NO_LIMIT = INT64_MAX;

// Each bounds the live and cached bytes of some kinds.
typedef enum {
    GB_DEVICE_LIMIT, // on each device
    GB_PINNED_LIMIT, // on all together
    GB_LIMIT_COUNT,
} gb_limit;

// Sets a limit, and gives up what is cached so that it holds.
gb_status gb_impose_limit(gb_limit, int64_t bytes);
