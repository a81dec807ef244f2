// The crossovers and sizes that were measured rather than derived. docs/architecture.md says how.
#pragma once

#include "common/prelude.h"

// A staged copy of n bytes travels in chunks of about sqrt(n * GB_CHUNK_SCALE): small enough for
// the link to start early, and large enough to hide the cost of each transfer.
constexpr int64_t GB_CHUNK_SCALE = 128 * GB_KIB;
constexpr int64_t GB_MAX_CHUNK = 4 * GB_MIB;
constexpr int64_t GB_MAX_RING = 32 * GB_MIB;

// What a thread claims at a time. With small pieces, the first chunk is ready sooner.
constexpr int GB_PIECES_PER_CHUNK = 64;
constexpr int64_t GB_MIN_PIECE = 16 * GB_KIB;
constexpr int64_t GB_MAX_PIECE = 128 * GB_KIB;
constexpr int64_t GB_MAX_PIECE_OF_FEW = 512 * GB_KIB;
constexpr int64_t GB_MIN_FILE_PIECE = 64 * GB_KIB;
// The least work that repays another thread, and how many of them saturate the host's memory.
constexpr int64_t GB_BYTES_PER_THREAD = 32 * GB_KIB;
constexpr int GB_MAX_THREADS = 15;
// The link is slow to write what is still in a core's cache, so a plain download that goes round
// the ring is fastest with so few threads that their caches hold well under all of it.
constexpr int GB_MAX_PLAIN_DOWNLOAD_THREADS = 10;
// A copy on the host that costs less than this is brief: it is over before another thread could
// help, or take over the GIL. Its start, and each step of its loop, cost as much as so many bytes.
constexpr int64_t GB_MAX_BRIEF = 256 * GB_KIB;
constexpr int64_t GB_BYTES_PER_START = GB_KIB;
constexpr int GB_BYTES_PER_STEP = 8;
// How long an idle worker stays awake for the next call.
constexpr int GB_WORKER_SPIN_NS = 300000;
// A smaller job than this does not repay waking them, unless it follows another this soon.
constexpr int64_t GB_WAKE_FROM = 512 * GB_KIB;
constexpr int GB_FREQUENT_NS = 1000000;

// A copy in the background is short up to these sizes, about half a millisecond's worth.
constexpr int64_t GB_MAX_SHORT = 16 * GB_MIB;
constexpr int GB_MAX_SHORT_STEPS = 1 << 20;
constexpr int64_t GB_MAX_SHORT_ON_DEVICE = 512 * GB_MIB;
// How often a runner looks for another after one, and for how long.
constexpr int GB_DOZE_NS = 50000;
constexpr int GB_DOZE_FOR_NS = 1000000;

// How long a call runs before it checks for an interruption, or lets others have its staging. A
// check can cost 5 ms, in which another thread has to give up the GIL.
constexpr int GB_STRETCH_NS = 40000000;

// Chunks and pieces are at least this long on the fastest axes of the side that they do not follow.
constexpr int GB_MIN_CROSS_RUN = 256;

// From these sizes on, the host writes past its caches.
constexpr int64_t GB_STREAM_PACKING_FROM = 64 * GB_KIB;
constexpr int64_t GB_STREAM_UNPACKING_FROM = GB_MIB;
constexpr int64_t GB_STREAM_RESULTS_FROM = 32 * GB_MIB;

// An upload leaves a chunk in the shared cache if this many before it have yet to arrive.
constexpr int GB_SHARE_FROM_LEAD = 2;

// A download into new memory faults it in on the way, if it has this many threads, and this many
// huge pages for each.
constexpr int GB_OVERLAP_FAULTS_FROM_THREADS = 8;
constexpr int GB_OVERLAP_FAULTS_FROM_ROUNDS = 3;
// How many it keeps ahead for each. Faults take so long that the caller only helps if the workers
// fall behind.
constexpr int GB_WORKER_FAULT_ROUNDS = 2;
constexpr int GB_CALLER_FAULT_ROUNDS = 1;
// From this size on, a download avoids the staging that the last few have used.
constexpr int64_t GB_ROTATE_STAGING_FROM = 256 * GB_KIB;

// A crossing is arranged wholly by the host, if that saves a kernel, up to this size and this many
// runs or converted items.
constexpr int64_t GB_MAX_HOST_ARRANGED = 64 * GB_KIB;
constexpr int GB_MAX_HOST_ARRANGED_STEPS = 4096;

// Handing over from a kernel to the copy engine takes up to 9 us, so up to this size a download's
// kernel writes across the link itself. Reading across it gains little.
constexpr int64_t GB_MAX_KERNEL_DOWNLOAD = 512 * GB_KIB;

// Fewer threads than this convert page-locked memory more slowly than the link carries the wider
// type. From this size on, that costs more than a kernel.
constexpr int GB_MIN_CONVERTING_THREADS = 5;
constexpr int64_t GB_MIN_WIDE_CROSSING = GB_MIB;

// The copy engine pays for each row and each call, so it only gets wide rows, or few, in large
// boxes.
constexpr int GB_DMA_MIN_ROW = 128;
constexpr int GB_DMA_FEW_ROWS = 512;
constexpr int64_t GB_DMA_MIN_BOX = 256 * GB_KIB;
constexpr int64_t GB_DMA_MIN_PLANE = 4 * GB_KIB;

// A transposing kernel takes 2 us longer to start than a strided one, whose scattered reads come
// from the GPU's cache. Those of a peer's memory each cross a link.
constexpr int GB_MIN_TILED_ITEMS = 1 << 19;
constexpr int GB_MIN_TILED_PEER_ITEMS = 4096;

// copy_many batches copies up to these sizes.
constexpr int64_t GB_MAX_BATCHED_PAGEABLE = 16 * GB_MIB;
constexpr int64_t GB_MAX_BATCHED = 256 * GB_KIB;
// On a GPU it bundles them up to the first size. That has no transposing kernel, which copies in
// runs of so many items do not miss, so they go up to the second.
constexpr int64_t GB_MAX_BUNDLED = 2 * GB_MIB;
constexpr int GB_MIN_BUNDLED_RUN = 128;
constexpr int64_t GB_MAX_BUNDLED_RUNS = 16 * GB_MIB;
// Workers only get independent copies on the host, so finding out has to pay: the copies cost this
// much on average, and each comparison of two needs this much more.
constexpr int64_t GB_MIN_SHARED_COPY = 4 * GB_KIB;
constexpr int64_t GB_BYTES_PER_COMPARISON = 16 * GB_KIB;

// When a worker asks the driver about the arrays of a stack while they are already being read.
constexpr int GB_READ_EARLY_FROM_ARRAYS = 128;
constexpr int GB_READ_EARLY_FROM_THREADS = 6;
constexpr int64_t GB_MAX_READ_EARLY = 32 * GB_KIB;
