// Plain C models of the kernels. Each runs one block of a launch.
#pragma once

#include "backend/kernel_args.h"
#include "memory.h"

typedef struct {
    const char *name;
    uint32_t blocks, shared_bytes;
    operand dst, src;
    union {
        gb_strided_args strided;
        gb_batch_args batch;
        gb_bundle_args bundle;
        gb_tile_args tiles;
    } args;
} launch;

#define DECLARE_KERNEL(name) void name(launch *self, uint32_t block_index);
GB_KERNELS(DECLARE_KERNEL)

// What a kernel takes for granted. On a GPU, breaking it would go unnoticed or be fatal.
#define ASSUME(self, condition) \
    ((condition) ? (void)0 : violation("%s assumes that %s", (self)->name, #condition))

GB_INLINE bool is_word_size(uint32_t size) {
    return size >= 1 && size <= GB_VECTOR_BYTES && (size & (size - 1)) == 0;
}

// Divides the index as a GPU does, so that a wrong magic number shows. Returns the remainder.
GB_INLINE uint32_t split_off(const launch *self, uint32_t *index, gb_divisor extent) {
    ASSUME(self, *index <= INT32_MAX && extent.shift < 32);
    const uint32_t quotient =
        ((uint32_t)((uint64_t)*index * extent.magic >> 32) + *index) >> extent.shift;
    const uint32_t remainder = *index - quotient * extent.value;
    ASSUME(self, remainder < extent.value);
    *index = quotient;
    return remainder;
}

// A memcpy of constant size is a single move, which makes the models several times faster.
GB_INLINE void move_word(void *to, const void *from, uint32_t size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    case 16: memcpy(to, from, 16); break;
    default: memcpy(to, from, size);
    }
}

GB_INLINE void convert_item(void *to, gb_type to_type, const void *from, gb_type from_type) {
    gb_bits bits = {0, 0};
    move_word(&bits, from, gb_number_size(from_type.number));
    bits = gb_convert(to_type, from_type, bits);
    move_word(to, &bits, gb_number_size(to_type.number));
}
