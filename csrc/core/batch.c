// The copies are cut into parts, and the parts grouped into the chunks of a pipeline. A chunk's
// slot holds its parts' data, and then a table from which one kernel moves each part on the GPU.
// Where the parts lie side by side there, as in a stack, one plain transfer does instead.
#include "core/batch.h"

#include "core/growing.h"
#include "core/host_copy.h"
#include "core/launch.h"
#include "core/pipeline.h"
#include "core/tuning.h"
#include "core/workers.h"

#include <stdlib.h>

static constexpr int64_t MAX_PART_BYTES = 64 * GB_KIB;
enum { MAX_BLOCKS_PER_PART = 16 };
enum { WHOLE = -1 }; // as a tile: the copy just as it is

typedef struct {
    int64_t copy, tile;
    int64_t offset; // of its data in the slot
} batch_part;

typedef struct {
    int64_t first_part, parts;
    int64_t data_bytes;
    uintptr_t run_start; // on the GPU, if the parts form one run there, and otherwise 0
} batch_chunk;

typedef struct {
    const gb_batch *batch;
    gb_side host; // whose memory the parts follow
    batch_part *parts;
    batch_chunk *chunks;
    int64_t part_count, chunk_count, parts_capacity, chunks_capacity;
    int64_t data_bytes; // in all
    int64_t chunk_bytes, slot_bytes, entry_bytes, pieces;
} batch_run;

static gb_side host_side(gb_route route) {
    return route == GB_ROUTE_DOWNLOAD ? GB_DST : GB_SRC;
}

static bool repeats_src(const gb_loop *loop) {
    for (int i = 0; i < loop->ndim; i++) {
        if (loop->axes[i].stride[GB_SRC] == 0) {
            return true;
        }
    }
    return false;
}

// GB_ROUTE_NOTHING for a copy that is better off alone.
static gb_route batched_route(const gb_copy *copy, const gb_device **out_device) {
    const gb_loop *loop = &copy->loop;
    gb_route route = gb_plan_route(loop, copy->places);
    if (route == GB_ROUTE_HOST) {
        *out_device = nullptr;
        return gb_host_cost(loop) < GB_MAX_BRIEF ? route : GB_ROUTE_NOTHING;
    }
    route = route == GB_ROUTE_FILL ? GB_ROUTE_UPLOAD : route;
    *out_device = copy->places[gb_other_side(host_side(route))].gpu;
    // A larger copy still gains from not draining the pipeline, if it has to be packed anyway.
    const bool packed = copy->places[host_side(route)].space == GB_PAGEABLE && !repeats_src(loop);
    const bool small = gb_loop_items(loop) * gb_loop_itemsize(loop, GB_DST) <=
                       (packed ? GB_MAX_BATCHED_PAGEABLE : GB_MAX_BATCHED);
    return small && gb_route_crosses(route) ? route : GB_ROUTE_NOTHING;
}

gb_batch gb_batch_starting_at(const gb_copy_list *copies, int64_t begin, int64_t end) {
    gb_batch batch = {.copies = copies, .begin = begin, .end = begin + 1};
    batch.route = batched_route(gb_copy_list_at(copies, begin), &batch.device);
    const gb_device *device = nullptr;
    while (batch.route != GB_ROUTE_NOTHING && batch.end < end &&
           batched_route(gb_copy_list_at(copies, batch.end), &device) == batch.route &&
           device == batch.device) {
        batch.end++;
    }
    return batch;
}

static int64_t wire_size(const batch_run *run, const gb_loop *loop) {
    return gb_number_size(gb_wire_type(loop, run->host).number);
}

static int64_t data_bytes(const batch_run *run, const gb_loop *loop) {
    return gb_loop_items(loop) * wire_size(run, loop);
}

// A copy in the order in which it is staged, and how it is cut into parts.
static void tile_copy(const batch_run *run, int64_t index, gb_loop *out_loop,
                      gb_tiling *out_tiling) {
    gb_loop_copy(out_loop, &gb_copy_list_at(run->batch->copies, index)->loop);
    gb_loop_sort(out_loop, run->host);
    const int64_t max_items = MAX_PART_BYTES >> __builtin_ctzll(wire_size(run, out_loop));
    gb_tiling_create(out_loop, gb_other_side(run->host), max_items, false, out_tiling);
}

static int64_t table_offset(const batch_chunk *chunk) {
    return gb_round_up(chunk->data_bytes, GB_VECTOR_BYTES);
}

static int64_t table_bytes(const batch_run *run, int64_t parts) {
    return parts * run->entry_bytes;
}

