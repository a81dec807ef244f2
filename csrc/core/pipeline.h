// Runs chunks through a ring of staging slots, so that the host works on some while others travel.
//
// Only the calling thread talks to the driver; workers just move pieces of chunks. Chunks take
// turns on two streams, so one chunk's kernel runs beside the next one's transfer.
#pragma once

#include "core/host_lines.h"
#include "core/plan.h"

typedef struct {
    const gb_device *device;
    int64_t chunks;
    int64_t pinned_bytes, device_bytes; // the slots that a chunk needs; either may be 0

    // The host's part, if it has one: before each chunk's GPU work in an upload, or else after it.
    bool upload;
    int64_t pieces;     // per chunk
    int64_t host_bytes; // in all
    bool needs_few_threads;
    gb_range untouched; // new memory that the chunks fill in order, to be faulted in ahead of them
    void (*move_piece)(const void *context, const gb_chunk *, int64_t piece, gb_store);

    gb_status (*enqueue)(const void *context, const gb_chunk *, gb_stream);
    const void *context;
} gb_pipeline;

// Nothing is left running when this returns, even with an error.
gb_status gb_pipeline_run(const gb_pipeline *);
