// The table of blocks, and the address space behind them.
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "memory.h"

enum {
    POISON = 0xdb,
    // Leaves the rest of a huge block untouched, so that it costs nothing until it is used.
    MAX_POISONED_BYTES = 128 * GB_MIB,
    PAGE_BYTES = 4096,
};

static constexpr int64_t RESERVATION_BYTES = 256 * GB_GIB;

// One of the up to two address ranges of a block.
typedef struct {
    uint64_t start, end;
    block *memory;
} range;

static void *ranges;

// Listed ranges are disjoint, so treating overlap as equality orders them.
static int compare_ranges(const void *left, const void *right) {
    const range *a = left;
    const range *b = right;
    return (a->start >= b->end) - (a->end <= b->start);
}

static range *find_range(uint64_t start, size_t size) {
    const range key = {start, start + size, nullptr};
    range *const *node = (range *const *)tfind(&key, &ranges, compare_ranges);
    return node ? *node : nullptr;
}

block *find_block(uint64_t start, size_t size) {
    const range *found = find_range(start, size);
    return found ? found->memory : nullptr;
}

static void list_range(block *memory, uint64_t start) {
    range *listed = zeroed(sizeof *listed);
    *listed = (range){start, start + memory->size, memory};
    range *const *node = (range *const *)tsearch(listed, &ranges, compare_ranges);
    if (!node || *node != listed) {
        violation("%#lx is in use: was it unmapped while registered?", start);
    }
}

static void unlist_range(uint64_t start) {
    range *listed = find_range(start, 1);
    tdelete(listed, &ranges, compare_ranges);
    free(listed);
}

static bool has_two_addresses(const block *memory) {
    return !is_on_device(memory) && memory->device_address != (uintptr_t)memory->bytes;
}

static block *list_block(block description) {
    block *memory = zeroed(sizeof *memory);
    *memory = description;
    list_range(memory, memory->device_address);
    if (has_two_addresses(memory)) {
        list_range(memory, (uintptr_t)memory->bytes);
    }
    return memory;
}

static uint8_t *map_pages(size_t size, int protection) {
    void *pages =
        mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? nullptr : pages;
}

// Pages that the host cannot touch, followed by a gap. None is handed out twice, so a stale
// address never becomes valid again.
static uint64_t new_device_pages(size_t size) {
    static uint64_t next;
    static uint64_t end;
    const uint64_t needed = gb_round_up((int64_t)size, PAGE_BYTES) + (int64_t)2 * PAGE_BYTES;
    if (needed > end - next) {
        next = (uintptr_t)map_pages(needed + RESERVATION_BYTES, PROT_NONE);
        if (!next) {
            violation("out of address space");
        }
        end = next + needed + RESERVATION_BYTES;
    }
    next += needed;
    return next - needed;
}

block *create_block(block_kind kind, int device, size_t size) {
    uint8_t *pages = map_pages(BLOCK_OFFSET + size, PROT_READ | PROT_WRITE);
    if (!pages) {
        return nullptr;
    }
    madvise(pages, BLOCK_OFFSET + size, MADV_HUGEPAGE); // only for speed
    block memory = {.kind = kind, .device = device, .size = size, .bytes = pages + BLOCK_OFFSET};
    memory.device_address =
        (is_on_device(&memory) ? new_device_pages(size) : (uintptr_t)pages) + BLOCK_OFFSET;
    memset(memory.bytes, POISON, gb_min((int64_t)size, MAX_POISONED_BYTES));
    return list_block(memory);
}

block *register_block(int device, void *start, size_t size, unsigned flags) {
    const uint64_t host = (uintptr_t)start;
    const uint64_t alias =
        settings.alias_registered ? new_device_pages(size) + host % PAGE_BYTES : host;
    return list_block((block){.kind = REGISTERED,
                              .device = device,
                              .size = size,
                              .bytes = start,
                              .device_address = alias,
                              .flags = flags});
}

void destroy_block(block *memory) {
    if (memory->sharing) {
        end_sharing(memory);
    }
    unlist_range(memory->device_address);
    if (has_two_addresses(memory)) {
        unlist_range((uintptr_t)memory->bytes);
    }
    if (memory->kind != REGISTERED) {
        munmap(memory->bytes - BLOCK_OFFSET, BLOCK_OFFSET + memory->size);
    }
    free(memory);
}
