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
    X(gb_copy_bundle)   /* gb_bundle_args */  \
    X(gb_copy_tiles)    /* gb_tile_args */    \
    X(gb_convert_tiles) /* gb_tile_args */

#define GB_KERNEL_ID(name) name##_id,
typedef enum { GB_KERNELS(GB_KERNEL_ID) GB_KERNEL_COUNT } gb_kernel;

enum {
    GB_WARP_THREADS = 32,
    GB_BLOCK_THREADS = 256,
    GB_NARROW_BYTES = 4,
    GB_VECTOR_BYTES = 16,
    GB_KERNEL_AXES = 30, // a launch moves at most 2^30 items, and no axis has length 1
    GB_TILE_AXES = 14,
    GB_TILE_STEPS = 16,
    GB_TILE_THREAD_BYTES = 64, // what each thread holds in registers on the way into a tile
    GB_BUNDLE_COPIES = 52,
    GB_BUNDLE_BYTES = 3776,
};

// How many units of that size a thread takes at a time. Of narrow ones, more must be in flight.
#define GB_THREAD_UNITS(bytes) ((bytes) <= GB_NARROW_BYTES ? 8 : 4)

// For n below 2^31, n / value == (((uint64_t)n * magic >> 32) + n) >> shift.
typedef struct {
    uint32_t value, magic, shift;
} gb_divisor;

typedef struct {
    gb_divisor extent;
    int64_t dst_stride, src_stride;
} gb_kernel_axis;

// A walk by `threads` threads, whose index is split over the axes that follow it, at least one.
//
// Splitting an index costs more than moving a unit, so a thread does it once for several. Along the
// `unrolled` axis, each gang of threads takes `units` positions for each of its members, in turn.
// The extent given for that axis counts threads, and positions from `unrolled_extent` on are left
// out.
typedef struct {
    uint64_t dst, src; // src is 0 in a fill
    uint32_t threads, unrolled_extent;
    // In the two row kernels a unit is an aligned vector of dst. The first axis, whose strides are
    // 0, counts them from the vector that holds the row's first byte; the others lead to that byte.
    // Only the row's own bytes are written, but each aligned source vector that holds any of them
    // is read whole.
    uint32_t row_bytes;
    uint8_t kernel; // the gb_kernel that it is for, which a batch or a bundle then acts as
    uint8_t ndim, unrolled;
    uint8_t gang_bits; // a gang has 2^gang_bits threads
    uint8_t units;     // as gb_walk_units has it
    // A unit is an aligned word of this many bytes of src, 1 to 16. It is 0 in gb_convert_items.
    uint8_t word;
    // Only in a conversion. Unless each item is aligned to its size, it is accessed bytewise.
    gb_type dst_type, src_type;
    bool aligned;
} gb_walk;

// Such a conversion has code of its own, which needs few registers for each item.
GB_INLINE bool gb_is_narrow(gb_type to, gb_type from) {
    return !to.swapped && !from.swapped &&
           gb_number_size((int)gb_max(to.number, from.number)) <= GB_NARROW_BYTES;
}

GB_INLINE int gb_walk_units(const gb_walk *walk) {
    if (walk->kernel == gb_copy_words_id) {
        return GB_THREAD_UNITS(walk->word);
    }
    const bool narrow =
        walk->kernel == gb_convert_items_id && gb_is_narrow(walk->dst_type, walk->src_type);
    return GB_THREAD_UNITS(narrow ? GB_NARROW_BYTES : GB_VECTOR_BYTES);
}

// A batch or a bundle holds only as many of the axes as it needs.
typedef struct {
    gb_walk walk;
    gb_kernel_axis axes[GB_KERNEL_AXES];
} gb_entry;

GB_INLINE int64_t gb_entry_bytes(int64_t ndim) {
    return (int64_t)(sizeof(gb_entry) - (GB_KERNEL_AXES - ndim) * sizeof(gb_kernel_axis));
}

GB_INLINE uint32_t gb_walk_blocks(const gb_walk *walk) {
    return (walk->threads + GB_BLOCK_THREADS - 1) / GB_BLOCK_THREADS;
}

typedef struct {
    gb_entry entry;
    gb_bits pattern; // a fill writes byte (address % 16) of this at each address
} gb_strided_args;

// In gb_convert_runs a unit is this many neighbouring items, which are an aligned word on each
// side. Neither type is complex or swapped.
GB_INLINE int gb_run_items(int to, int from) {
    return GB_VECTOR_BYTES / (int)gb_max(gb_max(gb_number_size(to), gb_number_size(from)), 2);
}

// Many small copies or conversions, never fills, in a table in memory.
typedef struct {
    uint64_t entries; // device address of grid size / blocks_per_entry entries
    uint32_t entry_bytes, blocks_per_entry;
} gb_batch_args;

// As many of them as a kernel's arguments can carry. Each has the blocks that its walk needs.
typedef struct {
    uint32_t count;
    uint32_t first_blocks[GB_BUNDLE_COPIES];
    uint16_t offsets[GB_BUNDLE_COPIES];
    alignas(gb_entry) uint8_t entries[GB_BUNDLE_BYTES];
} gb_bundle_args;
static_assert(sizeof(gb_bundle_args) <= 4 * GB_KIB, "the most that every GPU and driver take");

// The link holds a batch up in any case, so its kernel goes without the long code for runs.
GB_INLINE bool gb_carries_runs(gb_kernel carrier) {
    return carrier != gb_copy_batch_id;
}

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
} gb_tile_step;

// As with tiles, the last step along an axis overlaps its neighbour instead of being partial.
typedef struct {
    uint32_t ndim;
    uint32_t threads;    // only those below this number take part
    uint32_t step_count; // at most GB_TILE_THREAD_BYTES / (item * pack)
    gb_tile_axis axes[GB_TILE_AXES];
    gb_tile_step steps[GB_TILE_STEPS];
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
