// Whether strided arrays share a byte. Nothing here has state.
//
// The answers are exact for the layouts that slicing makes. The general problem is hard, so the
// search is bounded, and an array that defeats it counts as overlapping.
#pragma once

#include "core/loop.h"

// Neither loop may be empty.
bool gb_sides_overlap(const gb_loop *a, gb_side a_side, const gb_loop *b, gb_side b_side);
// The same, for a caller that bounds the search itself. The steps that it takes are subtracted.
bool gb_sides_overlap_within(const gb_loop *a, gb_side a_side, const gb_loop *b, gb_side b_side,
                             int64_t *steps);

// The loop must be arranged for dst.
bool gb_dst_overlaps_itself(const gb_loop *);
