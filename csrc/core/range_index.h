// A set of address ranges that finds those which meet another, in logarithmic time. It has no lock.
#pragma once

#include "backend/backend.h"

// Lives inside whatever is indexed, so that inserting cannot fail.
typedef struct gb_indexed {
    gb_range range; // not empty
    struct gb_indexed *children[2];
    uintptr_t highest_end; // in its subtree
} gb_indexed;

// All zeros is an empty one.
typedef struct {
    gb_indexed *root;
} gb_range_index;

void gb_index_insert(gb_range_index *, gb_indexed *);
void gb_index_remove(gb_range_index *, const gb_indexed *);

// The first entry that meets `range` and comes after `previous`, or nullptr. `previous` may be
// nullptr, or an entry that has since been removed.
gb_indexed *gb_index_next(const gb_range_index *, gb_range range, const gb_indexed *previous);

#define GB_FOR_EACH_MEETING(entry, index, range)                               \
    for (gb_indexed * (entry) = gb_index_next(index, range, nullptr); (entry); \
         (entry) = gb_index_next(index, range, entry))
