#include "core/plan.h"

#include "core/dma.h"
#include "core/overlap.h"
#include "core/tuning.h"

#include <math.h>

static bool copies_onto_itself(const gb_loop *loop) {
    for (int i = 0; i < loop->ndim; i++) {
        if (loop->axes[i].stride[GB_DST] != loop->axes[i].stride[GB_SRC]) {
            return false;
        }
    }
    return loop->address[GB_DST] == loop->address[GB_SRC] && !gb_loop_converts(loop);
}

gb_route gb_plan_route(const gb_loop *loop, const gb_place places[2]) {
    if (gb_loop_items(loop) == 0 || copies_onto_itself(loop)) {
        return GB_ROUTE_NOTHING;
    }
    if (gb_sides_overlap(loop, GB_DST, loop, GB_SRC)) {
        return GB_ROUTE_OVERLAP;
    }
    const bool from_gpu = places[GB_SRC].space == GB_ON_GPU;
    if (places[GB_DST].space != GB_ON_GPU) {
        return from_gpu ? GB_ROUTE_DOWNLOAD : GB_ROUTE_HOST;
    }
    if (!from_gpu) {
        return gb_loop_fill_size(loop) > 0 ? GB_ROUTE_FILL : GB_ROUTE_UPLOAD;
    }
    return places[GB_DST].gpu == places[GB_SRC].gpu ? GB_ROUTE_DEVICE : GB_ROUTE_RELAY;
}

gb_type gb_wire_type(const gb_loop *loop, gb_side host) {
    const gb_side gpu = gb_other_side(host);
    return loop->type[gb_loop_itemsize(loop, gpu) < gb_loop_itemsize(loop, host) ? gpu : host];
}

int64_t gb_chunk_bytes(int64_t bytes) {
    const int64_t ideal = (int64_t)sqrt((double)bytes * (double)GB_CHUNK_SCALE);
    return gb_clamp(ideal, GB_CHUNK_SCALE, GB_MAX_CHUNK);
}

bool gb_kernel_downloads(gb_side host, int64_t bytes) {
    return host == GB_DST && bytes <= GB_MAX_KERNEL_DOWNLOAD;
}

bool gb_is_plain_device_copy(const gb_loop *loop) {
    return !gb_loop_converts(loop) && gb_loop_run(loop) == gb_loop_items(loop) &&
           (loop->address[GB_DST] | loop->address[GB_SRC]) % GB_VECTOR_BYTES == 0;
}

// Whether the copy engine can move a chunk straight between `side` and staging.
static bool reaches_directly(const gb_loop *chunk, gb_side side, const gb_crossing *crossing,
                             int64_t max_pitch) {
    gb_loop transfer;
    gb_loop_copy(&transfer, chunk);
    gb_loop_stage(&transfer, gb_other_side(side), 0, crossing->wire, crossing->host == GB_SRC);
    gb_loop_arrange(&transfer, crossing->host);
    return gb_dma_suits(&transfer, max_pitch);
}

// What src repeats crosses once, so only a kernel can spread it out.
static bool spreads(const gb_loop *loop, const gb_crossing *crossing) {
    return crossing->bytes < gb_loop_items(loop) * gb_number_size(crossing->wire.number);
}

// Cuts a crossing into chunks of at most that size, and finds the legs that they need.
static void plan_chunks(const gb_loop *loop, const gb_place places[2], int64_t max_bytes,
                        gb_crossing *out) {
    const gb_side gpu = gb_other_side(out->host);
    const int64_t max_pitch = places[gpu].gpu->max_pitch;
    const bool upload = out->host == GB_SRC;
    gb_loop chunk;
    gb_tiling_create(loop, gpu, max_bytes / gb_number_size(out->wire.number), upload, &out->chunks);
    gb_tiling_cut(&out->chunks, loop, 0, &chunk);
    out->packs = places[out->host].space != GB_PAGE_LOCKED ||
                 !reaches_directly(&chunk, out->host, out, max_pitch);
    out->reorders =
        !out->packs || spreads(loop, out) || !reaches_directly(&chunk, gpu, out, max_pitch);
    out->chunk_bytes = gb_loop_stage(&chunk, gpu, 0, out->wire, upload);
}

// Sorts the loop for the side in whose order it crosses, and counts the bytes that do.
static void start_crossing(gb_loop *loop, gb_side order, gb_type wire, gb_crossing *out) {
    gb_loop_sort(loop, order);
    gb_loop staged;
    gb_loop_copy(&staged, loop);
    out->wire = wire;
    out->spares_host = false;
    out->bytes = gb_loop_stage(&staged, gb_other_side(out->host), 0, wire, out->host == GB_SRC);
}

