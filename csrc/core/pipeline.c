#include "core/pipeline.h"

#include "core/interruption.h"
#include "core/lane.h"
#include "core/paging.h"
#include "core/staging.h"
#include "core/threads.h"
#include "core/tuning.h"
#include "core/workers.h"

#include <stdatomic.h>

// What carries over from one stretch to the next.
typedef struct {
    int64_t chunks;
    _Atomic int64_t pages; // of the untouched memory, claimed so far
} progress;

typedef struct {
    const gb_pipeline *work;
    progress *done;
    gb_lane *lane;
    gb_lease ring, device_slots;
    int64_t check_ns, yield_ns; // when to look for an interruption, and when to share the staging
    _Atomic int64_t chunks;     // counted from those that are done; cut short to pause
    alignas(GB_CACHE_LINE) int64_t queued; // chunks handed to the GPU
    int64_t arrived;                       // chunks that the GPU is known to have finished

    // Pieces are numbered through all chunks, and claimed in order while their chunk is open.
    alignas(GB_CACHE_LINE) _Atomic int64_t open_chunks;
    alignas(GB_CACHE_LINE) _Atomic int64_t next_piece;
    struct {
        alignas(GB_CACHE_LINE) _Atomic int64_t pieces_moved; // over all its chunks
    } slots[GB_LANE_EVENTS];
} run;

static gb_chunk chunk_at(const run *state, int64_t index) {
    const gb_lease *ring = &state->ring;
    const uintptr_t pinned = gb_lease_slot(ring, index);
    return (gb_chunk){state->done->chunks + index, pinned,
                      gb_lease_slot(&state->device_slots, index),
                      ring->mapped_on == state->work->device ? pinned + ring->kernel_offset : 0};
}

static gb_progress claim_piece(run *state, int64_t *out_piece) {
    const int64_t pieces = state->work->pieces;
    *out_piece = state->next_piece;
    do {
        if (*out_piece >= state->chunks * pieces) {
            return GB_EXHAUSTED;
        }
        if (*out_piece >= state->open_chunks * pieces) {
            return GB_BLOCKED;
        }
    } while (!atomic_compare_exchange_weak(&state->next_piece, out_piece, *out_piece + 1));
    return GB_WORKED;
}

// A host that is ahead of the link spends its spare time on making the link faster.
static gb_store store_for(const run *state, int64_t chunk) {
    const gb_pipeline *work = state->work;
    if (!work->upload) {
        return work->host_bytes < GB_STREAM_UNPACKING_FROM ? GB_IN_OWN_CACHE : GB_IN_MEMORY;
    }
    if (work->host_bytes < GB_STREAM_PACKING_FROM) {
        return GB_IN_OWN_CACHE;
    }
    const int64_t arrived = state->open_chunks - state->ring.slots;
    return chunk - arrived >= GB_SHARE_FROM_LEAD ? GB_IN_SHARED_CACHE : GB_IN_MEMORY;
}

static gb_progress move_next_piece(run *state) {
    const gb_pipeline *work = state->work;
    int64_t piece = 0;
    const gb_progress claim = claim_piece(state, &piece);
    if (claim == GB_WORKED) {
        const int64_t index = piece / work->pieces;
        const gb_chunk chunk = chunk_at(state, index);
        work->move_piece(work->context, &chunk, piece % work->pieces, store_for(state, index));
        gb_finish_streaming();
        state->slots[index % state->ring.slots].pieces_moved++;
    }
    return claim;
}

// Faults in one more page, unless each thread could claim `rounds` between the next piece and that
// page. The pages that are being faulted in thus stay ahead of those being written.
static bool touch_ahead(run *state, int64_t rounds) {
    const gb_pipeline *work = state->work;
    if (work->untouched.size == 0) {
        return false;
    }
    const int64_t chunk = state->done->chunks + state->next_piece / work->pieces;
    const int64_t pages = gb_huge_pages(work->untouched);
    const int64_t wanted = pages * (chunk + 1) / work->chunks + rounds * gb_thread_count();
    if (state->done->pages >= gb_min(wanted, pages)) {
        return false;
    }
    // Threads that race may claim a page past the end, in which there is nothing to touch.
    gb_touch_huge_page(work->untouched, state->done->pages++);
    return true;
}

static gb_progress help(void *state) {
    return touch_ahead(state, GB_WORKER_FAULT_ROUNDS) ? GB_WORKED : move_next_piece(state);
}

static bool host_has_finished(const run *state, int64_t chunk) {
    const int64_t slots = state->ring.slots;
    return chunk < 0 ||
           state->slots[chunk % slots].pieces_moved >= (chunk / slots + 1) * state->work->pieces;
}

// Whether the host has to learn when the GPU finishes this chunk: to unpack it, to reuse its slot,
// or to know its own lead. The wait at the end covers the rest, and a lone chunk.
static bool is_awaited(const run *state, int64_t chunk) {
    const gb_pipeline *work = state->work;
    if (work->pinned_bytes == 0 || state->chunks == 1) {
        return false;
    }
    return !work->upload || chunk + gb_min(state->ring.slots, GB_SHARE_FROM_LEAD) < state->chunks;
}

static bool can_enqueue(const run *state) {
    const gb_pipeline *work = state->work;
    const int64_t previous_user = state->queued - state->ring.slots;
    return state->queued < state->chunks &&
           (work->pinned_bytes == 0 ||
            (previous_user < state->arrived &&
             host_has_finished(state, work->upload ? state->queued : previous_user)));
}

