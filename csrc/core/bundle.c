#include "core/bundle.h"

#include "core/independence.h"
#include "core/launch.h"
#include "core/tuning.h"

static bool suits_bundle(const gb_copy *copy) {
    const gb_loop *loop = &copy->loop;
    const int64_t most_bytes =
        gb_loop_run(loop) >= GB_MIN_BUNDLED_RUN ? GB_MAX_BUNDLED_RUNS : GB_MAX_BUNDLED;
    return gb_loop_items(loop) * gb_loop_itemsize(loop, GB_DST) <= most_bytes &&
           gb_plan_route(loop, copy->places) == GB_ROUTE_DEVICE;
}

// Shortens the batch until its copies are independent, or there is only one.
static gb_status keep_independent(gb_batch *batch) {
    for (; batch->end - batch->begin > 1; batch->end -= (batch->end - batch->begin) / 2) {
        bool independent = false;
        GB_TRY(gb_gpu_batch_is_independent(batch, &independent));
        if (independent) {
            break;
        }
    }
    return GB_OK;
}

// Takes the batch's copies for as long as they fit.
static void fill_bundle(const gb_batch *batch, gb_launch *out) {
    gb_bundle_args *bundle = &out->args.bundle;
    out->kernel = gb_copy_bundle_id;
    out->blocks = out->shared_bytes = bundle->count = 0;
    for (int64_t next = batch->begin, offset = 0; next < batch->end; next++) {
        gb_entry entry;
        gb_entry_for(&gb_copy_list_at(batch->copies, next)->loop, out->kernel, &entry);
        const int64_t bytes = gb_entry_bytes(entry.walk.ndim);
        if (offset + bytes > GB_BUNDLE_BYTES) {
            return;
        }
        memcpy(bundle->entries + offset, &entry, bytes);
        bundle->first_blocks[bundle->count] = out->blocks;
        bundle->offsets[bundle->count++] = (uint16_t)offset;
        out->blocks += gb_walk_blocks(&entry.walk);
        offset += bytes;
    }
}

gb_status gb_bundle_enqueue(const gb_copy_list *copies, int64_t begin, int64_t end,
                            gb_stream stream, int64_t *out_count) {
    gb_batch batch = {copies, begin, begin, GB_ROUTE_DEVICE,
                      gb_copy_list_at(copies, begin)->places[GB_DST].gpu};
    while (batch.end < gb_min(end, begin + GB_BUNDLE_COPIES) &&
           suits_bundle(gb_copy_list_at(copies, batch.end))) {
        batch.end++;
    }
    GB_TRY(keep_independent(&batch));
    *out_count = 0;
    if (batch.end - begin < 2) {
        return GB_OK;
    }
    gb_launch launch;
    fill_bundle(&batch, &launch);
    *out_count = launch.args.bundle.count;
    return gb_stream_launch(batch.device, stream, &launch);
}
