#include "core/gather.h"

#include "core/gpu_copy.h"
#include "core/host_copy.h"
#include "core/inquiry.h"
#include "core/locate.h"
#include "core/workers.h"

// Where the imaginary array starts, and the most that it spans. No real address comes near.
static constexpr int64_t IMAGINARY = (int64_t)1 << 60;

// So far apart that no axis of a row can be merged with that of the rows.
enum { SPANS_PER_ROW = 4 };

typedef struct {
    const gb_rows *rows;
    int64_t spacing; // of the imaginary rows, each of which lies around the middle of its share
    int64_t lead;    // from a row's source to where its loop starts
} gathering;

static uintptr_t imaginary_start(const gathering *self, int64_t row) {
    return IMAGINARY + row * self->spacing + self->spacing / 2;
}

static void move_rows(const void *context, gb_loop *piece, gb_store store) {
    const gathering *self = context;
    gb_axis rows = {.extent = 1};
    for (int i = 0; i < piece->ndim; i++) {
        if (piece->axes[i].stride[GB_SRC] == self->spacing) {
            rows = piece->axes[i];
            piece->axes[i].extent = 1;
        }
    }
    gb_loop_arrange(piece, GB_DST);
    const int64_t first = (int64_t)(piece->address[GB_SRC] - IMAGINARY) / self->spacing;
    const uintptr_t offset = piece->address[GB_SRC] - imaginary_start(self, first) + self->lead;
    for (int64_t row = first; row < first + rows.extent; row++) {
        piece->address[GB_SRC] = self->rows->sources[row] + offset;
        gb_host_move(piece, store);
        piece->address[GB_DST] += rows.stride[GB_DST];
    }
}

bool gb_can_gather(const gb_copy *first, int64_t count) {
    const gb_heap heap = first->allocations[GB_DST]->heap;
    return count > 1 && heap != GB_HEAP_HOST && heap != GB_HEAP_PINNED &&
           !first->allocations[GB_SRC] && gb_loop_items(&first->loop) > 0 &&
           gb_loop_span(&first->loop, GB_SRC).size <= IMAGINARY / SPANS_PER_ROW / count;
}

// The sources are taken to be pageable, and `around` each lie the bytes that are read.
static gb_status upload(const gb_copy *first, const gb_rows *rows, gb_range around,
                        const gb_order *order) {
    gb_allocation *dst = first->allocations[GB_DST];
    const gathering self = {rows, SPANS_PER_ROW * around.size,
                            (int64_t)(first->loop.address[GB_SRC] - rows->sources[0])};
    gb_loop whole;
    gb_loop_copy(&whole, &first->loop);
    whole.address[GB_SRC] = imaginary_start(&self, 0);
    whole.axes[whole.ndim++] = (gb_axis){rows->count, {rows->dst_stride, self.spacing}};
    gb_loop_sort(&whole, GB_DST);

    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_TRY(gb_claim_add(&claim, (gb_access){gb_loop_span(&whole, GB_DST), true, dst}));
    for (int64_t row = 0; row < rows->count && gb_any_work_is_pending(); row++) {
        const gb_range range = {rows->sources[row] + around.start, around.size};
        GB_TRY(gb_claim_add(&claim, (gb_access){range, false, &gb_ordinary_memory}));
    }
    GB_TRY(gb_order_wait(order, &claim));

    gb_plan plan;
    const gb_place places[2] = {{GB_ON_GPU, dst->device}, {GB_PAGEABLE, nullptr}};
    gb_plan_copy(&whole, places, gb_thread_count(), &plan);
    return gb_copy_across_link(dst->device, &plan, &(gb_piece_mover){move_rows, &self});
}

gb_status gb_gather(const gb_copy *first, const gb_rows *rows, const gb_order *order,
                    bool *out_done) {
    const gb_range span = gb_loop_span(&first->loop, GB_SRC);
    const gb_range around = {span.start - rows->sources[0], span.size};
    gb_inquiry inquiry = {.addresses = rows->sources, .count = rows->count, .around = around};
    *out_done = gb_inquiry_start(&inquiry);
    if (!*out_done) {
        return GB_OK;
    }
    const gb_status status = upload(first, rows, around, order);
    *out_done = gb_inquiry_finish(&inquiry);
    return status;
}
