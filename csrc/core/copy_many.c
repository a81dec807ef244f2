#include "core/copy_many.h"

#include "core/batch.h"
#include "core/interruption.h"
#include "core/overlap.h"

#include <stdlib.h>

// Bounds the comparisons that interleaved copies, such as the columns of one matrix, can cause.
enum { COMPARISONS_PER_SPAN = 32 };

typedef struct {
    gb_range range;
    const gb_loop *loop;
    gb_side side;
} span;

static int compare_starts(const void *a, const void *b) {
    const uintptr_t first = ((const span *)a)->range.start;
    const uintptr_t second = ((const span *)b)->range.start;
    return (first > second) - (first < second);
}

// Whether no copy writes what another touches. `spans` has room for both sides of each.
static bool are_independent(const gb_batch *batch, span *spans) {
    // Across the link, nothing that is read can also be written.
    const gb_side last_side = batch->route == GB_ROUTE_DEVICE ? GB_SRC : GB_DST;
    int64_t count = 0;
    bool sorted = true;
    for (gb_side side = GB_DST; side <= last_side; side++) {
        for (int64_t index = batch->begin; index < batch->end; index++, count++) {
            const gb_loop *loop = &gb_copy_list_at(batch->copies, index)->loop;
            spans[count] = (span){gb_loop_span(loop, side), loop, side};
            sorted &= count == 0 || spans[count - 1].range.start <= spans[count].range.start;
        }
    }
    if (!sorted) {
        qsort(spans, count, sizeof *spans, compare_starts);
    }
    int64_t budget = COMPARISONS_PER_SPAN * count;
    for (const span *a = spans; a < spans + count; a++) {
        for (const span *b = a + 1; b < spans + count && gb_ranges_meet(a->range, b->range); b++) {
            const bool writes = a->side == GB_DST || b->side == GB_DST;
            if (--budget < 0 || (writes && gb_sides_overlap(a->loop, a->side, b->loop, b->side))) {
                return false;
            }
        }
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves the batch
static gb_status run_in_order(gb_batch batch, span *spans) {
    GB_TRY(gb_check_interruption());
    if (batch.end - batch.begin == 1) {
        return gb_copy_execute(gb_copy_list_at(batch.copies, batch.begin));
    }
    if (are_independent(&batch, spans)) {
        return gb_batch_run(&batch);
    }
    gb_batch later = batch;
    batch.end = later.begin = batch.begin + (batch.end - batch.begin) / 2;
    GB_TRY(run_in_order(batch, spans));
    return run_in_order(later, spans);
}

gb_status gb_copy_many(const gb_copy_list *copies, int64_t begin, int64_t end) {
    if (end - begin <= 1) {
        return begin == end ? GB_OK : gb_copy_execute(gb_copy_list_at(copies, begin));
    }
    span *spans = reallocarray(NULL, end - begin, 2 * sizeof *spans);
    gb_status status = spans ? GB_OK : GB_FAIL_NO_HOST_MEMORY();
    for (int64_t next = begin; status == GB_OK && next < end;) {
        const gb_batch batch = gb_batch_starting_at(copies, next, end);
        status = run_in_order(batch, spans);
        next = batch.end;
    }
    free(spans);
    return status;
}
