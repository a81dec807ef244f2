#include "core/staging.h"

#include "common/unraisable.h"
#include "core/block.h"
#include "core/threads.h"

#include <sys/mman.h>

enum { UNITS = 64, SLOT_ALIGNMENT = 4096 };
enum { PINNED = GB_MAX_GPUS, ARENAS }; // the others go by GPU

struct gb_arena {
    _Atomic(gb_allocation *) memory;
    const gb_device *gpu; // that it was made for, even if its memory could not be pinned
    uint64_t leased;      // a bit for each unit
    uint64_t warm;        // the units that cold leases have passed on this round
    bool draining;
};

static gb_monitor monitor; // guards the leases; signals the end of each
static atomic_int waiters;
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;
static gb_arena arenas[ARENAS];
static _Atomic int64_t staging_bytes = GB_DEFAULT_STAGING;

static void forget_waiters(void) {
    gb_monitor_reset(&monitor);
}
GB_RESET_IN_EACH_PROCESS(forget_waiters)

// Called with the lock held.
static void await_change(int64_t deadline) {
    waiters++;
    gb_monitor_wait(&monitor, deadline);
    waiters--;
}

bool gb_staging_is_awaited(void) {
    return waiters > 0;
}

static gb_status allocate_pinned(const gb_device *device, int64_t size, gb_allocation **out) {
    // If nothing can be pinned, the driver stages each transfer again, which is only slower.
    if (gb_block_create(device, GB_HEAP_PINNED, size, out) != GB_OK) {
        GB_TRY(gb_block_create(gb_cpu(), GB_HEAP_HOST, size, out));
    }
    // A forked child has no use for it, and a fork would have to copy every locked page.
    madvise((void *)(*out)->block.start, size, MADV_DONTFORK);
    return GB_OK;
}

static gb_status allocate_arena(int arena, const gb_device *device, int64_t setting,
                                gb_allocation **out) {
    const int64_t size =
        (arena == PINNED ? setting : setting / 2) & -(int64_t)(UNITS * SLOT_ALIGNMENT);
    const gb_status status = arena == PINNED ? allocate_pinned(device, size, out)
                                             : gb_block_create(device, GB_HEAP_DEVICE, size, out);
    return status == GB_OUT_OF_MEMORY
               ? GB_FAIL(status, "%s has no room for the %d MiB of staging that copies need",
                         arena == PINNED ? "the host" : device->id, (int)(size / GB_MIB))
               : status;
}

static gb_status create_once(int arena, const gb_device *device) {
    if (arenas[arena].memory) {
        return GB_OK;
    }
    pthread_mutex_lock(&creation_lock);
    gb_allocation *memory = arenas[arena].memory;
    const gb_status status = memory ? GB_OK : allocate_arena(arena, device, staging_bytes, &memory);
    arenas[arena].gpu = device;
    arenas[arena].memory = memory;
    pthread_mutex_unlock(&creation_lock);
    return status;
}

gb_status gb_staging_prepare(const gb_device *device, bool pinned, bool on_device) {
    GB_TRY(pinned ? create_once(PINNED, device) : GB_OK);
    const gb_status status = on_device ? create_once(device->index, device) : GB_OK;
    if (status != GB_OUT_OF_MEMORY) {
        return status;
    }
    GB_TRY(gb_make_room());
    return create_once(device->index, device);
}

// Returns the memory that the arena had.
static gb_allocation *replace_memory(gb_arena *arena, gb_allocation *memory) {
    pthread_mutex_lock(&monitor.lock);
    for (arena->draining = true; arena->leased != 0;) {
        await_change(GB_NEVER);
    }
    gb_allocation *previous = atomic_exchange(&arena->memory, memory);
    arena->draining = false;
    pthread_mutex_unlock(&monitor.lock);
    pthread_cond_broadcast(&monitor.changed);
    return previous;
}

// An arena that exists is replaced rather than emptied, since a copy may have just prepared it.
static gb_status resize_arenas(int64_t setting, gb_allocation *out_unused[ARENAS]) {
    for (int arena = 0; arena < ARENAS; arena++) {
        const gb_arena *old = &arenas[arena];
        GB_TRY(old->memory ? allocate_arena(arena, old->gpu, setting, &out_unused[arena]) : GB_OK);
    }
    for (int arena = 0; arena < ARENAS; arena++) {
        out_unused[arena] = replace_memory(&arenas[arena], out_unused[arena]);
    }
    staging_bytes = setting;
    return GB_OK;
}

