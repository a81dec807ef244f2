#include "core/series.h"

#include "core/batch.h"
#include "core/bundle.h"
#include "core/gpu_copy.h"
#include "core/pipeline.h"

// What is queued cannot be interrupted. These take some milliseconds, and so hide the wait.
static constexpr int64_t MAX_BYTES = 256 * GB_MIB;
enum { MAX_COPIES = 2048 };

static bool starts_batch(const gb_copy_list *copies, int64_t index, int64_t end) {
    return gb_batch_starting_at(copies, index, gb_min(index + 2, end)).end > index + 1;
}

// The GPU that should do all of a copy in its stream's order, or nullptr. Not so a fill, whose
// value the host reads.
static const gb_device *sole_gpu(const gb_copy_list *copies, int64_t index, int64_t end) {
    const gb_copy *copy = gb_copy_list_at(copies, index);
    gb_plan plan;
    gb_copy_plan_unconnected(copy, &plan);
    if (plan.route == GB_ROUTE_DEVICE) {
        return copy->places[GB_DST].gpu;
    }
    return gb_crosses_unstaged(&plan) && !starts_batch(copies, index, end)
               ? copy->places[gb_other_side(plan.crossing.host)].gpu
               : nullptr;
}

gb_series gb_series_starting_at(const gb_copy_list *copies, int64_t begin, int64_t end) {
    gb_series series = {copies, begin, begin, nullptr};
    for (int64_t bytes = 0; series.end < gb_min(end, begin + MAX_COPIES); series.end++) {
        const gb_copy *copy = gb_copy_list_at(copies, series.end);
        bytes += gb_loop_items(&copy->loop) * gb_loop_widest_item(&copy->loop);
        const gb_device *gpu = bytes > MAX_BYTES ? nullptr : sole_gpu(copies, series.end, end);
        if (!gpu || (series.device && gpu != series.device)) {
            break;
        }
        series.device = gpu;
    }
    return series;
}

static gb_status enqueue_one(const gb_series *series, int64_t index, gb_stream stream) {
    gb_plan plan;
    gb_copy_plan_unconnected(gb_copy_list_at(series->copies, index), &plan);
    return gb_enqueue_unstaged(series->device, stream, &plan);
}

static gb_status enqueue_all(const void *context, const gb_chunk *, gb_stream stream) {
    const gb_series *series = context;
    for (int64_t next = series->begin, bundled = 0; next < series->end;
         next += gb_max(bundled, 1)) {
        GB_TRY(gb_bundle_enqueue(series->copies, next, series->end, stream, &bundled));
        GB_TRY(bundled > 0 ? GB_OK : enqueue_one(series, next, stream));
    }
    return GB_OK;
}

gb_status gb_series_run(const gb_series *series) {
    return gb_pipeline_run(&(gb_pipeline){
        .device = series->device, .chunks = 1, .enqueue = enqueue_all, .context = series});
}
