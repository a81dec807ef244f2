#include "core/paging.h"

#include "core/workers.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

gb_range gb_untouched_dst(const gb_loop *loop) {
    const gb_range span = gb_loop_span(loop, GB_DST);
    if (span.size < 2 * GB_HUGE_PAGE || !gb_loop_is_dense(loop, GB_DST)) {
        return (gb_range){};
    }
    const uintptr_t middle = (span.start + span.size / 2) / GB_HUGE_PAGE * GB_HUGE_PAGE;
    unsigned char resident = 1;
    const bool known = mincore((void *)(middle + GB_HUGE_PAGE - getpagesize()), 1, &resident) == 0;
    return known && !(resident & 1) ? span : (gb_range){};
}

int64_t gb_huge_pages(gb_range range) {
    return gb_ceil_div((int64_t)(range.start % GB_HUGE_PAGE) + range.size, GB_HUGE_PAGE);
}

void gb_touch_huge_page(gb_range range, int64_t index) {
    const uintptr_t page = getpagesize();
    const uintptr_t first = (range.start / GB_HUGE_PAGE + index) * GB_HUGE_PAGE;
    const uintptr_t end = range.start + range.size;
    for (uintptr_t at = first > range.start ? first : range.start;
         at < first + GB_HUGE_PAGE && at < end; at += page) {
        atomic_fetch_or((volatile atomic_char *)at, 0); // a write that changes nothing
    }
}

static void touch_one(void *range, int64_t index) {
    gb_touch_huge_page(*(gb_range *)range, index);
}

gb_status gb_touch(gb_range range) {
    return gb_parallel_for(gb_huge_pages(range), gb_request_helpers(range.size), touch_one, &range);
}
