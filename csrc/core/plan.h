// The planner: from a loop and where its sides live, to a route. It is a pure function.
#pragma once

#include "core/tiling.h"

typedef enum {
    GB_PAGEABLE,
    GB_PAGE_LOCKED, // the copy engine can reach all of it
    GB_ON_GPU,      // device or managed memory
} gb_space;

typedef struct {
    gb_space space;
    const gb_device *gpu; // nullptr if no GPU knows the memory
} gb_place;

typedef enum {
    GB_ROUTE_NOTHING,
    GB_ROUTE_OVERLAP, // two copies, through a temporary
    GB_ROUTE_HOST,
    GB_ROUTE_FILL,
    GB_ROUTE_DEVICE,
    GB_ROUTE_RELAY, // between two GPUs, through the host
    GB_ROUTE_PEER,  // which gb_copy_plan makes of a relay, if dst's GPU can read src's
    GB_ROUTE_UPLOAD,
    GB_ROUTE_DOWNLOAD,
} gb_route;

GB_INLINE bool gb_route_crosses(gb_route route) {
    return route == GB_ROUTE_UPLOAD || route == GB_ROUTE_DOWNLOAD;
}

// How an upload or a download crosses the link. It goes in chunks, each in the host array's order,
// unless it is so small that the host saves a kernel by using the GPU's.
typedef struct {
    gb_side host;
    gb_type wire;        // the type that crosses
    bool packs;          // the host moves each chunk through pinned staging
    bool reorders;       // a kernel moves each chunk, as a rule through device staging
    bool spares_host;    // the wider type crosses only because the host has few threads
    int64_t bytes;       // that cross
    int64_t chunk_bytes; // at most
    gb_tiling chunks;
} gb_crossing;

typedef struct {
    gb_route route;
    gb_loop loop;         // in the order in which it crosses, and otherwise arranged for dst
    gb_crossing crossing; // only in an upload or a download
} gb_plan;

// `loop` is arranged for dst. `threads` is how many the host has for its leg.
gb_route gb_plan_route(const gb_loop *, const gb_place places[2]);
void gb_plan_copy(const gb_loop *, const gb_place places[2], int threads, gb_plan *out);

// Whether it is an upload or a download that the copy engine does alone.
bool gb_crosses_unstaged(const gb_plan *);

// Whether a kernel that gathers so many bytes should write them straight to the pinned staging,
// where it can reach that, rather than leave them to a transfer.
bool gb_kernel_downloads(gb_side host, int64_t bytes);
// Whether a crossing has such a kernel. It still takes device staging, for when it cannot reach.
bool gb_skips_transfer(const gb_crossing *);

typedef struct {
    int64_t index;
    uintptr_t pinned, device; // the staging that it has been given
    uintptr_t mapped;         // where kernels find `pinned`, or 0 if they cannot
} gb_chunk;

// The legs of a chunk's journey. The host's, between its array and pinned staging, keeps the
// chunk's axes so that it can be cut into pieces. The other two are arranged; the kernel's is only
// set if the crossing reorders.
void gb_plan_host_leg(const gb_plan *, const gb_chunk *, gb_loop *out);
void gb_plan_gpu_legs(const gb_plan *, const gb_chunk *, gb_loop *out_transfer,
                      gb_loop *out_kernel);

// The narrower of a loop's two types. On a tie, that of `host`, so that the GPU converts.
gb_type gb_wire_type(const gb_loop *, gb_side host);

// The size of the chunks in which `bytes` should cross the link.
int64_t gb_chunk_bytes(int64_t bytes);

// Whether the copy engine, rather than a kernel, should run a loop that stays on the GPUs.
bool gb_is_plain_device_copy(const gb_loop *);