// A device slot belongs to one stream, which orders the chunks that use it.
static gb_status enqueue_next(run *state) {
    const int64_t index = state->queued++;
    const gb_chunk chunk = chunk_at(state, index);
    gb_stream stream = nullptr;
    GB_TRY(gb_lane_stream(state->lane, index % state->device_slots.slots, &stream));
    GB_TRY(state->work->enqueue(state->work->context, &chunk, stream));
    if (!is_awaited(state, index)) {
        return GB_OK;
    }
    gb_event event = nullptr;
    GB_TRY(gb_lane_event(state->lane, index % state->ring.slots, &event));
    return gb_event_record(event, stream);
}

static void note_arrivals(run *state, int64_t arrived) {
    state->arrived = arrived;
    state->open_chunks = arrived + (state->work->upload ? state->ring.slots : 0);
}

static bool expects_arrival(const run *state) {
    return state->arrived < state->queued && is_awaited(state, state->arrived);
}

// The most urgent thing that can be done now: the link must never run dry.
static gb_status take_turn(run *state, bool *out_advanced) {
    *out_advanced = true;
    if (can_enqueue(state)) {
        return enqueue_next(state);
    }
    if (expects_arrival(state)) {
        bool done = false;
        GB_TRY(gb_event_poll(state->lane->events[state->arrived % state->ring.slots], &done));
        if (done) {
            note_arrivals(state, state->arrived + 1);
            return GB_OK;
        }
    }
    *out_advanced =
        touch_ahead(state, GB_CALLER_FAULT_ROUNDS) || move_next_piece(state) == GB_WORKED;
    return GB_OK;
}

static bool is_time_to_pause(const run *state) {
    const int64_t now = gb_now_ns();
    return now >= state->check_ns || (now >= state->yield_ns && gb_staging_is_awaited());
}

static gb_status drive(run *state) {
    const gb_pipeline *work = state->work;
    for (int64_t since = 0;
         state->queued < state->chunks || (!work->upload && expects_arrival(state));) {
        bool advanced = false;
        GB_TRY(take_turn(state, &advanced));
        if (advanced) {
            since = 0;
        } else {
            gb_back_off(&since);
        }
        if (state->queued > 1 && is_time_to_pause(state)) {
            state->chunks = state->queued;
        }
    }
    // The arrival of a download's last chunk already shows that the streams are idle.
    if (state->arrived < state->chunks) {
        GB_TRY(gb_lane_wait(state->lane, state->device_slots.slots));
        note_arrivals(state, state->chunks);
    }
    while (move_next_piece(state) == GB_WORKED) {
    }
    return GB_OK;
}

// Runs more chunks, until it is time to pause.
static gb_status run_stretch(const gb_pipeline *work, progress *done) {
    const int64_t chunks = work->chunks - done->chunks;
    GB_ENTER(work->device);
    GB_SCOPED(gb_lane_give_back) gb_lane *lane = nullptr;
    GB_SCOPED(gb_lease_end) gb_lease ring = {};
    GB_SCOPED(gb_lease_end) gb_lease device_slots = {};
    const int64_t ring_slots =
        gb_clamp(GB_MAX_RING / gb_max(work->pinned_bytes, 1), 1, gb_min(chunks, GB_LANE_EVENTS));
    // With no kernel to hide, a second stream only makes transfers compete.
    const int64_t streams = work->device_bytes > 0 ? gb_min(chunks, GB_LANE_STREAMS) : 1;
    GB_TRY(gb_staging_prepare(work->device, work->pinned_bytes > 0, work->device_bytes > 0));
    GB_TRY(gb_lane_take(work->device, &lane));
    const int64_t check_ns = gb_interruption_due_ns();
    const bool cold = !work->upload && work->host_bytes >= GB_ROTATE_STAGING_FROM;
    ring = gb_lease_pinned(work->pinned_bytes, ring_slots, cold, check_ns);
    device_slots = gb_lease_device(work->device, work->device_bytes, streams, check_ns);
    if (ring.slots == 0 || device_slots.slots == 0) {
        return GB_OK;
    }

    run state = {.work = work,
                 .lane = lane,
                 .ring = ring,
                 .device_slots = device_slots,
                 .check_ns = check_ns,
                 .yield_ns = gb_now_ns() + GB_STRETCH_NS,
                 .done = done,
                 .chunks = chunks};
    note_arrivals(&state, 0);
    const int threads = work->needs_few_threads ? GB_MAX_PLAIN_DOWNLOAD_THREADS : GB_MOST_THREADS;
    gb_job job = {.step = help,
                  .context = &state,
                  .helpers = (int)gb_min(gb_request_helpers(work->host_bytes), threads - 1)};
    gb_job_post(&job);
    const gb_status status = drive(&state);
    gb_job_withdraw(&job);
    if (status != GB_OK) {
        // What was queued still uses the staging and the operands.
        (void)gb_lane_wait(lane, device_slots.slots);
    }
    done->chunks += state.chunks;
    return status;
}

gb_status gb_pipeline_run(const gb_pipeline *work) {
    for (progress done = {}; done.chunks < work->chunks;) {
        GB_TRY(gb_check_interruption());
        GB_TRY(run_stretch(work, &done));
    }
    return GB_OK;
}
