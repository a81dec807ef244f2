// Both questions ask whether a sum of multiples of strides can land in a window of bytes.
#include "core/overlap.h"

enum { SEARCH_BUDGET = 1 << 20 }; // a few milliseconds

// Any of 0, stride, ..., most * stride. `reach` is the most that it and all smaller terms can add.
typedef struct {
    int64_t stride, most, reach;
} term;

typedef struct {
    int count;
    int64_t budget;
    term terms[2 * GB_LOOP_AXES]; // by rising stride
} sum;

static void add_term(sum *total, int64_t stride, int64_t most) {
    if (stride == 0) {
        return;
    }
    int place = 0;
    while (place < total->count && total->terms[place].stride < stride) {
        place++;
    }
    term *slot = &total->terms[place];
    if (place >= total->count || slot->stride != stride) {
        for (int later = total->count++; later > place; later--) {
            total->terms[later] = total->terms[later - 1];
        }
        *slot = (term){stride, 0, slot == total->terms ? 0 : slot[-1].reach};
    }
    slot->most += most;
    for (; place < total->count; place++) {
        total->terms[place].reach += stride * most;
    }
}

static int64_t reach_of(const sum *total, int count) {
    return count > 0 ? total->terms[count - 1].reach : 0;
}

// Whether the `count` smallest terms can add up to a value from `low` to `high`.
// NOLINTNEXTLINE(misc-no-recursion): as deep as there are terms
static bool can_hit(sum *total, int count, int64_t low, int64_t high) {
    if (high < 0 || low > reach_of(total, count)) {
        return false;
    }
    if (count <= 0) {
        return true;
    }
    const term *largest = &total->terms[count - 1];
    const int64_t least = gb_ceil_div(gb_max(low - reach_of(total, count - 1), 0), largest->stride);
    const int64_t most = gb_min(largest->most, high / largest->stride);
    for (int64_t times = least; times <= most; times++) {
        const int64_t part = times * largest->stride;
        if (--total->budget < 0 || can_hit(total, count - 1, low - part, high - part)) {
            return true;
        }
    }
    return false;
}

static void add_side(sum *total, const gb_loop *loop, gb_side side) {
    for (int i = 0; i < loop->ndim; i++) {
        add_term(total, gb_abs(loop->axes[i].stride[side]), loop->axes[i].extent - 1);
    }
}

bool gb_sides_overlap(const gb_loop *a, gb_side a_side, const gb_loop *b, gb_side b_side) {
    return gb_sides_overlap_within(a, a_side, b, b_side, &(int64_t){SEARCH_BUDGET});
}

bool gb_sides_overlap_within(const gb_loop *a, gb_side a_side, const gb_loop *b, gb_side b_side,
                             int64_t *steps) {
    const gb_range a_span = gb_loop_span(a, a_side);
    const gb_range b_span = gb_loop_span(b, b_side);
    if (!gb_ranges_meet(a_span, b_span)) {
        return false;
    }
    // Counting up from a's first byte and down from b's last, the two meet if the steps add up to
    // the distance between those bytes.
    sum total;
    total.count = 0;
    total.budget = *steps;
    add_side(&total, a, a_side);
    add_side(&total, b, b_side);
    const int64_t distance = (int64_t)(b_span.start + b_span.size - 1 - a_span.start);
    const int64_t within_items = gb_loop_itemsize(a, a_side) + gb_loop_itemsize(b, b_side) - 2;
    const bool overlap = can_hit(&total, total.count, distance - within_items, distance);
    *steps = total.budget;
    return overlap;
}

bool gb_dst_overlaps_itself(const gb_loop *loop) {
    if (gb_loop_is_dense(loop, GB_DST)) {
        return false;
    }
    // Two items collide if one is at least a step ahead on some axis, and steps either way along
    // the faster axes bring it back. Counting those from their far end makes them all positive.
    const int64_t within_item = gb_loop_itemsize(loop, GB_DST) - 1;
    sum faster;
    faster.count = 0;
    faster.budget = SEARCH_BUDGET;
    for (int i = 0; i < loop->ndim; i++) {
        const int64_t stride = loop->axes[i].stride[GB_DST];
        const int64_t middle = reach_of(&faster, faster.count) / 2;
        for (int64_t steps = 1;
             steps < loop->axes[i].extent && steps * stride <= middle + within_item; steps++) {
            const int64_t target = middle - steps * stride;
            if (--faster.budget < 0 ||
                can_hit(&faster, faster.count, target - within_item, target + within_item)) {
                return true;
            }
        }
        add_term(&faster, stride, 2 * (loop->axes[i].extent - 1));
    }
    return false;
}