// Whether a part, placed at `offset`, continues the run that the chunk's parts form on the GPU.
static bool extends_run(const batch_run *run, const batch_chunk *chunk, const batch_part *part,
                        const gb_loop *loop) {
    const gb_side gpu = gb_other_side(run->host);
    const gb_copy_list *copies = run->batch->copies;
    // Separate allocations can happen to touch, but no transfer may span two.
    const gb_allocation *allocation = gb_copy_list_at(copies, part->copy)->allocations[gpu];
    return part->offset == chunk->data_bytes &&
           loop->address[gpu] == chunk->run_start + part->offset && allocation &&
           allocation ==
               gb_copy_list_at(copies, run->parts[chunk->first_part].copy)->allocations[gpu] &&
           gb_loop_is_dense(loop, gpu) &&
           gb_same_type(loop->type[gpu], gb_wire_type(loop, run->host));
}

static gb_status add_part(batch_run *run, int64_t copy, int64_t tile, const gb_loop *loop) {
    GB_TRY(GB_RESERVE(run->parts, run->parts_capacity, run->part_count + 1));
    GB_TRY(GB_RESERVE(run->chunks, run->chunks_capacity, run->chunk_count + 1));
    const int64_t bytes = data_bytes(run, loop);
    batch_chunk *chunk = run->chunk_count > 0 ? &run->chunks[run->chunk_count - 1] : nullptr;
    if (!chunk ||
        table_offset(chunk) + bytes + GB_VECTOR_BYTES + table_bytes(run, chunk->parts + 1) >
            run->chunk_bytes) {
        chunk = &run->chunks[run->chunk_count++];
        *chunk = (batch_chunk){.first_part = run->part_count,
                               .run_start = loop->address[gb_other_side(run->host)]};
    }
    // Aligned only as far as its own size is, so that parts of one size leave no gaps.
    const int64_t alignment = gb_alignment_of(bytes, GB_VECTOR_BYTES);
    batch_part *part = &run->parts[run->part_count++];
    *part = (batch_part){copy, tile, (chunk->data_bytes + alignment - 1) & -alignment};
    chunk->run_start = extends_run(run, chunk, part, loop) ? chunk->run_start : 0;
    chunk->data_bytes = part->offset + bytes;
    chunk->parts++;
    run->slot_bytes = gb_max(run->slot_bytes, table_offset(chunk) + table_bytes(run, chunk->parts));
    return GB_OK;
}

static gb_status add_parts_of(batch_run *run, int64_t copy) {
    const gb_loop *loop = &gb_copy_list_at(run->batch->copies, copy)->loop;
    const int64_t items = gb_loop_items(loop);
    // Most are short, and have no order to find.
    if (items * wire_size(run, loop) <= MAX_PART_BYTES &&
        (run->host == GB_DST || gb_loop_run(loop) == items)) {
        return add_part(run, copy, WHOLE, loop);
    }
    gb_loop whole;
    gb_tiling tiling;
    tile_copy(run, copy, &whole, &tiling);
    for (int64_t tile = 0; tile < tiling.count; tile++) {
        gb_loop part;
        gb_tiling_cut(&tiling, &whole, tile, &part);
        GB_TRY(add_part(run, copy, tile, &part));
    }
    return GB_OK;
}

static gb_status group_into_chunks(batch_run *run) {
    const gb_batch *batch = run->batch;
    int64_t axes = 1;
    for (int64_t copy = batch->begin; copy < batch->end; copy++) {
        const gb_loop *loop = &gb_copy_list_at(batch->copies, copy)->loop;
        run->data_bytes += data_bytes(run, loop);
        // When the host converts, the GPU moves bytes, which takes one more axis.
        axes = gb_max(axes, loop->ndim + gb_loop_converts(loop));
    }
    run->entry_bytes = gb_entry_bytes(gb_min(axes, GB_KERNEL_AXES));
    run->chunk_bytes =
        gb_chunk_bytes(run->data_bytes + table_bytes(run, batch->end - batch->begin));
    for (int64_t copy = batch->begin; copy < batch->end; copy++) {
        GB_TRY(add_parts_of(run, copy));
    }
    return GB_OK;
}

// A part, with one of its sides replaced by its data in `slot`.
static void staged_part(const batch_run *run, int64_t index, gb_side side, uintptr_t slot,
                        gb_loop *out) {
    const batch_part *part = &run->parts[index];
    if (part->tile == WHOLE) {
        gb_loop_copy(out, &gb_copy_list_at(run->batch->copies, part->copy)->loop);
    } else {
        gb_loop whole;
        gb_tiling tiling;
        tile_copy(run, part->copy, &whole, &tiling);
        gb_tiling_cut(&tiling, &whole, part->tile, out);
    }
    gb_loop_stage(out, side, slot + part->offset, gb_wire_type(out, run->host), false);
    gb_loop_arrange(out, GB_DST);
}

