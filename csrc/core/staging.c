#include "core/staging.h"

#include "core/block.h"

#include <pthread.h>
#include <sys/mman.h>

enum { UNITS = 64, SLOT_ALIGNMENT = 4096 };
#define PINNED_BYTES (64 * GB_MIB)
#define DEVICE_BYTES (32 * GB_MIB)

struct gb_arena {
    _Atomic(gb_allocation *) memory;
    uint64_t leased; // a bit for each unit
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t lease_ended = PTHREAD_COND_INITIALIZER;
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;
static gb_arena pinned_arena;
static gb_arena device_arenas[GB_MAX_GPUS];

static gb_status allocate_pinned(const gb_device *device, gb_allocation **out) {
    // If nothing can be pinned, the driver stages each transfer again, which is only slower.
    if (gb_block_create(device, GB_HEAP_PINNED, PINNED_BYTES, out) != GB_OK) {
        GB_TRY(gb_block_create(gb_cpu(), GB_HEAP_HOST, PINNED_BYTES, out));
    }
    // A forked child has no use for it, and a fork would have to copy every locked page.
    madvise((void *)(*out)->block.start, PINNED_BYTES, MADV_DONTFORK);
    return GB_OK;
}

static gb_status allocate_on_device(const gb_device *device, gb_allocation **out) {
    return gb_block_create(device, GB_HEAP_DEVICE, DEVICE_BYTES, out);
}

static gb_status create_once(gb_arena *arena,
                             gb_status (*allocate)(const gb_device *, gb_allocation **),
                             const gb_device *device) {
    if (arena->memory) {
        return GB_OK;
    }
    pthread_mutex_lock(&creation_lock);
    gb_allocation *memory = arena->memory;
    const gb_status status = memory ? GB_OK : allocate(device, &memory);
    arena->memory = memory;
    pthread_mutex_unlock(&creation_lock);
    return status;
}

gb_status gb_staging_prepare(const gb_device *device, bool pinned, bool on_device) {
    gb_arena *arena = &device_arenas[device->index];
    GB_TRY(pinned ? create_once(&pinned_arena, allocate_pinned, device) : GB_OK);
    gb_status status = on_device ? create_once(arena, allocate_on_device, device) : GB_OK;
    if (status == GB_OUT_OF_MEMORY) {
        GB_TRY(gb_make_room());
        status = create_once(arena, allocate_on_device, device);
    }
    return status == GB_OUT_OF_MEMORY
               ? GB_FAIL(status, "%s has no room for the %d MiB of staging that this copy needs",
                         device->id, (int)(DEVICE_BYTES / GB_MIB))
               : status;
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

static gb_lease lease(gb_arena *arena, int64_t wanted_bytes, int64_t slots) {
    if (wanted_bytes == 0) {
        return (gb_lease){.slots = slots};
    }
    const gb_range memory = arena->memory->block;
    const int64_t slot_bytes = gb_round_up(wanted_bytes, SLOT_ALIGNMENT);
    const int64_t unit_bytes = memory.size / UNITS;
    const int64_t least = gb_ceil_div(slot_bytes, unit_bytes);
    const int64_t most = gb_ceil_div(slot_bytes * slots, unit_bytes);
    uint64_t units = 0;
    pthread_mutex_lock(&lock);
    for (;;) {
        const int64_t half_of_free = __builtin_popcountll(~arena->leased) / 2;
        units = free_run(arena->leased, gb_clamp(half_of_free, least, most));
        if (__builtin_popcountll(units) >= least) {
            break;
        }
        pthread_cond_wait(&lease_ended, &lock);
    }
    arena->leased |= units;
    pthread_mutex_unlock(&lock);
    return (gb_lease){
        .arena = arena,
        .units = units,
        .start = memory.start + __builtin_ctzll(units) * unit_bytes,
        .slot_bytes = slot_bytes,
        .slots = gb_min(slots, __builtin_popcountll(units) * unit_bytes / slot_bytes),
    };
}

gb_lease gb_lease_pinned(int64_t slot_bytes, int64_t slots) {
    return lease(&pinned_arena, slot_bytes, slots);
}

gb_lease gb_lease_device(const gb_device *device, int64_t slot_bytes, int64_t slots) {
    return lease(&device_arenas[device->index], slot_bytes, slots);
}

void gb_lease_end(gb_lease *lease) {
    if (lease->arena) {
        pthread_mutex_lock(&lock);
        lease->arena->leased &= ~lease->units;
        pthread_mutex_unlock(&lock);
        pthread_cond_broadcast(&lease_ended);
    }
}