int64_t gb_staging_bytes(void) {
    return staging_bytes;
}

static gb_status try_to_resize(int64_t bytes) {
    gb_allocation *unused[ARENAS] = {nullptr};
    pthread_mutex_lock(&creation_lock);
    const gb_status status = resize_arenas(bytes, unused);
    pthread_mutex_unlock(&creation_lock);
    for (int arena = 0; arena < ARENAS; arena++) {
        if (unused[arena]) {
            GB_DO_OR_REPORT(gb_block_destroy(unused[arena]));
        }
    }
    return status;
}

gb_status gb_set_staging_bytes(int64_t bytes) {
    // A forked child has no staging of its own, and may have inherited a lock that is held.
    if (bytes == staging_bytes || !gb_cuda_is_running()) {
        staging_bytes = bytes;
        return GB_OK;
    }
    const gb_status status = try_to_resize(bytes);
    if (status != GB_OUT_OF_MEMORY) {
        return status;
    }
    GB_TRY(gb_make_room());
    return try_to_resize(bytes);
}

// The longest run of free units, cut to `wanted`.
static uint64_t free_run(uint64_t leased, int64_t wanted) {
    uint64_t starts = ~leased;
    uint64_t run = 1;
    for (int64_t length = 1; length < wanted && (starts & starts >> 1); length++) {
        starts &= starts >> 1;
        run = run << 1 | 1;
    }
    return starts ? run << __builtin_ctzll(starts) : 0;
}

// A run as long as free_run's, but further round the arena if there is room.
static uint64_t cold_run(gb_arena *arena, int64_t wanted) {
    uint64_t units = free_run(arena->leased | arena->warm, wanted);
    if (__builtin_popcountll(units) < wanted) {
        units = free_run(arena->leased, wanted);
    }
    arena->warm = units | (units - 1);
    return units;
}

static gb_lease lease(gb_arena *arena, int64_t wanted_bytes, int64_t slots, bool cold,
                      int64_t deadline) {
    if (wanted_bytes == 0) {
        return (gb_lease){.slots = slots};
    }
    const int64_t slot_bytes = gb_round_up(wanted_bytes, SLOT_ALIGNMENT);
    const gb_allocation *memory = nullptr; // the lease keeps it from being replaced
    int64_t unit_bytes = 0;
    uint64_t units = 0;
    pthread_mutex_lock(&monitor.lock);
    for (;;) {
        memory = arena->memory;
        unit_bytes = memory->block.size / UNITS;
        const int64_t least = gb_ceil_div(slot_bytes, unit_bytes);
        const int64_t most = gb_ceil_div(slot_bytes * slots, unit_bytes);
        const int64_t half_of_free = __builtin_popcountll(~arena->leased) / 2;
        const int64_t wanted = gb_clamp(half_of_free, least, most);
        units = cold ? cold_run(arena, wanted) : free_run(arena->leased, wanted);
        if (!arena->draining && __builtin_popcountll(units) >= least) {
            break;
        }
        if (gb_now_ns() >= deadline) {
            pthread_mutex_unlock(&monitor.lock);
            return (gb_lease){};
        }
        await_change(deadline);
    }
    arena->leased |= units;
    pthread_mutex_unlock(&monitor.lock);
    return (gb_lease){
        .arena = arena,
        .units = units,
        .start = memory->block.start + __builtin_ctzll(units) * unit_bytes,
        .slot_bytes = slot_bytes,
        .slots = gb_min(slots, __builtin_popcountll(units) * unit_bytes / slot_bytes),
        .mapped_on =
            memory->heap == GB_HEAP_PINNED && memory->device->maps_host ? memory->device : nullptr,
        .kernel_offset = memory->kernel_offset,
    };
}

gb_lease gb_lease_pinned(int64_t slot_bytes, int64_t slots, bool cold, int64_t deadline) {
    return lease(&arenas[PINNED], slot_bytes, slots, cold, deadline);
}

gb_lease gb_lease_device(const gb_device *device, int64_t slot_bytes, int64_t slots,
                         int64_t deadline) {
    return lease(&arenas[device->index], slot_bytes, slots, false, deadline);
}

void gb_lease_end(gb_lease *lease) {
    if (lease->arena) {
        pthread_mutex_lock(&monitor.lock);
        lease->arena->leased &= ~lease->units;
        pthread_mutex_unlock(&monitor.lock);
        pthread_cond_broadcast(&monitor.changed);
    }
}
