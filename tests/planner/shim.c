// Flattens the planner's answers for ctypes, and stands in for the one backend call that it makes.
#include "core/dma.h"
#include "core/launch.h"
#include "core/plan.h"
#include "core/tuning.h"

#define NAME(name) #name,
static const char *const number_names[] = {GB_NUMBERS(NAME)};
static const char *const kernel_names[] = {GB_KERNELS(NAME)};
static const char *const route_names[] = {
    [GB_ROUTE_NOTHING] = "nothing", [GB_ROUTE_OVERLAP] = "overlap",   [GB_ROUTE_HOST] = "host",
    [GB_ROUTE_FILL] = "fill",       [GB_ROUTE_DEVICE] = "device",     [GB_ROUTE_PEER] = "peer",
    [GB_ROUTE_RELAY] = "relay",     [GB_ROUTE_DOWNLOAD] = "download", [GB_ROUTE_UPLOAD] = "upload",
};

static const gb_device gpus[] = {
    {.index = 0, .max_pitch = INT32_MAX},
    {.index = 1, .max_pitch = INT32_MAX},
};
// In the order of Place, in __init__.py.
static const gb_place places[] = {
    {GB_PAGEABLE, nullptr},
    {GB_PAGE_LOCKED, &gpus[0]},
    {GB_ON_GPU, &gpus[0]},
    {GB_ON_GPU, &gpus[1]},
};

const int64_t shim_loop_bytes = sizeof(gb_loop);
const int64_t shim_plan_bytes = sizeof(gb_plan);
const int64_t shim_max_chunk = GB_MAX_CHUNK;
const int64_t shim_number_count = GB_COUNT_OF(number_names);

const char *shim_number_name(int number) {
    return number_names[number];
}

typedef struct {
    const char *route;
    // The rest is only set in an upload or a download.
    gb_type wire;
    bool packs, reorders;
    int64_t bytes, chunk_bytes, chunks;
} plan_summary;

void shim_plan(const gb_loop *loop, int dst_place, int src_place, int threads, gb_plan *plan,
               plan_summary *out) {
    gb_plan_copy(loop, (gb_place[]){places[dst_place], places[src_place]}, threads, plan);
    out->route = route_names[plan->route];
    if (gb_route_crosses(plan->route)) {
        out->wire = plan->crossing.wire;
        out->packs = plan->crossing.packs;
        out->reorders = plan->crossing.reorders;
        out->bytes = plan->crossing.bytes;
        out->chunk_bytes = plan->crossing.chunk_bytes;
        out->chunks = plan->crossing.chunks.count;
    }
}

typedef struct {
    const char *kernel;
    int64_t word;     // the bytes of each unit of a copy
    int64_t units;    // of a strided kernel
    int64_t unrolled; // its axis
    bool aligned;     // whether a conversion accesses whole items
} launch_summary;

void shim_first_launch(const gb_loop *loop, const char *route_name, launch_summary *out) {
    gb_route route = GB_ROUTE_NOTHING;
    while (strcmp(route_names[route], route_name) != 0) {
        route++;
    }
    gb_loop readable = *loop;
    const gb_bits value = {0, 0};
    if (route == GB_ROUTE_FILL) {
        readable.address[GB_SRC] = (uintptr_t)&value;
    }
    gb_tiling launches;
    gb_launch launch;
    gb_launches_create(&readable, &launches);
    gb_launches_get(&launches, &readable, 0, route, &launch);
    const char *kernel = kernel_names[launch.kernel];
    if (launch.kernel == gb_copy_tiles_id || launch.kernel == gb_convert_tiles_id) {
        *out = (launch_summary){kernel, launch.args.tiles.item, 0, 0, true};
    } else {
        const gb_entry *entry = &launch.args.strided.entry;
        const gb_walk *walk = &entry->walk;
        const int64_t lines = walk->threads / entry->axes[walk->unrolled].extent.value;
        *out = (launch_summary){kernel, walk->word, lines * walk->unrolled_extent, walk->unrolled,
                                walk->aligned};
    }
}

// The shim's streams only keep a tally of what they are given.
struct CUstream_st {
    int64_t rows, bytes;
};

gb_status gb_stream_transfer(gb_stream stream, const gb_dma_box *box) {
    stream->rows += box->rows * box->planes;
    stream->bytes += box->width * box->rows * box->planes;
    return GB_OK;
}

gb_status shim_enqueue(const gb_loop *loop, gb_stream stream) {
    return gb_dma_enqueue(&gpus[0], stream, loop, GB_TO_DEVICE);
}
