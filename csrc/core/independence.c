#include "core/independence.h"

#include "core/overlap.h"

#include <stdlib.h>

// Bounds the comparisons that interleaved copies, such as the columns of one matrix, can cause.
enum { COMPARISONS_PER_COPY = 64 };

typedef struct {
    gb_range range;
    const gb_loop *loop;
    uintptr_t highest_end; // of this one and all before it
} destination;

typedef struct {
    destination *sorted; // by their starts
    int64_t count, budget;
} search;

static int compare_starts(const void *a, const void *b) {
    const uintptr_t first = ((const destination *)a)->range.start;
    const uintptr_t second = ((const destination *)b)->range.start;
    return (first > second) - (first < second);
}

static void list_destinations(const gb_batch *batch, destination *out) {
    const int64_t count = batch->end - batch->begin;
    bool sorted = true;
    for (int64_t i = 0; i < count; i++) {
        const gb_loop *loop = &gb_copy_list_at(batch->copies, batch->begin + i)->loop;
        out[i] = (destination){.range = gb_loop_span(loop, GB_DST), .loop = loop};
        sorted &= i == 0 || out[i - 1].range.start <= out[i].range.start;
    }
    if (!sorted) {
        qsort(out, count, sizeof *out, compare_starts);
    }
    uintptr_t highest = 0;
    for (destination *each = out; each < out + count; each++) {
        const uintptr_t end = each->range.start + each->range.size;
        each->highest_end = highest = end > highest ? end : highest;
    }
}

static int64_t count_starting_before(const search *self, uintptr_t address) {
    int64_t low = 0;
    for (int64_t high = self->count; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (self->sorted[middle].range.start < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// Whether one of the first `count` destinations may share a byte with a side that spans `range`.
static bool is_written(search *self, int64_t count, const gb_loop *loop, gb_side side,
                       gb_range range) {
    for (int64_t i = count - 1; i >= 0 && self->sorted[i].highest_end > range.start; i--) {
        const destination *other = &self->sorted[i];
        if (--self->budget < 0 || (gb_ranges_meet(other->range, range) &&
                                   gb_sides_overlap(other->loop, GB_DST, loop, side))) {
            return true;
        }
    }
    return false;
}

static bool is_source_written(search *self, const gb_loop *loop) {
    const gb_range range = gb_loop_span(loop, GB_SRC);
    return is_written(self, count_starting_before(self, range.start + range.size), loop, GB_SRC,
                      range);
}

gb_status gb_batch_is_independent(const gb_batch *batch, bool *out_independent) {
    const int64_t count = batch->end - batch->begin;
    search self = {reallocarray(NULL, count, sizeof(destination)), count,
                   COMPARISONS_PER_COPY * count};
    if (!self.sorted) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    list_destinations(batch, self.sorted);
    // Across the link, nothing that is read can also be written.
    const bool crosses = batch->route == GB_ROUTE_UPLOAD || batch->route == GB_ROUTE_DOWNLOAD;
    *out_independent = true;
    for (int64_t i = 0; i < count && *out_independent; i++) {
        const destination *each = &self.sorted[i];
        *out_independent = !is_written(&self, i, each->loop, GB_DST, each->range) &&
                           (crosses || !is_source_written(&self, each->loop));
    }
    free(self.sorted);
    return GB_OK;
}
