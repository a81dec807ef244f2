// A loop as work for the copy engine.
#pragma once

#include "core/loop.h"

// Whether the copy engine moves this arranged loop across the link at full speed.
bool gb_dma_suits(const gb_loop *, int64_t max_pitch);

// Queues any arranged loop that converts nothing, in as many transfers as it takes.
gb_status gb_dma_enqueue(const gb_device *, gb_stream, const gb_loop *, gb_direction);
