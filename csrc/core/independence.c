#include "core/independence.h"

#include "core/overlap.h"

#include <stdlib.h>

enum { STEPS_PER_COMPARISON = 32 }; // what it takes to set up a search
enum { COMPARISONS_PER_GPU_COPY = 64 };

typedef struct {
    gb_range range;
    const gb_loop *loop;
} span;

typedef struct {
    span *sorted[2]; // by gb_side, and each by its start
    int64_t count, steps;
} search;

static int compare_starts(const void *a, const void *b) {
    const uintptr_t first = ((const span *)a)->range.start;
    const uintptr_t second = ((const span *)b)->range.start;
    return (first > second) - (first < second);
}

static void list_spans(const gb_batch *batch, gb_side side, span *out) {
    const int64_t count = batch->end - batch->begin;
    bool sorted = true;
    for (int64_t i = 0; i < count; i++) {
        const gb_loop *loop = &gb_copy_list_at(batch->copies, batch->begin + i)->loop;
        out[i] = (span){gb_loop_span(loop, side), loop};
        sorted &= i == 0 || out[i - 1].range.start <= out[i].range.start;
    }
    if (!sorted) {
        qsort(out, count, sizeof *out, compare_starts);
    }
}

// Whether each span of one side is clear of those of side `later` that start within it.
static bool are_apart(search *self, gb_side side, gb_side later) {
    const span *first = self->sorted[later];
    const span *end = first + self->count;
    for (const span *a = self->sorted[side]; a < self->sorted[side] + self->count; a++) {
        while (first < end && (side == later ? first <= a : first->range.start < a->range.start)) {
            first++;
        }
        for (const span *b = first; b < end && gb_ranges_meet(a->range, b->range); b++) {
            if ((self->steps -= STEPS_PER_COMPARISON) < 0 ||
                gb_sides_overlap_within(a->loop, side, b->loop, later, &self->steps)) {
                return false;
            }
        }
    }
    return true;
}

gb_status gb_batch_is_independent(const gb_batch *batch, int64_t comparisons,
                                  bool *out_independent) {
    const int64_t count = batch->end - batch->begin;
    span *spans = reallocarray(nullptr, count, 2 * sizeof *spans);
    if (!spans) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    search self = {{spans, spans + count}, count, comparisons * STEPS_PER_COMPARISON};
    list_spans(batch, GB_DST, self.sorted[GB_DST]);
    *out_independent = are_apart(&self, GB_DST, GB_DST);
    // Across the link, nothing that is read can also be written.
    if (*out_independent && batch->route != GB_ROUTE_UPLOAD && batch->route != GB_ROUTE_DOWNLOAD) {
        list_spans(batch, GB_SRC, self.sorted[GB_SRC]);
        *out_independent = are_apart(&self, GB_DST, GB_SRC) && are_apart(&self, GB_SRC, GB_DST);
    }
    free(spans);
    return GB_OK;
}

gb_status gb_gpu_batch_is_independent(const gb_batch *batch, bool *out_independent) {
    return gb_batch_is_independent(batch, COMPARISONS_PER_GPU_COPY * (batch->end - batch->begin),
                                   out_independent);
}
