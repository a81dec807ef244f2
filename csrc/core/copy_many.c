#include "core/copy_many.h"

#include "core/host_copy.h"
#include "core/independence.h"
#include "core/interruption.h"
#include "core/series.h"
#include "core/tuning.h"
#include "core/workers.h"

// A batch on the host, cut into shares of equally many copies.
typedef struct {
    const gb_batch *batch;
    int64_t count;
} shares;

static void move_share(void *context, int64_t share) {
    const shares *all = context;
    const gb_batch *batch = all->batch;
    const int64_t copies = batch->end - batch->begin;
    for (int64_t i = copies * share / all->count; i < copies * (share + 1) / all->count; i++) {
        gb_host_move(&gb_copy_list_at(batch->copies, batch->begin + i)->loop, GB_IN_OWN_CACHE);
    }
}

// Without helpers, the shares run in order.
static gb_status run_on_host(const gb_batch *batch) {
    const int64_t copies = batch->end - batch->begin;
    int64_t cost = 0;
    for (int64_t index = batch->begin; index < batch->end; index++) {
        cost += gb_host_cost(&gb_copy_list_at(batch->copies, index)->loop);
    }
    bool independent = false;
    if (cost >= gb_max(GB_MAX_BRIEF, copies * GB_MIN_SHARED_COPY) && gb_thread_count() > 1) {
        GB_TRY(gb_batch_is_independent(batch, cost / GB_BYTES_PER_COMPARISON, &independent));
    }
    shares all = {batch, gb_clamp(cost / gb_piece_bytes(cost), 1, copies)};
    return gb_parallel_for(all.count, independent ? gb_request_helpers(cost) : 0, move_share, &all);
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves the batch
static gb_status run_in_order(gb_batch batch) {
    const int64_t copies = batch.end - batch.begin;
    GB_TRY(gb_check_interruption());
    if (copies == 1) {
        return gb_copy_execute(gb_copy_list_at(batch.copies, batch.begin));
    }
    if (batch.route == GB_ROUTE_HOST) {
        return run_on_host(&batch);
    }
    bool independent = false;
    GB_TRY(gb_gpu_batch_is_independent(&batch, &independent));
    if (independent) {
        return gb_batch_run(&batch);
    }
    gb_batch later = batch;
    batch.end = later.begin = batch.begin + copies / 2;
    GB_TRY(run_in_order(batch));
    return run_in_order(later);
}

gb_status gb_copy_many(const gb_copy_list *copies, int64_t begin, int64_t end) {
    if (end - begin == 1) {
        return gb_copy_execute(gb_copy_list_at(copies, begin));
    }
    for (int64_t next = begin; next < end;) {
        const gb_series series = gb_series_starting_at(copies, next, end);
        if (series.end > next) {
            GB_TRY(gb_series_run(&series));
            next = series.end;
            continue;
        }
        const gb_batch batch = gb_batch_starting_at(copies, next, end);
        GB_TRY(run_in_order(batch));
        next = batch.end;
    }
    return GB_OK;
}
