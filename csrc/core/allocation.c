#include "core/allocation.h"

#include "common/unraisable.h"
#include "core/aside.h"
#include "core/block.h"
#include "core/cache.h"
#include "core/exports.h"
#include "core/foreign.h"
#include "core/imports.h"
#include "core/ledger.h"
#include "core/shortage.h"
#include "core/tasks.h"

static constexpr int64_t LARGE_PINNED_BYTES = 256 * GB_MIB;

const char *const gb_kind_names[GB_KIND_COUNT] = {"device", "pinned", "mapped", "managed", "host"};

bool gb_device_offers(const gb_device *device, gb_kind kind) {
    return (kind != GB_MAPPED || device->maps_host) && (kind != GB_MANAGED || device->has_managed);
}

static gb_heap heap_for(const gb_allocation_request *request) {
    if (!gb_is_gpu(request->device)) {
        return GB_HEAP_HOST;
    }
    if (request->kind == GB_DEVICE) {
        return request->shareable ? GB_HEAP_SHAREABLE : GB_HEAP_DEVICE;
    }
    return request->kind == GB_MANAGED ? GB_HEAP_MANAGED : GB_HEAP_PINNED;
}

static bool needs_region(const gb_allocation_request *request) {
    return request->shareable && request->kind == GB_DEVICE && !gb_is_gpu(request->device);
}

bool gb_allocation_release(gb_allocation *allocation) {
    if (--allocation->references > 0) {
        return false;
    }
    if (allocation->origin == GB_FOREIGN && !((gb_foreign *)allocation)->lent) {
        gb_foreign_let_go((gb_foreign *)allocation);
        return false;
    }
    if (allocation->origin == GB_OWN && allocation->region && gb_export_lingers(allocation)) {
        return false;
    }
    if (!allocation->exposed) {
        return gb_cache_put(allocation);
    }
    gb_ledger_lock();
    gb_ledger_close(allocation);
    gb_ledger_unlock();
    gb_set_aside(allocation);
    return false;
}

void gb_allocation_drop(gb_allocation **allocation) {
    if (*allocation && gb_allocation_release(*allocation)) {
        GB_DO_OR_REPORT(gb_free_surplus());
    }
    *allocation = nullptr;
}

static gb_status empty_caches(unsigned heaps) {
    gb_cache_give_up(heaps);
    GB_TRY(gb_free_all_surplus());
    gb_await_transits();
    return GB_OK;
}

gb_status gb_reclaim(gb_gpu_set gpus) {
    gb_exports_reclaim();
    if (gpus != 0 && gb_cuda_is_running()) {
        GB_TRY(gb_aside_reclaim(gpus));
        gb_imports_close_released();
    }
    return GB_OK;
}

gb_status gb_trim(void) {
    GB_TRY(gb_reclaim(GB_ALL_GPUS));
    GB_TRY(empty_caches(GB_ALL_HEAPS));
    for (gb_gpu_set rest = gb_gpus_active(); rest != 0;) {
        const gb_device *gpu = gb_take_gpu(&rest);
        GB_TRY(gpu->backend->trim(gpu));
    }
    return GB_OK;
}

gb_status gb_make_room(void) {
    GB_TRY(gb_wait_for_pending(GB_ALL_GPUS));
    return gb_trim();
}

gb_status gb_impose_limit(gb_limit limit, int64_t bytes) {
    const bool tighter = bytes < gb_limit_bytes(limit);
    gb_set_limit(limit, bytes);
    gb_gpu_limit_pools(gb_limit_bytes(GB_DEVICE_LIMIT));
    return tighter ? gb_trim() : GB_OK;
}

// With room to reach the request's alignment from that of any block.
static int64_t size_for(const gb_allocation_request *request) {
    const int64_t known = gb_min(request->align, GB_BLOCK_ALIGNMENT);
    return gb_max(request->nbytes, 1) + (-request->align_offset & (known - 1)) + request->align -
           known;
}

