// The host's innermost loops, each compiled for several instruction sets. No address need be
// aligned.
#pragma once

#include "common/element.h"

// Into the second-level cache, which can wait for more lines at once than the first. Any address
// will do.
GB_INLINE void gb_prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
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

typedef struct {
    void (*move)(const gb_lines *, int64_t itemsize);
    // A memcpy that, on the way, asks for what lies `lookahead` bytes after its source.
    void (*store)(char *dst, const char *src, int64_t bytes, int64_t lookahead, gb_store);
    // These two take dense items.
    void (*convert)(char *dst, int to, const char *src, int from, int64_t count);
    void (*swap)(char *items, int number, int64_t count);
} gb_line_functions;

// The fastest set that this processor runs.
const gb_line_functions *gb_host_lines(void);

void gb_finish_streaming(void);
