#include "core/pins.h"

#include "common/unraisable.h"
#include "core/aside.h"
#include "core/block.h"
#include "core/cache.h"
#include "core/order.h"
#include "core/range_index.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    gb_allocation allocation;
    gb_indexed entry;
    gb_allocation *memory;
} pin;

// A forked child has no pins, and takes neither lock.
static pthread_mutex_t pinning_lock = PTHREAD_MUTEX_INITIALIZER; // so that racing callers share
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // for the next two; never held for long
static gb_range_index pins;                              // no two of them meet
static const pin *arriving;           // not yet in the index, though the driver may know it
static atomic_long count, departures; // `arriving` counts too

bool gb_any_pins(void) {
    return count > 0 && gb_cuda_is_running();
}

long gb_pin_departures(void) {
    return departures;
}

static pin *first_meeting(gb_range range) {
    char *entry = (char *)gb_index_next(&pins, range, nullptr);
    return entry ? (pin *)(entry - offsetof(pin, entry)) : nullptr;
}

static bool retain_unless_released(gb_allocation *allocation) {
    long references = allocation->references;
    while (references > 0 &&
           !atomic_compare_exchange_weak(&allocation->references, &references, references + 1)) {
    }
    return references > 0;
}

static gb_allocation *find_covering(gb_range range, bool revives) {
    if (!gb_any_pins()) {
        return nullptr;
    }
    pthread_mutex_lock(&lock);
    pin *found = first_meeting(range);
    const bool held = found && gb_range_covers(found->entry.range, range) &&
                      (retain_unless_released(&found->allocation) ||
                       (revives && gb_take_back(&found->allocation)));
    pthread_mutex_unlock(&lock);
    return held ? &found->allocation : nullptr;
}

gb_allocation *gb_pin_covering(gb_range range) {
    return find_covering(range, false);
}

const gb_device *gb_pin_meeting(gb_range range) {
    if (!gb_any_pins()) {
        return nullptr;
    }
    pthread_mutex_lock(&lock);
    const pin *found =
        arriving && gb_ranges_meet(arriving->entry.range, range) ? arriving : first_meeting(range);
    const gb_device *device = found ? found->allocation.device : nullptr;
    pthread_mutex_unlock(&lock);
    return device;
}

static void announce(const pin *fresh) {
    pthread_mutex_lock(&lock);
    arriving = fresh;
    count++;
    pthread_mutex_unlock(&lock);
}

static void admit(pin *fresh) {
    pthread_mutex_lock(&lock);
    arriving = nullptr;
    gb_index_insert(&pins, &fresh->entry);
    pthread_mutex_unlock(&lock);
}

static void dismiss(pin *self) {
    pthread_mutex_lock(&lock);
    if (self == arriving) {
        arriving = nullptr;
    } else {
        gb_index_remove(&pins, &self->entry);
    }
    departures++; // first, since whoever finds the count at 0 takes no lock
    count--;
    pthread_mutex_unlock(&lock);
}

static gb_status lock_pages(gb_allocation *fresh, bool read_only) {
    // A read-only array may be a view of writable memory, which a read-only lock would close to
    // GPUs.
    gb_status status = gb_gpu_lock_pages(fresh->device, fresh->block, false);
    if (read_only && status != GB_OK && status != GB_BAD_VALUE) {
        status = gb_gpu_lock_pages(fresh->device, fresh->block, true);
    }
    if (status == GB_OK && (status = gb_block_find_kernel_offset(fresh)) != GB_OK) {
        GB_DO_OR_REPORT(gb_gpu_unlock_pages(fresh->device, fresh->block));
    }
    return status;
}

static gb_status share_or_create(gb_allocation *memory, gb_range range, bool read_only,
                                 const gb_device *device, gb_allocation **out) {
    if ((*out = gb_pin_covering(range))) {
        return GB_OK;
    }
    pin *fresh = malloc(sizeof *fresh);
    if (!fresh) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    *fresh = (pin){
        .allocation = {.origin = GB_PIN,
                       .device = device,
                       .heap = GB_HEAP_PINNED,
                       .block = range,
                       .references = 1,
                       .exposed = true},
        .entry.range = range,
    };
    announce(fresh);
    const gb_status status = lock_pages(&fresh->allocation, read_only);
    if (status != GB_OK) {
        dismiss(fresh);
        free(fresh);
        return status;
    }
    fresh->memory = gb_allocation_retain(memory);
    admit(fresh);
    *out = &fresh->allocation;
    return GB_OK;
}

static gb_status try_to_pin(gb_allocation *memory, gb_range range, bool read_only,
                            const gb_device *device, gb_allocation **out) {
    pthread_mutex_lock(&pinning_lock);
    const gb_status status = share_or_create(memory, range, read_only, device, out);
    pthread_mutex_unlock(&pinning_lock);
    return status;
}

gb_status gb_pin(gb_allocation *memory, gb_range range, bool read_only, const gb_device *device,
                 gb_allocation **out) {
    if (memory->heap == GB_HEAP_PINNED || !gb_is_gpu(device) || range.size == 0) {
        *out = gb_allocation_retain(memory);
        return GB_OK;
    }
    if ((*out = find_covering(range, true))) {
        return GB_OK;
    }
    // Pinning is allocating, as far as the bound on released memory goes.
    GB_TRY(gb_aside_tend(true));
    GB_TRY(gb_free_all_surplus());
    const gb_status status = try_to_pin(memory, range, read_only, device, out);
    if (status == GB_OK || !gb_any_pins()) {
        return status;
    }
    // A pin that was released, but not yet undone, may be in the way.
    GB_TRY(gb_synchronize(nullptr));
    return try_to_pin(memory, range, read_only, device, out);
}

gb_status gb_pin_undo(gb_allocation *allocation) {
    if (!gb_cuda_is_running()) {
        return GB_OK;
    }
    pin *self = (pin *)allocation;
    pthread_mutex_lock(&pinning_lock);
    const gb_status status = gb_gpu_unlock_pages(allocation->device, allocation->block);
    dismiss(self);
    pthread_mutex_unlock(&pinning_lock);
    // As in gb_block_destroy, pages that are still locked must stay.
    if (status == GB_OK) {
        gb_allocation_drop(&self->memory);
    }
    free(self);
    return status;
}
