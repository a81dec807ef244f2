#include "core/ledger.h"

#include "core/growing.h"

#include <pthread.h>

const char *const gb_limit_names[] = {"device_limit", "pinned_limit", "no limit"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards all below, and each gb_account
static gb_range_index blocks, kernel_addresses;
static gb_memory_stats stats[GB_MAX_DEVICES][GB_KIND_COUNT];
static int64_t limited_bytes[GB_LIMIT_COUNT + 1][GB_MAX_DEVICES];
static _Atomic int64_t limits[GB_LIMIT_COUNT + 1] = {GB_NO_LIMIT, GB_NO_LIMIT, GB_NO_LIMIT};

static void lock_ledger(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_ledger(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void keep_ledger_whole_across_fork(void) {
    pthread_atfork(lock_ledger, unlock_ledger, unlock_ledger);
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
static void count(const gb_allocation *block, int sign) {
    const gb_account *account = &block->account;
    gb_memory_stats *own = &stats[block->device->index][account->kind];
    *(account->live ? &own->live_bytes : &own->cached_bytes) += sign * account->nbytes;
    own->live_count += account->live ? sign : 0;
    own->peak_bytes = gb_max(own->peak_bytes, own->live_bytes);
    *counter_for(block->device, account->kind) += sign * account->nbytes;
}

void gb_ledger_list(gb_allocation *block) {
    gb_account *account = &block->account;
    *account = (gb_account){
        .at_block.range = block->block,
        .at_kernel_address.range = {block->block.start + block->kernel_offset, block->block.size},
        .listed = true,
    };
    lock_ledger();
    gb_index_insert(&blocks, &account->at_block);
    if (block->kernel_offset != 0) {
        gb_index_insert(&kernel_addresses, &account->at_kernel_address);
    }
    unlock_ledger();
}

void gb_ledger_unlist(gb_allocation *block) {
    if (!block->account.listed) {
        return;
    }
    lock_ledger();
    count(block, -1);
    gb_index_remove(&blocks, &block->account.at_block);
    if (block->kernel_offset != 0) {
        gb_index_remove(&kernel_addresses, &block->account.at_kernel_address);
    }
    unlock_ledger();
}

bool gb_ledger_has_room(const gb_allocation_request *request) {
    lock_ledger();
    const bool room = fits(request);
    unlock_ledger();
    return room;
}

bool gb_ledger_open(gb_allocation *block, const gb_allocation_request *request, uintptr_t ptr) {
    gb_account *account = &block->account;
    lock_ledger();
    count(block, -1);
    const bool room = fits(request);
    if (room) {
        account->live = true;
        account->kind = request->kind;
        account->ptr = ptr;
        account->nbytes = request->nbytes;
        account->label = gb_label_retain(request->label);
        atomic_init(&block->references, 1);
    }
    count(block, 1);
    unlock_ledger();
    return room;
}

void gb_ledger_close(gb_allocation *block) {
    lock_ledger();
    count(block, -1);
    block->account.live = false;
    gb_label_drop(&block->account.label);
    count(block, 1);
    unlock_ledger();
}

gb_memory_stats gb_stats_of(const gb_device *device, gb_kind kind) {
    lock_ledger();
    const gb_memory_stats found = stats[device->index][kind];
    unlock_ledger();
    return found;
}

#define BLOCK_OF(entry, member) \
    ((const gb_allocation *)((const char *)(entry) - offsetof(gb_allocation, account.member)))

static gb_record record_of(const gb_allocation *block) {
    const gb_account *account = &block->account;
    return (gb_record){gb_label_retain(account->label),
                       account->kind,
                       block->device,
                       account->ptr,
                       account->nbytes,
                       block->references};
}

// Turns a kernel's address into the host's, if that is another.
static const gb_allocation *block_at(uintptr_t *address) {
    const gb_indexed *entry = gb_index_at(&blocks, *address);
    if (entry) {
        return BLOCK_OF(entry, at_block);
    }
    entry = gb_index_at(&kernel_addresses, *address);
    const gb_allocation *block = entry ? BLOCK_OF(entry, at_kernel_address) : NULL;
    *address -= block ? block->kernel_offset : 0;
    return block;
}

bool gb_ledger_find(uintptr_t address, gb_record *out) {
    lock_ledger();
    const gb_allocation *block = block_at(&address);
    const bool found = block && block->account.live &&
                       address - gb_first_address(block) < (uintptr_t)block->account.nbytes;
    if (found) {
        *out = record_of(block);
    }
    unlock_ledger();
    return found;
}

static gb_status read_blocks(unsigned kinds, const gb_device *device, gb_records *out) {
    const gb_range everywhere = {0, INT64_MAX};
    GB_FOR_EACH_MEETING (entry, &blocks, everywhere) {
        const gb_allocation *block = BLOCK_OF(entry, at_block);
        if (block->account.live && kinds >> block->account.kind & 1 &&
            (!device || block->device == device)) {
            GB_TRY(GB_RESERVE(out->items, out->capacity, out->count + 1));
            out->items[out->count++] = record_of(block);
        }
    }
    return GB_OK;
}

gb_status gb_ledger_read(unsigned kinds, const gb_device *device, gb_records *out) {
    lock_ledger();
    const gb_status status = read_blocks(kinds, device, out);
    unlock_ledger();
    return status;
}
