#include "core/ledger.h"

#include "core/address_map.h"
#include "core/growing.h"
#include "core/threads.h"

const char *const gb_limit_names[] = {"device_limit", "pinned_limit", "no limit"};

static gb_address_map blocks; // by their start, and by any other address that kernels use for it
static gb_memory_stats stats[GB_MAX_DEVICES][GB_KIND_COUNT];
static int64_t limited_bytes[GB_LIMIT_COUNT + 1][GB_MAX_DEVICES];
static _Atomic int64_t limits[GB_LIMIT_COUNT + 1] = {GB_NO_LIMIT, GB_NO_LIMIT, GB_NO_LIMIT};

// The lock guards all above, each gb_account, and the caches.
GB_LOCK_KEPT_ACROSS_FORK(ledger, (void)0)

void gb_ledger_lock(void) {
    lock_ledger();
}

void gb_ledger_unlock(void) {
    unlock_ledger();
}

gb_limit gb_limit_on(gb_kind kind) {
    if (kind == GB_PINNED || kind == GB_MAPPED) {
        return GB_PINNED_LIMIT;
    }
    return kind == GB_DEVICE ? GB_DEVICE_LIMIT : GB_LIMIT_COUNT;
}

int64_t gb_limit_bytes(gb_limit limit) {
    return limits[limit];
}

void gb_set_limit(gb_limit limit, int64_t bytes) {
    limits[limit] = bytes;
}

static int64_t *counter_for(const gb_device *device, gb_kind kind) {
    const gb_limit limit = gb_limit_on(kind);
    return &limited_bytes[limit][limit == GB_PINNED_LIMIT ? 0 : device->index];
}

static bool fits(const gb_allocation_request *request) {
    return request->nbytes == 0 || *counter_for(request->device, request->kind) <=
                                       limits[gb_limit_on(request->kind)] - request->nbytes;
}

// Adds a block's account to the counters, or with a `sign` of -1 takes it out.
GB_INLINE void count(const gb_allocation *block, int sign) {
    const gb_account *account = &block->account;
    gb_memory_stats *own = &stats[block->device->index][account->kind];
    *(account->live ? &own->live_bytes : &own->cached_bytes) += sign * account->nbytes;
    own->live_count += account->live ? sign : 0;
    *counter_for(block->device, account->kind) += sign * account->nbytes;
}

gb_status gb_ledger_list(gb_allocation *block) {
    gb_ledger_lock();
    gb_status status = gb_map_insert(&blocks, block->block.start, block);
    if (status == GB_OK && block->kernel_offset != 0 &&
        (status = gb_map_insert(&blocks, block->block.start + block->kernel_offset, block)) !=
            GB_OK) {
        gb_map_remove(&blocks, block->block.start);
    }
    block->account.listed = status == GB_OK;
    gb_ledger_unlock();
    return status;
}

void gb_ledger_unlist(gb_allocation *block) {
    if (!block->account.listed) {
        return;
    }
    gb_ledger_lock();
    count(block, -1);
    gb_map_remove(&blocks, block->block.start);
    if (block->kernel_offset != 0) {
        gb_map_remove(&blocks, block->block.start + block->kernel_offset);
    }
    gb_ledger_unlock();
}

bool gb_ledger_has_room(const gb_allocation_request *request) {
    gb_ledger_lock();
    const bool room = fits(request);
    gb_ledger_unlock();
    return room;
}

bool gb_ledger_open(gb_allocation *block, const gb_allocation_request *request) {
    gb_account *account = &block->account;
    count(block, -1);
    const bool room = fits(request);
    if (room) {
        const uintptr_t start = block->block.start + gb_ptr_offset(block, request->kind);
        account->live = true;
        account->kind = request->kind;
        account->ptr = start + (-(start + request->align_offset) & (request->align - 1));
        account->nbytes = request->nbytes;
        account->label = gb_label_retain(request->label);
        atomic_init(&block->references, 1);
    }
    count(block, 1);
    gb_memory_stats *own = &stats[block->device->index][account->kind];
    own->peak_bytes = gb_max(own->peak_bytes, own->live_bytes);
    return room;
}

void gb_ledger_close(gb_allocation *block) {
    if (block->account.live) {
        count(block, -1);
        block->account.live = false;
        gb_label_drop(&block->account.label);
        count(block, 1);
    }
}

gb_memory_stats gb_stats_of(const gb_device *device, gb_kind kind) {
    gb_ledger_lock();
    const gb_memory_stats found = stats[device->index][kind];
    gb_ledger_unlock();
    return found;
}

// False unless the block is live. One whose last reference has gone is about to be closed.
static bool read_record(const gb_allocation *block, gb_record *out) {
    const gb_account *account = &block->account;
    const long references = block->references;
    if (!account->live || references == 0) {
        return false;
    }
    *out = (gb_record){gb_label_retain(account->label),
                       account->kind,
                       block->device,
                       account->ptr,
                       account->nbytes,
                       references};
    return true;
}

static bool holds(const gb_allocation *block, uintptr_t address) {
    const uintptr_t offset = address - gb_first_address(block);
    const uintptr_t nbytes = block->account.nbytes;
    return offset < nbytes || offset - block->kernel_offset < nbytes;
}

bool gb_ledger_find(uintptr_t address, gb_record *out) {
    gb_ledger_lock();
    const gb_allocation *block = gb_map_at_or_below(&blocks, address);
    const bool found = block && holds(block, address) && read_record(block, out);
    gb_ledger_unlock();
    return found;
}

static gb_status read_run(const gb_address_run *run, unsigned kinds, const gb_device *device,
                          gb_records *out) {
    GB_TRY(GB_RESERVE(out->items, out->capacity, out->count + run->count));
    for (int64_t i = 0; i < run->count; i++) {
        const gb_allocation *block = run->values[i];
        const bool wanted = run->keys[i] == block->block.start &&
                            kinds >> block->account.kind & 1 &&
                            (!device || block->device == device);
        out->count += wanted && read_record(block, &out->items[out->count]);
    }
    return GB_OK;
}

gb_status gb_ledger_read(unsigned kinds, const gb_device *device, gb_records *out) {
    gb_ledger_lock();
    gb_status status = GB_OK;
    for (int64_t i = 0; i < blocks.count && status == GB_OK; i++) {
        status = read_run(blocks.runs[i], kinds, device, out);
    }
    gb_ledger_unlock();
    return status;
}
