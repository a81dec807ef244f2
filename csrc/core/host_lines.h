// The host's innermost loops, each compiled for several instruction sets. No address need be
// aligned.
#pragma once

#include "common/element.h"

// Into the second-level cache, which can wait for more lines at once than the first. Any address
// will do.
GB_INLINE void gb_prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
}

GB_INLINE int64_t gb_bytes_to_cache_line(const char *address) {
    return (int64_t)(-(uintptr_t)address % GB_CACHE_LINE);
}

// `rows` lines of `count` items. Items are `stride` bytes apart on each side, and lines `pitch`.
typedef struct {
    char *dst;
    int64_t dst_stride, dst_pitch;
    const char *src;
    int64_t src_stride, src_pitch;
    int64_t count, rows;
} gb_lines;

// Where a write leaves its data. The link is slow to read what one core's own cache holds.
typedef enum {
    GB_IN_OWN_CACHE,
    GB_IN_MEMORY, // costs the core least; other threads see it after gb_finish_streaming
    // The link reads this fastest, but it takes the core twice as long. On a processor that cannot
    // hand data to the cache that its cores share, it is GB_IN_MEMORY.
    GB_IN_SHARED_CACHE,
} gb_store;

// `move` gathers with vectors if it takes at least one item in so many.
constexpr int GB_MAX_VECTOR_STEP = 4;

GB_INLINE bool gb_is_half(int number) {
    return number == GB_FLOAT16 || number == GB_BFLOAT16;
}

// Whether an item takes so few instructions that it would not pay to gather many for vectors.
GB_INLINE bool gb_is_light_conversion(int to, int from) {
    const bool from_float = from == GB_FLOAT32 || from == GB_FLOAT64;
    const bool to_float = to == GB_FLOAT32 || to >= GB_FLOAT64;
    return !gb_is_half(to) && !gb_is_half(from) && (to_float || !from_float);
}

typedef struct {
    void (*move)(const gb_lines *, int64_t itemsize);
    // A memcpy that, on the way, asks for what lies `lookahead` bytes after its source.
    void (*store)(char *dst, const char *src, int64_t bytes, int64_t lookahead, gb_store);
    // Between different numbers, in native byte order. It takes the strides to be dense.
    void (*convert)(const gb_lines *, int to, int from);
    void (*swap)(char *dense_items, int number, int64_t count);
} gb_line_functions;

// The fastest set that this processor runs.
const gb_line_functions *gb_host_lines(void);

// As `convert`, for a light conversion with any strides. No instruction set speeds that up.
void gb_convert_strided(const gb_lines *, int to, int from);

void gb_finish_streaming(void);
