// Running a planned copy that involves a GPU.
#pragma once

#include "core/host_lines.h"
#include "core/plan.h"

// Does the host's leg for a piece of a chunk, which has the plan's axes and may be changed.
typedef struct {
    void (*move)(const void *context, gb_loop *piece, gb_store store);
    const void *context;
} gb_piece_mover;

extern const gb_piece_mover gb_plain_mover;

// These two are complete on return.

// The fill, device and peer routes, on dst's GPU.
gb_status gb_copy_on_gpu(const gb_device *, const gb_plan *);

// The upload and download routes.
gb_status gb_copy_across_link(const gb_device *, const gb_plan *, const gb_piece_mover *);

// Only queues a fill, a copy on the device, or a crossing that neither packs nor reorders. It is
// called inside GB_ENTER.
gb_status gb_enqueue_unstaged(const gb_device *, gb_stream, const gb_plan *);