static void move_piece(const void *context, const gb_chunk *slots, int64_t piece, gb_store store) {
    const batch_run *run = context;
    const batch_chunk *chunk = &run->chunks[slots->index];
    const int64_t end = chunk->parts * (piece + 1) / run->pieces;
    for (int64_t part = chunk->parts * piece / run->pieces; part < end; part++) {
        gb_loop loop;
        staged_part(run, chunk->first_part + part, gb_other_side(run->host), slots->pinned, &loop);
        gb_host_move(&loop, store);
    }
}

static gb_status transfer(gb_stream stream, bool upload, uintptr_t pinned, uintptr_t device,
                          int64_t bytes) {
    return gb_stream_transfer(stream, &(gb_dma_box){
                                          .direction = upload ? GB_TO_DEVICE : GB_TO_HOST,
                                          .width = bytes,
                                          .rows = 1,
                                          .planes = 1,
                                          .dst.start = upload ? device : pinned,
                                          .src.start = upload ? pinned : device,
                                      });
}

// The kernel finds the slot at `staging`.
static void write_table(const batch_run *run, const gb_chunk *slots, uintptr_t staging,
                        gb_launch *out) {
    const batch_chunk *chunk = &run->chunks[slots->index];
    char *table = (char *)(slots->pinned + table_offset(chunk));
    int64_t threads = 0;
    for (int64_t part = 0; part < chunk->parts; part++) {
        gb_loop loop;
        staged_part(run, chunk->first_part + part, run->host, staging, &loop);
        gb_entry entry;
        gb_entry_for(&loop, gb_copy_batch_id, &entry);
        memcpy(table + table_bytes(run, part), &entry, gb_entry_bytes(entry.walk.ndim));
        threads += entry.walk.threads;
    }
    const int64_t blocks_per_part =
        gb_min(gb_ceil_div(threads, chunk->parts * GB_BLOCK_THREADS), MAX_BLOCKS_PER_PART);
    out->kernel = gb_copy_batch_id;
    out->blocks = (uint32_t)(chunk->parts * blocks_per_part);
    out->shared_bytes = 0;
    out->args.batch = (gb_batch_args){staging + table_offset(chunk), (uint32_t)run->entry_bytes,
                                      (uint32_t)blocks_per_part};
}

static gb_status enqueue_chunk(const void *context, const gb_chunk *slots, gb_stream stream) {
    const batch_run *run = context;
    const batch_chunk *chunk = &run->chunks[slots->index];
    const bool upload = run->host == GB_SRC;
    if (chunk->run_start) {
        return transfer(stream, upload, slots->pinned, chunk->run_start, chunk->data_bytes);
    }
    const bool crosses_itself =
        slots->mapped &&
        gb_kernel_downloads(run->host, run->data_bytes + table_bytes(run, run->part_count));
    gb_launch launch;
    write_table(run, slots, crosses_itself ? slots->mapped : slots->device, &launch);
    if (crosses_itself) {
        return gb_stream_launch(run->batch->device, stream, &launch);
    }
    const int64_t begin = upload ? 0 : table_offset(chunk);
    const int64_t end = table_offset(chunk) + table_bytes(run, chunk->parts);
    GB_TRY(transfer(stream, true, slots->pinned + begin, slots->device + begin, end - begin));
    GB_TRY(gb_stream_launch(run->batch->device, stream, &launch));
    return upload ? GB_OK
                  : transfer(stream, false, slots->pinned, slots->device, chunk->data_bytes);
}

static void clear_run(batch_run *run) {
    free(run->parts);
    free(run->chunks);
}

gb_status gb_batch_run(const gb_batch *batch) {
    GB_SCOPED(clear_run) batch_run run = {.batch = batch, .host = host_side(batch->route)};
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see clear_run
    GB_TRY(group_into_chunks(&run));
    run.pieces = gb_ceil_div(run.slot_bytes, gb_piece_bytes(run.slot_bytes));
    return gb_pipeline_run(&(gb_pipeline){
        .device = batch->device,
        .chunks = run.chunk_count,
        .pinned_bytes = run.slot_bytes,
        .device_bytes = run.slot_bytes,
        .upload = run.host == GB_SRC,
        .pieces = run.pieces,
        .host_bytes = run.data_bytes,
        .move_piece = move_piece,
        .enqueue = enqueue_chunk,
        .context = &run,
    });
}
