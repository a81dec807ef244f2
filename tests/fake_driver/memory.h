// The memory that the driver knows, and how queued work reaches it.
#pragma once

#include "driver.h"

typedef enum { PLAIN, POOLED, MANAGED, PAGE_LOCKED, REGISTERED } block_kind;

// Blocks start this far into a page: CUDA promises no more alignment than that.
enum { BLOCK_OFFSET = 256 };

typedef struct sharing sharing;

typedef struct {
    block_kind kind;
    int device;
    size_t size;
    uint8_t *bytes;          // its contents, which is also its host address if it has one
    uint64_t device_address; // inaccessible to the host, unless it equals `bytes`
    unsigned flags;          // as given to cuMemHostRegister
    CUmemoryPool pool;
    sharing *sharing;                    // nullptr unless it is exported or imported
    bool awaits_allocation, awaits_free; // by work that is queued on a stream
} block;

// blocks.c

// Makes and lists a poisoned block of any kind but REGISTERED; nullptr if there is no room.
block *create_block(block_kind kind, int device, size_t size);
block *register_block(int device, void *start, size_t size, unsigned flags);
void destroy_block(block *memory);
// Some block that has a host or device address in the range, or nullptr.
block *find_block(uint64_t start, size_t size);

GB_INLINE bool is_on_device(const block *memory) {
    return memory->kind == PLAIN || memory->kind == POOLED;
}

GB_INLINE bool is_page_locked(const block *memory) {
    return memory->kind == PAGE_LOCKED || memory->kind == REGISTERED;
}

GB_INLINE bool spans(uint64_t start, size_t size, uint64_t address, size_t length) {
    return address - start < size && length <= size - (address - start);
}

GB_INLINE bool holds_device_range(const block *memory, uint64_t address, size_t length) {
    return memory && spans(memory->device_address, memory->size, address, length);
}

GB_INLINE bool holds_host_range(const block *memory, uint64_t address, size_t length) {
    return memory && !is_on_device(memory) &&
           spans((uintptr_t)memory->bytes, memory->size, address, length);
}

// pool.c

bool is_pool_accessible(CUmemoryPool pool, int device);
void free_pooled(block *memory);
void trim_pools_to_threshold(void);

// ipc.c

bool is_imported(const block *memory);
void check_exporter_lives(const char *user, const block *imported);
void end_sharing(block *memory);

// access.c

// One operand of running work. It remembers the block that it last touched.
typedef struct {
    const char *user; // for messages
    CUcontext context;
    bool writes;
    const block *memory;
    direction route;
} operand;

// The way that bytes travel when work on `context` touches a block; nullptr is pageable memory.
direction route_to(const block *memory, CUcontext context, bool writes);
// The block that holds a range of host or device addresses, which has to be usable by now.
const block *live_block(const char *user, uint64_t address, size_t size);
void check_access(const char *user, const block *memory, bool writes);
void attach_operand(operand *side, uint64_t address, size_t size);
[[noreturn]] void misaligned(const operand *side, uint64_t address, size_t alignment);

// The bytes behind a kernel's access, once it is checked and counted.
GB_INLINE uint8_t *touch(operand *side, uint64_t address, size_t size, size_t alignment) {
    if (address & (alignment - 1)) {
        misaligned(side, address, alignment);
    }
    if (!holds_device_range(side->memory, address, size)) {
        attach_operand(side, address, size);
    }
    moved_bytes[side->route] += (int64_t)size;
    return side->memory->bytes + (address - side->memory->device_address);
}
