// A copy in normal form: one nest of axes that walks both sides. Nothing here has state.
#pragma once

#include "backend/backend.h"
#include "core/layout.h"

typedef enum { GB_DST, GB_SRC } gb_side;

GB_INLINE gb_side gb_other_side(gb_side side) {
    return side == GB_DST ? GB_SRC : GB_DST;
}

// One side of a copy, as its caller describes it.
typedef struct {
    uintptr_t address;
    gb_layout layout;
    gb_type type; // GB_BYTES on both sides of a copy that converts nothing
} gb_array;

// From its lowest byte to its highest; of size 0 if it is empty.
gb_range gb_array_span(const gb_array *);

constexpr gb_type GB_BYTES = {GB_UINT8, false};

typedef struct {
    int64_t extent;
    int64_t stride[2]; // by gb_side
} gb_axis;

// Axes are listed fastest first. A loop that converts nothing moves bytes: the items' own bytes are
// just its first axis, so items of any size, and runs of them, need no case of their own.
enum { GB_LOOP_AXES = GB_MAX_NDIM + 1 };
typedef struct {
    uintptr_t address[2];
    gb_type type[2];
    int ndim;
    gb_axis axes[GB_LOOP_AXES];
} gb_loop;

// Broadcasts src to dst. The loop comes out arranged for dst; an empty one has one axis of length
// 0.
gb_status gb_loop_create(const gb_array *dst, const gb_array *src, gb_loop *out);

// The bytes of the struct that are in use. Most loops have few axes, so only these are copied.
GB_INLINE size_t gb_loop_footprint(const gb_loop *loop) {
    return offsetof(gb_loop, axes) + loop->ndim * sizeof(gb_axis);
}

GB_INLINE void gb_loop_copy(gb_loop *out, const gb_loop *loop) {
    memcpy(out, loop, gb_loop_footprint(loop));
}

// Makes the loop walk `side` in the order of its memory, with zero strides last, in as few axes as
// possible. An axis along which dst stands still repeats a write, and is dropped.
void gb_loop_sort(gb_loop *, gb_side side);

// gb_loop_sort, after turning a loop whose two types are the same into one that moves bytes.
void gb_loop_arrange(gb_loop *, gb_side side);

// Replaces one side by dense staging at `address`, in the loop's order. With `once`, what src
// repeats is staged a single time. Returns the bytes staged. The loop is left to be arranged.
int64_t gb_loop_stage(gb_loop *, gb_side side, uintptr_t address, gb_type type, bool once);

GB_INLINE bool gb_same_type(gb_type a, gb_type b) {
    return a.number == b.number && a.swapped == b.swapped;
}

GB_INLINE bool gb_loop_converts(const gb_loop *loop) {
    return !gb_same_type(loop->type[GB_DST], loop->type[GB_SRC]);
}

GB_INLINE int64_t gb_loop_itemsize(const gb_loop *loop, gb_side side) {
    return gb_number_size(loop->type[side].number);
}

GB_INLINE int64_t gb_loop_widest_item(const gb_loop *loop) {
    return gb_max(gb_loop_itemsize(loop, GB_DST), gb_loop_itemsize(loop, GB_SRC));
}

// The items of the first axis if they are dense and ascending on both sides, or else 1.
GB_INLINE int64_t gb_loop_run(const gb_loop *loop) {
    const bool dense = loop->ndim > 0 &&
                       loop->axes[0].stride[GB_DST] == gb_loop_itemsize(loop, GB_DST) &&
                       loop->axes[0].stride[GB_SRC] == gb_loop_itemsize(loop, GB_SRC);
    return dense ? loop->axes[0].extent : 1;
}

int64_t gb_loop_items(const gb_loop *);

// What the host moves one at a time: runs, or in a conversion items.
GB_INLINE int64_t gb_loop_steps(const gb_loop *loop) {
    return gb_loop_items(loop) / (gb_loop_converts(loop) ? 1 : gb_max(gb_loop_run(loop), 1));
}

// From the lowest byte that a side touches to the highest.
gb_range gb_loop_span(const gb_loop *, gb_side side);

// The largest power of two, up to 16, that divides the address and the strides from `first_axis`
// on.
int64_t gb_loop_alignment(const gb_loop *, gb_side side, int first_axis);

// The axes by rising stride on `side`, with zero strides last.
void gb_loop_order(const gb_loop *, gb_side side, int out_axes[GB_LOOP_AXES]);

// If src is one value of 1, 2, 4, 8 or 16 bytes, repeated at places in dst that are aligned to that
// size, the size. Otherwise 0. The loop must be arranged for dst.
int64_t gb_loop_fill_size(const gb_loop *);

// Whether the whole loop moves one such value to one such place.
bool gb_loop_is_one_word(const gb_loop *);

// Whether a side is one ascending run without gaps, in the loop's order.
bool gb_loop_is_dense(const gb_loop *, gb_side side);
