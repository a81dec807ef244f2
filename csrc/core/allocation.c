// A released block goes to one of three places. Normally it is cached, by size class. If it was
// exposed, it is set aside until a wait for its device shows that nothing uses it any more. What
// the cache has no room for is surplus, to be freed by the next call that is allowed to.
#include "core/allocation.h"

#include "core/block.h"

#include <pthread.h>
#include <stdio.h>

// Classes are 1/16 of a power of two apart, so a large block wastes at most that much.
enum { CLASS_BITS = 4, SIZE_CLASSES = 320, MAX_BLOCKS_ASIDE = 1024 };
#define PINNED_CACHE_BYTES GB_GIB // pinning is by far the slowest way to get memory
#define CACHE_BYTES (256 * GB_MIB)
#define MAX_BYTES_ASIDE (256 * GB_MIB)

const char *const gb_kind_names[GB_KIND_COUNT] = {"device", "pinned", "mapped", "managed", "host"};

TAILQ_HEAD(block_queue, gb_allocation);

typedef struct {
    int64_t bytes;
    struct block_queue oldest_first; // initialised whenever `bytes` leaves 0
    LIST_HEAD(, gb_allocation) classes[SIZE_CLASSES];
} cache;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // never held across a driver call
static cache caches[GB_MAX_DEVICES][GB_HEAP_COUNT];
static struct block_queue quick_surplus = TAILQ_HEAD_INITIALIZER(quick_surplus);
static struct block_queue slow_surplus = TAILQ_HEAD_INITIALIZER(slow_surplus);
static struct block_queue aside = TAILQ_HEAD_INITIALIZER(aside);
static int64_t bytes_aside, blocks_aside;