// Launching a kernel takes longer than the host needs for a few items, which then cross in the
// GPU's order and type.
static void spare_the_kernel(gb_loop *loop, const gb_place places[2], gb_crossing *out) {
    const gb_side gpu = gb_other_side(out->host);
    if (gb_loop_steps(loop) > GB_MAX_HOST_ARRANGED_STEPS ||
        gb_loop_items(loop) * gb_loop_itemsize(loop, gpu) > GB_MAX_HOST_ARRANGED) {
        return;
    }
    gb_loop arranged;
    gb_loop_copy(&arranged, loop);
    gb_crossing simpler;
    simpler.host = out->host;
    start_crossing(&arranged, gpu, loop->type[gpu], &simpler);
    plan_chunks(&arranged, places, GB_MAX_HOST_ARRANGED, &simpler);
    if (!simpler.reorders) {
        gb_loop_copy(loop, &arranged);
        *out = simpler;
    }
}

// Lets the host's type cross, though it is the wider, if the host then has nothing to do.
static void spare_the_host(gb_loop *loop, gb_side host, const gb_place places[2],
                           gb_crossing *out) {
    gb_crossing wide;
    wide.host = host;
    start_crossing(loop, host, loop->type[host], &wide);
    if (wide.bytes < GB_MIN_WIDE_CROSSING) {
        return;
    }
    plan_chunks(loop, places, GB_MAX_CHUNK, &wide);
    if (!wide.packs) {
        *out = wide;
        out->spares_host = true;
    }
}

static void plan_crossing(gb_loop *loop, gb_side host, const gb_place places[2], int threads,
                          gb_crossing *out) {
    const gb_side gpu = gb_other_side(host);
    out->host = host;
    start_crossing(loop, host, gb_wire_type(loop, host), out);
    out->packs = places[host].space != GB_PAGE_LOCKED;
    if (!out->packs && !spreads(loop, out) && gb_dma_suits(loop, places[gpu].gpu->max_pitch)) {
        out->reorders = false;
        out->chunk_bytes = out->bytes;
        gb_tiling_create(loop, gpu, out->bytes, host == GB_SRC, &out->chunks);
        return;
    }
    // Small chunks only serve to overlap the host's leg with the link's.
    if (!out->packs) {
        plan_chunks(loop, places, GB_MAX_CHUNK, out);
        if (threads < GB_MIN_CONVERTING_THREADS && !gb_same_type(out->wire, loop->type[host])) {
            spare_the_host(loop, host, places, out);
        }
    }
    if (out->packs) {
        plan_chunks(loop, places, gb_chunk_bytes(out->bytes), out);
    }
    if (out->reorders) {
        spare_the_kernel(loop, places, out);
    }
}

void gb_plan_copy(const gb_loop *loop, const gb_place places[2], int threads, gb_plan *out) {
    gb_loop_copy(&out->loop, loop);
    out->route = gb_plan_route(loop, places);
    if (gb_route_crosses(out->route)) {
        plan_crossing(&out->loop, out->route == GB_ROUTE_UPLOAD ? GB_SRC : GB_DST, places, threads,
                      &out->crossing);
    }
}

bool gb_crosses_unstaged(const gb_plan *plan) {
    return gb_route_crosses(plan->route) && !plan->crossing.packs && !plan->crossing.reorders;
}

bool gb_skips_transfer(const gb_crossing *crossing) {
    return crossing->reorders && crossing->packs &&
           gb_kernel_downloads(crossing->host, crossing->bytes);
}

void gb_plan_host_leg(const gb_plan *plan, const gb_chunk *chunk, gb_loop *out) {
    const gb_crossing *crossing = &plan->crossing;
    gb_tiling_cut(&crossing->chunks, &plan->loop, chunk->index, out);
    gb_loop_stage(out, gb_other_side(crossing->host), chunk->pinned, crossing->wire,
                  crossing->host == GB_SRC);
}

void gb_plan_gpu_legs(const gb_plan *plan, const gb_chunk *chunk, gb_loop *out_transfer,
                      gb_loop *out_kernel) {
    const gb_crossing *crossing = &plan->crossing;
    const gb_side host = crossing->host;
    const bool upload = host == GB_SRC;
    gb_tiling_cut(&crossing->chunks, &plan->loop, chunk->index, out_transfer);
    if (crossing->reorders) {
        gb_loop_copy(out_kernel, out_transfer);
        gb_loop_stage(out_kernel, host, chunk->device, crossing->wire, upload);
        gb_loop_arrange(out_kernel, GB_DST);
        gb_loop_stage(out_transfer, gb_other_side(host), chunk->device, crossing->wire, upload);
    }
    if (crossing->packs) {
        gb_loop_stage(out_transfer, host, chunk->pinned, crossing->wire, upload);
    }
    gb_loop_arrange(out_transfer, host);
}
