#include "core/gpu_copy.h"

#include "core/dma.h"
#include "core/host_copy.h"
#include "core/launch.h"
#include "core/paging.h"
#include "core/pipeline.h"
#include "core/tuning.h"
#include "core/workers.h"

// The loop is arranged for dst.
static gb_status enqueue_kernels(const gb_device *device, gb_stream stream, const gb_loop *loop,
                                 gb_route route) {
    gb_tiling launches;
    gb_launches_create(loop, &launches);
    for (int64_t index = 0; index < launches.count; index++) {
        gb_launch launch;
        gb_launches_get(&launches, loop, index, route, &launch);
        GB_TRY(gb_stream_launch(device, stream, &launch));
    }
    return GB_OK;
}

typedef struct {
    const gb_device *device;
    const gb_plan *plan;
    const gb_piece_mover *mover;
    gb_tiling pieces; // of a chunk
} gpu_copy;

static gb_status enqueue_whole(const void *context, const gb_chunk *, gb_stream stream) {
    const gpu_copy *copy = context;
    const gb_loop *loop = &copy->plan->loop;
    const gb_route route = copy->plan->route;
    return route != GB_ROUTE_FILL && gb_is_plain_device_copy(loop)
               ? gb_dma_enqueue(copy->device, stream, loop, GB_ON_DEVICE)
               : enqueue_kernels(copy->device, stream, loop, route);
}

gb_status gb_copy_on_gpu(const gb_device *device, const gb_plan *plan) {
    gpu_copy copy;
    copy.device = device;
    copy.plan = plan;
    return gb_pipeline_run(
        &(gb_pipeline){.device = device, .chunks = 1, .enqueue = enqueue_whole, .context = &copy});
}

static void move_plainly(const void *, gb_loop *piece, gb_store store) {
    gb_loop_arrange(piece, GB_DST);
    gb_host_move(piece, store);
}

const gb_piece_mover gb_plain_mover = {move_plainly, nullptr};

static void move_piece(const void *context, const gb_chunk *chunk, int64_t index, gb_store store) {
    const gpu_copy *copy = context;
    gb_loop leg;
    gb_loop piece;
    gb_plan_host_leg(copy->plan, chunk, &leg);
    if (gb_tiling_cut(&copy->pieces, &leg, index, &piece)) {
        copy->mover->move(copy->mover->context, &piece, store);
    }
}

static gb_status enqueue_chunk(const void *context, const gb_chunk *chunk, gb_stream stream) {
    const gpu_copy *copy = context;
    const gb_crossing *crossing = &copy->plan->crossing;
    const bool upload = crossing->host == GB_SRC;
    gb_loop transfer;
    gb_loop kernel;
    if (chunk->mapped && gb_skips_transfer(crossing)) {
        const gb_chunk in_place = {.index = chunk->index, .device = chunk->mapped};
        gb_plan_gpu_legs(copy->plan, &in_place, &transfer, &kernel);
        return enqueue_kernels(copy->device, stream, &kernel, GB_ROUTE_DEVICE);
    }
    gb_plan_gpu_legs(copy->plan, chunk, &transfer, &kernel);
    if (crossing->reorders && !upload) {
        GB_TRY(enqueue_kernels(copy->device, stream, &kernel, GB_ROUTE_DEVICE));
    }
    GB_TRY(gb_dma_enqueue(copy->device, stream, &transfer, upload ? GB_TO_DEVICE : GB_TO_HOST));
    return crossing->reorders && upload
               ? enqueue_kernels(copy->device, stream, &kernel, GB_ROUTE_DEVICE)
               : GB_OK;
}

gb_status gb_enqueue_unstaged(const gb_device *device, gb_stream stream, const gb_plan *plan) {
    gpu_copy copy;
    copy.device = device;
    copy.plan = plan;
    return (gb_route_crosses(plan->route) ? enqueue_chunk : enqueue_whole)(&copy, &(gb_chunk){},
                                                                           stream);
}

// Pages can be faulted in just ahead of a download that goes through its array from end to end.
static gb_status fault_in_now_or_later(const gb_plan *plan, const gb_loop *first_leg,
                                       gb_pipeline *pipeline) {
    const gb_range untouched = gb_untouched_dst(&plan->loop);
    if (gb_thread_count() < GB_OVERLAP_FAULTS_FROM_THREADS ||
        gb_huge_pages(untouched) < GB_OVERLAP_FAULTS_FROM_ROUNDS * (int64_t)gb_thread_count() ||
        !gb_loop_is_dense(first_leg, GB_DST)) {
        return gb_touch(untouched);
    }
    pipeline->untouched = untouched;
    return GB_OK;
}

gb_status gb_copy_across_link(const gb_device *device, const gb_plan *plan,
                              const gb_piece_mover *mover) {
    const gb_crossing *crossing = &plan->crossing;
    gpu_copy copy;
    copy.device = device;
    copy.plan = plan;
    copy.mover = mover;
    gb_pipeline pipeline = {
        .device = device,
        .chunks = crossing->chunks.count,
        .device_bytes = crossing->reorders ? crossing->chunk_bytes : 0,
        .upload = crossing->host == GB_SRC,
        .move_piece = move_piece,
        .enqueue = enqueue_chunk,
        .context = &copy,
    };
    if (crossing->packs) {
        const int64_t wire_size = gb_number_size(crossing->wire.number);
        gb_loop first;
        gb_plan_host_leg(plan, &(gb_chunk){}, &first);
        gb_tiling_create(&first, gb_other_side(crossing->host),
                         gb_piece_bytes(crossing->chunk_bytes) / wire_size, pipeline.upload,
                         &copy.pieces);
        pipeline.pinned_bytes = crossing->chunk_bytes;
        pipeline.pieces = copy.pieces.count;
        pipeline.host_bytes =
            crossing->bytes / wire_size * gb_loop_itemsize(&plan->loop, crossing->host);
        GB_TRY(pipeline.upload ? GB_OK : fault_in_now_or_later(plan, &first, &pipeline));
        pipeline.needs_few_threads = !pipeline.upload && crossing->bytes > GB_MAX_RING &&
                                     pipeline.untouched.size == 0 && !gb_loop_converts(&first) &&
                                     gb_loop_is_dense(&first, GB_DST);
    }
    return gb_pipeline_run(&pipeline);
}
