#include "core/exports.h"

#include "core/cache.h"
#include "core/devices.h"
#include "core/order.h"
#include "core/threads.h"

// Asking about a block takes system calls, so an allocation gives up after this many refusals.
enum { TENDING_PATIENCE = 8 };

static TAILQ_HEAD(, gb_allocation) lingering = TAILQ_HEAD_INITIALIZER(lingering);
static _Atomic int64_t lingering_count;

// The lock is held only to change the queue.
GB_LOCK_KEPT_ACROSS_FORK(lingering, (void)0)

static gb_region_note note_on(const gb_allocation *block) {
    return (gb_region_note){
        .on_gpu = gb_is_gpu(block->device),
        .gpu = block->device->uuid,
        .exporters_address = block->block.start,
        .offset = (int64_t)(gb_first_address(block) - block->block.start),
        .nbytes = block->account.nbytes,
    };
}

// Most shareable GPU memory is never shared, so its region is made only now.
static gb_status give_region(gb_allocation *block) {
    gb_region_note note = note_on(block);
    gb_region *region = nullptr;
    GB_TRY(gb_gpu_export(block->device, block->block.start, &note.handle));
    GB_TRY(gb_region_create(0, &region));
    gb_region_keep_from_children(region); // which cannot use the GPU
    *gb_region_note_of(region) = note;
    gb_region *none = nullptr;
    if (!atomic_compare_exchange_strong(&block->region, &none, region)) {
        gb_region_destroy(region); // another thread was first
    }
    return GB_OK;
}

gb_status gb_export(gb_access access, gb_region_name *out_name, uintptr_t *out_start) {
    gb_allocation *allocation = access.allocation;
    const bool own = allocation->origin == GB_OWN;
    GB_TRY(gb_device_check(allocation->device));
    GB_TRY(gb_wait_to_access(access));
    if (own && gb_is_gpu(allocation->device)) {
        GB_TRY(allocation->region ? GB_OK : give_region(allocation));
        gb_expose(allocation);
    } else if (own) {
        *gb_region_note_of(allocation->region) = note_on(allocation);
    }
    *out_name = *gb_region_name_of(allocation->region);
    *out_start = own ? gb_first_address(allocation) : allocation->block.start;
    return GB_OK;
}

static void append(gb_allocation *block) {
    lock_lingering();
    TAILQ_INSERT_TAIL(&lingering, block, queue);
    lingering_count++;
    unlock_lingering();
}

bool gb_export_lingers(gb_allocation *block) {
    if (gb_region_has_ended(block->region)) {
        return false;
    }
    gb_region_let_go(&(gb_region *){block->region});
    if (gb_region_try_to_end(block->region)) {
        return false;
    }
    block->references = 1;
    append(block);
    return true;
}

// The block, if there is one, is then in transit.
static gb_allocation *take_first(void) {
    lock_lingering();
    gb_allocation *block = TAILQ_FIRST(&lingering);
    if (block) {
        TAILQ_REMOVE(&lingering, block, queue);
        lingering_count--;
        gb_begin_transit();
    }
    unlock_lingering();
    return block;
}

// A block that is still held goes to the back, so that each has its turn.
static void release_vacated(int64_t patience) {
    for (int64_t left = lingering_count; left > 0 && patience > 0; left--) {
        gb_allocation *block = take_first();
        if (!block) {
            return;
        }
        if (gb_region_try_to_end(block->region)) {
            gb_allocation_drop(&block);
        } else {
            append(block);
            patience--;
        }
        gb_end_transit();
    }
}

void gb_exports_tend(void) {
    release_vacated(TENDING_PATIENCE);
}

void gb_exports_reclaim(void) {
    release_vacated(INT64_MAX);
}

void gb_export_let_go(gb_region **region) {
    const bool ours = *region && gb_region_is_ours(*region);
    gb_region_let_go(region);
    if (ours) {
        gb_exports_tend();
    }
}
