#include "core/walk.h"

enum { GOOD_SCORE = 94 };

gb_divisor gb_divisor_for(int64_t value) {
    const int shift = value > 1 ? 64 - __builtin_clzll(value - 1) : 0;
    const uint64_t magic = ((((uint64_t)1 << shift) - value) << 32) / value + 1;
    return (gb_divisor){(uint32_t)value, (uint32_t)magic, shift};
}

typedef struct {
    int axis, gang_bits;
    int64_t threads; // along the axis
    int64_t score;   // in percent
} unrolling;

// A gang should fill a warp, with the `inner` units at each of its positions, so that its accesses
// lie together. The score is how nearly it does, times how busy its threads are.
static unrolling unroll_along(int axis, int64_t extent, int64_t inner, int64_t units) {
    int bits = 0;
    while (inner << bits < GB_WARP_THREADS && 2 * units << bits <= extent) {
        bits++;
    }
    const int64_t rest = extent & ((units << bits) - 1);
    const int64_t threads = (extent - rest) / units + gb_min(rest, 1 << bits);
    const int64_t together = 100 * gb_min(inner << bits, GB_WARP_THREADS) / GB_WARP_THREADS;
    return (unrolling){axis, bits, threads, together * extent / (threads * units)};
}

// The fastest axis that is good, since memory is faster at writes that lie close, or else the best.
static unrolling choose_unrolling(const gb_loop *loop, int64_t units) {
    unrolling best = {.threads = 1, .score = -1};
    int64_t inner = 1;
    for (int axis = 0; axis < loop->ndim && best.score < GOOD_SCORE; axis++) {
        const unrolling next = unroll_along(axis, loop->axes[axis].extent, inner, units);
        best = next.score > best.score ? next : best;
        inner *= loop->axes[axis].extent;
    }
    return best;
}

void gb_walk_create(gb_kernel kernel, const gb_loop *loop, int64_t word, gb_entry *out) {
    gb_walk *walk = &out->walk;
    *walk = (gb_walk){
        .dst = loop->address[GB_DST],
        .src = loop->address[GB_SRC],
        .threads = 1,
        .kernel = (uint8_t)kernel,
        .ndim = (uint8_t)gb_max(loop->ndim, 1),
        .word = (uint8_t)word,
        .dst_type = loop->type[GB_DST],
        .src_type = loop->type[GB_SRC],
    };
    walk->units = (uint8_t)gb_walk_units(walk);
    const unrolling unrolled = choose_unrolling(loop, walk->units);
    walk->unrolled = (uint8_t)unrolled.axis;
    walk->gang_bits = (uint8_t)unrolled.gang_bits;
    for (int i = 0; i < walk->ndim; i++) {
        gb_axis axis = i < loop->ndim ? loop->axes[i] : (gb_axis){.extent = 1};
        if (i == unrolled.axis) {
            walk->unrolled_extent = (uint32_t)axis.extent;
            axis.extent = unrolled.threads;
        }
        walk->threads *= (uint32_t)axis.extent;
        out->axes[i] =
            (gb_kernel_axis){gb_divisor_for(axis.extent), axis.stride[GB_DST], axis.stride[GB_SRC]};
    }
}
