// Faulting in new memory, a huge page for each thread. Left to a copy, the threads would all fault
// on the same huge page at once, and each would clear one of its own.
#pragma once

#include "core/loop.h"

// All of dst if it is large, dense and not yet backed by pages, and otherwise nothing.
gb_range gb_untouched_dst(const gb_loop *);

// The huge pages that a range meets, and the faulting in of its part of one.
int64_t gb_huge_pages(gb_range);
void gb_touch_huge_page(gb_range, int64_t index);

// All of them, with the workers' help.
gb_status gb_touch(gb_range);
