#include "core/cache.h"

#include "core/block.h"
#include "core/ledger.h"
#include "core/threads.h"

// Classes are 1/16 of a power of two apart, so a large block wastes at most that much.
enum { CLASS_BITS = 4, SIZE_CLASSES = 320 };
static constexpr int64_t PINNED_CACHE_BYTES =
    GB_GIB; // pinning is by far the slowest way to get memory
static constexpr int64_t CACHE_BYTES = 256 * GB_MIB;

TAILQ_HEAD(block_queue, gb_allocation);

typedef struct {
    int64_t bytes;
    struct block_queue oldest_first; // initialised whenever `bytes` leaves 0
    LIST_HEAD(, gb_allocation) classes[SIZE_CLASSES];
} cache;

// The ledger's lock guards these three.
static cache caches[GB_MAX_DEVICES][GB_HEAP_COUNT];
static struct block_queue quick_surplus = TAILQ_HEAD_INITIALIZER(quick_surplus);
static struct block_queue slow_surplus = TAILQ_HEAD_INITIALIZER(slow_surplus);
static atomic_bool any_slow_surplus;
static atomic_long in_transit;

static void forget_transits(void) {
    in_transit = 0;
}
GB_RESET_IN_EACH_PROCESS(forget_transits)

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

int64_t gb_cache_block_size(gb_heap heap, int64_t size) {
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
    any_slow_surplus = !TAILQ_EMPTY(&slow_surplus);
}

static void shrink_cache(cache *from, int64_t limit) {
    while (from->bytes > limit) {
        gb_allocation *oldest = TAILQ_FIRST(&from->oldest_first);
        take_from_cache(from, oldest);
        add_to_surplus(oldest);
    }
}

gb_allocation *gb_cache_take(const gb_allocation_request *request, gb_heap heap, int64_t size) {
    if (size > cache_limit(heap)) {
        return nullptr;
    }
    cache *from = &caches[request->device->index][heap];
    gb_ledger_lock();
    gb_allocation *block = LIST_FIRST(&from->classes[class_of(size)]);
    const bool taken = block && gb_ledger_open(block, request);
    if (taken) {
        take_from_cache(from, block);
    }
    gb_ledger_unlock();
    return taken ? block : nullptr;
}

bool gb_cache_put(gb_allocation *block) {
    const int64_t room_for_others = cache_limit(block->heap) - block->block.size;
    // The kernels of an importer that was killed may outlast its hold on the region.
    const bool reusable = block->origin == GB_OWN && !block->advised && !block->region;
    gb_ledger_lock();
    gb_ledger_close(block);
    if (!reusable || room_for_others < 0) {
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

    const bool surplus = !TAILQ_EMPTY(&quick_surplus);
    gb_ledger_unlock();
    return surplus;
}

void gb_cache_give_up(unsigned heaps) {
    gb_ledger_lock();
    for (int device = 0; device < GB_MAX_DEVICES; device++) {
        for (int heap = 0; heap < GB_HEAP_COUNT; heap++) {
            if (heaps >> heap & 1) {
                shrink_cache(&caches[device][heap], 0);
            }
        }
    }
    gb_ledger_unlock();
}

bool gb_has_slow_surplus(void) {
    return any_slow_surplus;
}

void gb_begin_transit(void) {
    in_transit++;
}

void gb_end_transit(void) {
    in_transit--;
}

void gb_await_transits(void) {
    enum { PATIENCE_NS = GB_SECOND_NS / 10 }; // other threads may never stop releasing
    for (int64_t since = 0; in_transit > 0 && (!since || gb_now_ns() - since < PATIENCE_NS);) {
        gb_back_off(&since);
    }
}

static gb_status free_all(struct block_queue *surplus) {
    for (;;) {
        gb_ledger_lock();
        gb_allocation *block = TAILQ_FIRST(surplus);
        if (block) {
            TAILQ_REMOVE(surplus, block, queue);
            gb_begin_transit();
        }
        any_slow_surplus = !TAILQ_EMPTY(&slow_surplus);
        gb_ledger_unlock();
        if (!block) {
            return GB_OK;
        }
        const gb_status status = gb_block_destroy(block);
        gb_end_transit();
        GB_TRY(status);
    }
}

gb_status gb_free_surplus(void) {
    return free_all(&quick_surplus);
}

gb_status gb_free_all_surplus(void) {
    GB_TRY(free_all(&quick_surplus));
    return free_all(&slow_surplus);
}