// nullptr, with the block in its cache, if the request is past a limit.
static gb_allocation *hand_out(gb_allocation *block, const gb_allocation_request *request) {
    gb_ledger_lock();
    const bool opened = gb_ledger_open(block, request);
    gb_ledger_unlock();
    if (!opened) {
        gb_cache_put(block);
    }
    return opened ? block : nullptr;
}

static gb_allocation *take_cached(const gb_allocation_request *request) {
    return needs_region(request) ? nullptr
                                 : gb_cache_take(request, heap_for(request), size_for(request));
}

gb_allocation *gb_allocation_reuse(const gb_allocation_request *request) {
    const bool untidy = gb_is_gpu(request->device) && (gb_aside_is_due() || gb_has_slow_surplus());
    return untidy ? nullptr : take_cached(request);
}

// A GB_OUT_OF_MEMORY has no message yet.
static gb_status take_new(const gb_allocation_request *request, gb_allocation **out) {
    const gb_heap heap = heap_for(request);
    const int64_t size = gb_cache_block_size(heap, size_for(request));
    int64_t available = size;
    // Pinning touches every page, and the system ends a process that touches more than it has.
    if (heap == GB_HEAP_PINNED && size >= LARGE_PINNED_BYTES) {
        GB_TRY(gb_cpu()->backend->free_bytes(gb_cpu(), &available));
    }
    gb_allocation *block = nullptr;
    GB_TRY(size > available || !gb_ledger_has_room(request) ? GB_OUT_OF_MEMORY : GB_OK);
    GB_TRY(needs_region(request) ? gb_block_create_in_region(size, &block)
                                 : gb_block_create(request->device, heap, size, &block));
    if (gb_ledger_list(block) != GB_OK) {
        GB_DO_OR_REPORT(gb_block_destroy(block));
        return GB_OUT_OF_MEMORY;
    }
    *out = hand_out(block, request);
    return *out ? GB_OK : GB_OUT_OF_MEMORY;
}

// Gives up only what counts against the request's limit, and waits only if the caches are not
// enough.
static gb_status get_under_limit(const gb_allocation_request *request) {
    const unsigned on_gpu = request->kind == GB_DEVICE
                                ? 1U << GB_HEAP_DEVICE | 1U << GB_HEAP_SHAREABLE
                                : 1U << GB_HEAP_PINNED;
    const unsigned heaps = on_gpu | 1U << GB_HEAP_HOST; // which has every kind on the CPU
    GB_TRY(empty_caches(heaps));
    if (gb_ledger_has_room(request)) {
        return GB_OK;
    }
    GB_TRY(gb_wait_for_pending(GB_ALL_GPUS));
    GB_TRY(gb_reclaim(GB_ALL_GPUS));
    return empty_caches(heaps);
}

gb_status gb_allocation_create(const gb_allocation_request *request, gb_allocation **out) {
    const gb_device *device = request->device;
    const gb_heap heap = heap_for(request);
    // Pinned and managed requests would be granted, and then end the process when touched.
    const gb_device *holder = heap == GB_HEAP_PINNED ? gb_cpu() : device;
    const int64_t capacity =
        holder->memory_bytes + (heap == GB_HEAP_MANAGED ? gb_cpu()->memory_bytes : 0);
    if (request->nbytes > gb_min(capacity, gb_limit_bytes(gb_limit_on(request->kind)))) {
        return gb_refuse_request(request, holder);
    }
    gb_exports_tend();
    if (gb_is_gpu(device) && gb_cuda_is_running()) {
        GB_TRY(gb_aside_tend(!gb_inside_task()));
        GB_TRY(gb_free_all_surplus());
    }
    if ((*out = take_cached(request))) {
        return GB_OK;
    }
    GB_TRY(gb_ledger_has_room(request) ? GB_OK : get_under_limit(request));
    gb_status status = take_new(request, out);
    if (status == GB_OUT_OF_MEMORY) {
        GB_TRY(gb_make_room());
        status = take_new(request, out);
    }
    return status == GB_OUT_OF_MEMORY ? gb_refuse_request(request, holder) : status;
}
