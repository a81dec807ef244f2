// A treap: a search tree by start, and a heap by a hash of each entry's own address.
#include "core/range_index.h"

enum { LEFT, RIGHT };

static bool precedes(const gb_indexed *a, const gb_indexed *b) {
    return a->range.start != b->range.start ? a->range.start < b->range.start
                                            : (uintptr_t)a < (uintptr_t)b;
}

static uint64_t priority(const gb_indexed *entry) {
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const uint64_t mixed = (uintptr_t)entry * golden_ratio;
    return (mixed ^ mixed >> 32) * golden_ratio;
}

static gb_indexed *with_child(gb_indexed *node, int side, gb_indexed *child) {
    node->children[side] = child;
    node->highest_end = node->range.start + node->range.size;
    for (int each = LEFT; each <= RIGHT; each++) {
        if (node->children[each] && node->children[each]->highest_end > node->highest_end) {
            node->highest_end = node->children[each]->highest_end;
        }
    }
    return node;
}

// NOLINTBEGIN(misc-no-recursion): as deep as the tree

static gb_indexed *insert(gb_indexed *node, gb_indexed *entry) {
    if (!node) {
        entry->children[LEFT] = nullptr;
        return with_child(entry, RIGHT, nullptr);
    }
    const int side = precedes(node, entry);
    gb_indexed *child = insert(node->children[side], entry);
    return priority(child) > priority(node)
               ? with_child(child, !side, with_child(node, side, child->children[!side]))
               : with_child(node, side, child);
}

static gb_indexed *join(gb_indexed *left, gb_indexed *right) {
    if (!left || !right) {
        return left ? left : right;
    }
    return priority(left) > priority(right)
               ? with_child(left, RIGHT, join(left->children[RIGHT], right))
               : with_child(right, LEFT, join(left, right->children[LEFT]));
}

static gb_indexed *without(gb_indexed *node, const gb_indexed *entry) {
    if (node == entry) {
        return join(node->children[LEFT], node->children[RIGHT]);
    }
    const int side = precedes(node, entry);
    return with_child(node, side, without(node->children[side], entry));
}

static gb_indexed *next(gb_indexed *node, gb_range range, const gb_indexed *previous) {
    if (!node || node->highest_end <= range.start) {
        return nullptr;
    }
    if (!previous || precedes(previous, node)) {
        gb_indexed *earlier = next(node->children[LEFT], range, previous);
        if (earlier || gb_ranges_meet(node->range, range)) {
            return earlier ? earlier : node;
        }
    }
    return node->range.start < range.start + range.size
               ? next(node->children[RIGHT], range, previous)
               : nullptr;
}

// NOLINTEND(misc-no-recursion)

void gb_index_insert(gb_range_index *index, gb_indexed *entry) {
    index->root = insert(index->root, entry);
}

void gb_index_remove(gb_range_index *index, const gb_indexed *entry) {
    index->root = without(index->root, entry);
}

gb_indexed *gb_index_next(const gb_range_index *index, gb_range range, const gb_indexed *previous) {
    return range.size > 0 ? next(index->root, range, previous) : nullptr;
}
