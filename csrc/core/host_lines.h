// The host's innermost loops, each compiled for several instruction sets. No address need be
// aligned.
#pragma once

#include "common/element.h"

// `count` items, `stride` bytes apart on each side.
typedef struct {
    char *dst;
    int64_t dst_stride;
    const char *src;
    int64_t src_stride;
    int64_t count;
} gb_line;

typedef struct {
    void (*move)(const gb_line *, int64_t itemsize);
    // A memcpy that writes past the caches. Other threads see it after gb_finish_streaming.
    void (*stream)(char *dst, const char *src, int64_t bytes);
    // These two take dense items.
    void (*convert)(char *dst, int to, const char *src, int from, int64_t count);
    void (*swap)(char *items, int number, int64_t count);
} gb_line_functions;

// The fastest set that this processor runs.
const gb_line_functions *gb_host_lines(void);

void gb_finish_streaming(void);