static void lock_caches(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_caches(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void keep_caches_whole_across_fork(void) {
    pthread_atfork(lock_caches, unlock_caches, unlock_caches);
}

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

static int64_t cache_limit(gb_heap heap) {
    return heap == GB_HEAP_PINNED ? PINNED_CACHE_BYTES : CACHE_BYTES;
}

// How far apart the classes around `size` are, as a power of two.
static int class_shift(int64_t size) {
    const int64_t smallest = (int64_t)GB_BLOCK_ALIGNMENT << CLASS_BITS;
    return 63 - __builtin_clzll(gb_max(size - 1, smallest)) - CLASS_BITS;
}

static int class_of(int64_t size) {
    const int shift = class_shift(size);
    return ((shift - __builtin_ctz(GB_BLOCK_ALIGNMENT)) << CLASS_BITS) + (int)((size - 1) >> shift);
}

static int64_t block_size(gb_heap heap, int64_t size) {
    return gb_round_up(size, size > cache_limit(heap) ? GB_BLOCK_ALIGNMENT
                                                      : (int64_t)1 << class_shift(size));
}

static void take_from_cache(cache *from, gb_allocation *block) {
    LIST_REMOVE(block, same_size);
    TAILQ_REMOVE(&from->oldest_first, block, queue);
    from->bytes -= block->block.size;
}

static void add_to_surplus(gb_allocation *block) {
    struct block_queue *surplus =
        gb_block_is_slow_to_destroy(block) ? &slow_surplus : &quick_surplus;
    TAILQ_INSERT_TAIL(surplus, block, queue);
}

static void shrink_cache(cache *from, int64_t limit) {
    while (from->bytes > limit) {
        gb_allocation *oldest = TAILQ_FIRST(&from->oldest_first);
        take_from_cache(from, oldest);
        add_to_surplus(oldest);
    }
}

static void shelve(gb_allocation *block) {
    const int64_t room_for_others = cache_limit(block->heap) - block->block.size;
    if (block->exposed) {
        TAILQ_INSERT_TAIL(&aside, block, queue);
        bytes_aside += block->block.size;
        blocks_aside++;
    } else if (block->advised || room_for_others < 0) {
        add_to_surplus(block);
    } else {
        cache *to = &caches[block->device->index][block->heap];
        shrink_cache(to, room_for_others);
        if (to->bytes == 0) {
            TAILQ_INIT(&to->oldest_first);
        }
        LIST_INSERT_HEAD(&to->classes[class_of(block->block.size)], block, same_size);
        TAILQ_INSERT_TAIL(&to->oldest_first, block, queue);
        to->bytes += block->block.size;
    }
}

bool gb_allocation_release(gb_allocation *allocation) {
    if (--allocation->references > 0) {
        return false;
    }
    lock_caches();
    shelve(allocation);
    const bool surplus = !TAILQ_EMPTY(&quick_surplus);
    unlock_caches();
    return surplus;
}

static gb_status free_all(struct block_queue *surplus) {
    for (;;) {
        lock_caches();
        gb_allocation *block = TAILQ_FIRST(surplus);
        if (block) {
            TAILQ_REMOVE(surplus, block, queue);
        }
        unlock_caches();
        if (!block) {
            return GB_OK;
        }
        GB_TRY(gb_block_destroy(block));
    }
}

gb_status gb_free_surplus(void) {
    return free_all(&quick_surplus);
}

static bool too_much_aside(void) {
    return bytes_aside > MAX_BYTES_ASIDE || blocks_aside > MAX_BLOCKS_ASIDE;
}

// Only blocks released before a wait began are safe after it, so they leave the queue first.
static gb_status reclaim_aside(bool however_little) {
    struct block_queue waiting = TAILQ_HEAD_INITIALIZER(waiting);
    lock_caches();
    if (however_little || too_much_aside()) {
        TAILQ_CONCAT(&waiting, &aside, queue);
        bytes_aside = blocks_aside = 0;
    }
    unlock_caches();

    gb_status status = GB_OK;
    bool idle[GB_MAX_DEVICES] = {false};
    for (gb_allocation *block; (block = TAILQ_FIRST(&waiting));) {
        const gb_device *device = block->device;
        if (status == GB_OK && !idle[device->index]) {
            status = device->backend->wait(device);
            idle[device->index] = status == GB_OK;
        }
        TAILQ_REMOVE(&waiting, block, queue);
        block->exposed = !idle[device->index];
        lock_caches();
        shelve(block);
        unlock_caches();
    }
    return status;
}

static gb_status free_all_surplus(void) {
    GB_TRY(free_all(&quick_surplus));
    return free_all(&slow_surplus);
}

gb_status gb_trim(void) {
    int gpus = 0;
    if (gb_gpu_in_use()) {
        GB_TRY(gb_gpu_count(&gpus));
        GB_TRY(reclaim_aside(true));
    }
    lock_caches();
    for (int device = 0; device < GB_MAX_DEVICES; device++) {
        for (int heap = 0; heap < GB_HEAP_COUNT; heap++) {
            shrink_cache(&caches[device][heap], 0);
        }
    }
    unlock_caches();
    GB_TRY(free_all_surplus());
    for (int ordinal = 0; ordinal < gpus; ordinal++) {
        GB_TRY(gb_gpu(ordinal)->backend->trim(gb_gpu(ordinal)));
    }
    return GB_OK;
}

static gb_allocation *take_cached(const gb_allocation_request *request, bool unless_untidy) {
    const gb_heap heap = heap_for(request);
    if (request->size > cache_limit(heap)) {
        return NULL;
    }
    cache *from = &caches[request->device->index][heap];
    lock_caches();
    const bool skip = unless_untidy && (too_much_aside() || !TAILQ_EMPTY(&slow_surplus));
    gb_allocation *block = skip ? NULL : LIST_FIRST(&from->classes[class_of(request->size)]);
    if (block) {
        take_from_cache(from, block);
        block->references = 1;
    }
    unlock_caches();
    return block;
}

gb_allocation *gb_allocation_reuse(const gb_allocation_request *request) {
    return take_cached(request, true);
}

typedef struct {
    char text[24];
} size_text;

static size_text size_to_text(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    const int unit = (int)gb_max((63 - __builtin_clzll(bytes | 1)) / 10, 1);
    size_text out;
    (void)snprintf(out.text, sizeof out.text, "%.2f %s",
                   (double)bytes / (double)((int64_t)1 << 10 * unit), units[unit - 1]);
    return out;
}

static gb_status refuse(const gb_allocation_request *request, const gb_device *holder) {
    int64_t free_bytes = 0;
    GB_TRY(holder->backend->free_bytes(holder, &free_bytes));
    return GB_FAIL(GB_OUT_OF_MEMORY, "cannot allocate %s of %s memory on %s: %s has %s free of %s",
                   size_to_text(request->size).text, gb_kind_names[request->kind],
                   request->device->id, gb_is_gpu(holder) ? "it" : "the host",
                   size_to_text(free_bytes).text, size_to_text(holder->memory_bytes).text);
}

gb_status gb_allocation_create(const gb_allocation_request *request, gb_allocation **out) {
    const gb_device *device = request->device;
    const gb_heap heap = heap_for(request);
    // Pinned and managed requests would be granted, and then end the process when touched.
    const gb_device *holder = heap == GB_HEAP_PINNED ? gb_cpu() : device;
    if (request->size >
        holder->memory_bytes + (heap == GB_HEAP_MANAGED ? gb_cpu()->memory_bytes : 0)) {
        return refuse(request, holder);
    }
    if (gb_gpu_in_use()) {
        GB_TRY(reclaim_aside(false));
        GB_TRY(free_all_surplus());
    }
    if ((*out = take_cached(request, false))) {
        return GB_OK;
    }
    const int64_t size = block_size(heap, request->size);
    gb_status status = gb_block_create(device, heap, size, out);
    if (status == GB_OUT_OF_MEMORY) {
        GB_TRY(gb_trim());
        status = gb_block_create(device, heap, size, out);
    }
    if (status == GB_OK) {
        (*out)->references = 1;
    }
    return status == GB_OUT_OF_MEMORY ? refuse(request, holder) : status;
}
