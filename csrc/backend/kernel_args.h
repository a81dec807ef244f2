// The kernels and their arguments. Each kernel takes one struct by value and runs in a 1-D grid of
// blocks of GB_BLOCK_THREADS. Axes are listed fastest first, and strides are in bytes.
#pragma once

#include "common/element.h"

#define GB_KERNELS(X)                         \
    X(gb_copy_rows)     /* gb_strided_args */ \
    X(gb_fill_rows)     /* gb_strided_args */ \
    X(gb_copy_words)    /* gb_strided_args */ \
    X(gb_convert_items) /* gb_strided_args */ \
    X(gb_convert_runs)  /* gb_strided_args */ \
    X(gb_copy_batch)    /* gb_batch_args */   \
    X(gb_copy_tiles)    /* gb_tile_args */    \
    X(gb_convert_tiles) /* gb_tile_args */

enum {
    GB_WARP_THREADS = 32,
    GB_BLOCK_THREADS = 256,
    GB_THREAD_UNITS = 4, // what each thread of a strided kernel moves
    GB_BLOCK_UNITS = GB_BLOCK_THREADS * GB_THREAD_UNITS,
    GB_VECTOR_BYTES = 16,
    GB_KERNEL_AXES = 30, // a launch moves at most 2^30 items, and no axis has length 1
    GB_TILE_AXES = 14,
    GB_TILE_STEPS = 16,
    GB_TILE_THREAD_BYTES = 64, // what each thread holds in registers on the way into a tile
};

// For n below 2^31, n / value == (((uint64_t)n * magic >> 32) + n) >> shift.
typedef struct {
    uint32_t value, magic, shift;
} gb_divisor;

typedef struct {
    gb_divisor extent;
    int64_t dst_stride, src_stride;
} gb_kernel_axis;

// A walk over `count` units, whose index is split over the axes that follow it.
typedef struct {
    uint64_t dst, src; // src is 0 in a fill
    uint32_t count;
    uint8_t ndim;
    // A copy moves aligned words of this many bytes, 1 to 16. It is 0 in a conversion.
    uint8_t word;
    // Only in a conversion. Unless each item is aligned to its size, it is accessed bytewise.
    gb_type dst_type, src_type;
    bool aligned;
} gb_walk;

// In the two row kernels a unit is an aligned vector of dst. axes[0], whose strides are 0, counts
// them from the vector that holds the row's first byte; the other axes lead to that byte. Only the
// row's own bytes are written, but each aligned source vector that holds any of them is read whole.
typedef struct {
    gb_walk walk;
    uint32_t row_bytes; // only in the row kernels
    gb_bits pattern;    // a fill writes byte (address % 16) of this at each address
    gb_kernel_axis axes[GB_KERNEL_AXES];
} gb_strided_args;

// In gb_convert_runs a unit is this many neighbouring items, which are an aligned word on each
// side. Neither type is complex or swapped.
GB_INLINE int gb_run_items(int to, int from) {
    return GB_VECTOR_BYTES / (int)gb_max(gb_max(gb_number_size(to), gb_number_size(from)), 2);
}

// One small copy or conversion of a batch; never a fill. A table holds only the first `entry_bytes`
// of each.
typedef struct {
    gb_walk walk;
    gb_kernel_axis axes[GB_KERNEL_AXES];
} gb_batch_entry;

GB_INLINE int64_t gb_batch_entry_bytes(int64_t ndim) {
    return (int64_t)(sizeof(gb_batch_entry) - (GB_KERNEL_AXES - ndim) * sizeof(gb_kernel_axis));
}

typedef struct {
    uint64_t entries; // device address of grid size / blocks_per_entry entries
    uint32_t entry_bytes, blocks_per_entry;
} gb_batch_args;

// A block reads one tile into shared memory in src's order, then writes it out in dst's. In either
// pass, thread t takes items t * pack to t * pack + pack - 1 of the box that `axes` describe, and
// each step moves that box by an offset. In global memory, those items make one aligned word; in
// the reading pass they do so in shared memory too.
typedef struct {
    gb_divisor extent;
    int32_t shared_stride;
    int64_t global_stride;
} gb_tile_axis;

typedef struct {
    int64_t global_offset;
    int32_t shared_offset;
    uint32_t threads; // only threads below this number take part; 0 in an unused step
} gb_tile_step;

typedef struct {
    uint32_t ndim;
    gb_tile_axis axes[GB_TILE_AXES];
    gb_tile_step steps[GB_TILE_STEPS]; // at most GB_TILE_THREAD_BYTES / (item * pack) are used
} gb_tile_pass;

// Tile i of an axis starts at item min(i * size, last): the last one overlaps its neighbour
// instead of being partial, so no access needs a bounds check.
typedef struct {
    gb_kernel_axis tiles; // the number of tiles, and the strides of one item
    uint32_t size, last;
} gb_grid_axis;

typedef struct {
    uint64_t dst, src;
    uint8_t item;               // bytes of a source item, 1 to 16; all are aligned to their size
    uint8_t pack;               // 1, or in gb_copy_tiles 4 / item for 1- and 2-byte items
    gb_type dst_type, src_type; // gb_convert_tiles only
    uint32_t ndim;
    gb_tile_pass read, write;
    gb_grid_axis grid[GB_KERNEL_AXES]; // splits the block's index
} gb_tile_args;
