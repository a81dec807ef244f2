#include "core/aside.h"

#include "core/cache.h"
#include "core/imports.h"
#include "core/streams.h"
#include "core/threads.h"

// A batch is put behind one fence, and at most one is waiting while the next gathers.
static constexpr int64_t BATCH_BYTES = 128 * GB_MIB;
enum { BATCH_BLOCKS = 512 };

// The blocks up to a serial number, and the GPUs that may be using them.
typedef struct {
    int64_t serial;
    gb_gpu_set users;
} cut;

static TAILQ_HEAD(, gb_allocation) blocks = TAILQ_HEAD_INITIALIZER(blocks);
static cut all;
static int64_t closed_serial; // blocks after it count as gathered
static _Atomic int64_t gathered_bytes, gathered_blocks;
static _Atomic int64_t imports; // they keep the memory of another process, so wait for no batch

static pthread_mutex_t tending_lock = PTHREAD_MUTEX_INITIALIZER;
static gb_work_list fences;
static int64_t waiting_serial; // of the batch behind those fences

// The lock is never held across a driver call.
GB_LOCK_KEPT_ACROSS_FORK(blocks, (void)0)

void gb_set_aside(gb_allocation *block) {
    lock_blocks();
    block->aside_serial = ++all.serial;
    all.users |= gb_gpus_reaching(block);
    gathered_bytes += block->block.size;
    gathered_blocks++;
    imports += gb_is_import(block);
    TAILQ_INSERT_TAIL(&blocks, block, queue);
    unlock_blocks();
}

static void remove_block(gb_allocation *block) {
    TAILQ_REMOVE(&blocks, block, queue);
    block->aside_serial = 0;
    imports -= gb_is_import(block);
}

bool gb_take_back(gb_allocation *block) {
    lock_blocks();
    const bool aside = block->aside_serial > 0;
    if (block->aside_serial > closed_serial) {
        gathered_bytes -= block->block.size;
        gathered_blocks--;
    }
    if (aside) {
        remove_block(block);
        block->references = 1;
    }
    unlock_blocks();
    return aside;
}

bool gb_any_set_aside(void) {
    lock_blocks();
    const bool any = !TAILQ_EMPTY(&blocks);
    unlock_blocks();
    return any;
}

static bool batch_is_full(void) {
    return gathered_bytes >= BATCH_BYTES || gathered_blocks >= BATCH_BLOCKS;
}

bool gb_aside_is_due(void) {
    return batch_is_full() || imports > 0;
}

// Only blocks released before a wait or a fence began are safe after it, so the cut comes first.
static cut close_batch(void) {
    lock_blocks();
    const cut batch = all;
    closed_serial = batch.serial;
    gathered_bytes = gathered_blocks = 0;
    unlock_blocks();
    return batch;
}

static void reclaim_up_to(int64_t serial) {
    for (;;) {
        lock_blocks();
        gb_allocation *block = TAILQ_FIRST(&blocks);
        const bool safe = block && block->aside_serial <= serial;
        if (safe) {
            remove_block(block);
            gb_begin_transit();
        }
        all.users = block ? all.users : 0;
        unlock_blocks();
        if (!safe) {
            return;
        }
        block->exposed = false;
        gb_cache_put(block);
        gb_end_transit();
    }
}

// After a failure the blocks stay, and the next batch includes them.
static gb_status tend(void) {
    for (int64_t i = 0; i < fences.count; i++) {
        if (!gb_work_wait(fences.items[i], 0)) {
            return GB_OK;
        }
        GB_TRY(gb_work_outcome(fences.items[i]));
    }
    gb_work_list_clear(&fences);
    reclaim_up_to(waiting_serial);
    if (gb_aside_is_due()) {
        const cut batch = close_batch();
        GB_TRY(gb_fence_gpus(batch.users, &fences));
        waiting_serial = batch.serial;
    }
    return GB_OK;
}

// Not under the lock, since the wait can be interrupted.
static gb_status await_fences(void) {
    GB_SCOPED(gb_work_list_clear) gb_work_list awaited = {};
    gb_status status = GB_OK;
    pthread_mutex_lock(&tending_lock);
    for (int64_t i = 0; i < fences.count && status == GB_OK; i++) {
        status = gb_work_list_append(&awaited, fences.items[i]);
    }
    pthread_mutex_unlock(&tending_lock);
    for (int64_t i = 0; i < awaited.count && status == GB_OK; i++) {
        status = gb_work_await(awaited.items[i], GB_NEVER);
    }
    return status;
}

gb_status gb_aside_tend(bool may_wait) {
    if (may_wait && batch_is_full()) {
        GB_TRY(await_fences());
        pthread_mutex_lock(&tending_lock);
    } else if (pthread_mutex_trylock(&tending_lock) != 0) {
        return GB_OK;
    }
    const gb_status status = tend();
    if (status != GB_OK) {
        gb_work_list_clear(&fences);
        waiting_serial = 0;
    }
    pthread_mutex_unlock(&tending_lock);
    return status;
}

gb_status gb_aside_keep_up(void) {
    if (!gb_aside_is_due()) {
        return GB_OK;
    }
    GB_TRY(gb_aside_tend(false));
    return gb_free_surplus();
}

static gb_status reclaim_once(gb_gpu_set allowed) {
    lock_blocks();
    const gb_gpu_set others = all.users & ~allowed;
    unlock_blocks();
    if (others != 0 && (others & gb_gpus_active()) != 0) {
        return GB_OK;
    }
    const cut batch = close_batch();
    GB_TRY(gb_wait_for_gpus(batch.users));
    reclaim_up_to(batch.serial);
    return GB_OK;
}

gb_status gb_aside_reclaim(gb_gpu_set allowed) {
    // A texture holds its memory, and a wrap its pin, so freeing one block can set another aside.
    enum { MAX_ROUNDS = 3 };
    for (int round = 0; round == 0 || (round < MAX_ROUNDS && gb_any_set_aside()); round++) {
        GB_TRY(reclaim_once(allowed));
        gb_await_transits();
        GB_TRY(gb_free_all_surplus());
        gb_await_transits();
    }
    return GB_OK;
}
