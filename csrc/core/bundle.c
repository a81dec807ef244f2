#include "core/bundle.h"

#include "core/launch.h"
#include "core/pipeline.h"

// Between chunks, a long batch can be interrupted.
enum { CHUNK_COPIES = 32 * GB_BUNDLE_COPIES };

// Takes copies from `next` on for as long as they fit, and returns the first that is left.
static int64_t fill_bundle(const gb_batch *batch, int64_t next, gb_launch *out) {
    gb_bundle_args *bundle = &out->args.bundle;
    out->kernel = gb_copy_bundle_id;
    out->blocks = out->shared_bytes = bundle->count = 0;
    for (int64_t offset = 0; next < batch->end && bundle->count < GB_BUNDLE_COPIES; next++) {
        gb_entry entry;
        gb_entry_for(&gb_copy_list_at(batch->copies, next)->loop, out->kernel, &entry);
        const int64_t bytes = gb_entry_bytes(entry.walk.ndim);
        if (offset + bytes > GB_BUNDLE_BYTES) {
            break;
        }
        memcpy(bundle->entries + offset, &entry, bytes);
        bundle->first_blocks[bundle->count] = out->blocks;
        bundle->offsets[bundle->count++] = (uint16_t)offset;
        out->blocks += gb_walk_blocks(&entry.walk);
        offset += bytes;
    }
    return next;
}

gb_status gb_bundles_enqueue(const gb_batch *batch, gb_stream stream) {
    for (int64_t next = batch->begin; next < batch->end;) {
        gb_launch launch;
        next = fill_bundle(batch, next, &launch);
        GB_TRY(gb_stream_launch(batch->device, stream, &launch));
    }
    return GB_OK;
}

static gb_status enqueue_chunk(const void *context, const gb_chunk *chunk, gb_stream stream) {
    gb_batch part = *(const gb_batch *)context;
    part.begin += chunk->index * CHUNK_COPIES;
    part.end = gb_min(part.end, part.begin + CHUNK_COPIES);
    return gb_bundles_enqueue(&part, stream);
}

gb_status gb_bundles_run(const gb_batch *batch) {
    return gb_pipeline_run(&(gb_pipeline){
        .device = batch->device,
        .chunks = gb_ceil_div(batch->end - batch->begin, CHUNK_COPIES),
        .enqueue = enqueue_chunk,
        .context = batch,
    });
}
