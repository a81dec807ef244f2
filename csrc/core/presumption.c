#include "core/presumption.h"

#include "core/locate.h"
#include "core/pins.h"
#include "core/tuning.h"

enum { QUESTIONS_PER_STEP = 16 };

// A question that fails is asked again, and reported, when the copies are repeated.
static bool src_is_pageable(const gb_copy *copy) {
    gb_place place;
    gb_gpu_set users = 0;
    return gb_locate(NULL, gb_loop_span(&copy->loop, GB_SRC), &place, &users) == GB_OK &&
           users == 0;
}

static gb_progress ask_about_next(void *context) {
    gb_presumption *self = context;
    const int64_t first = atomic_fetch_add(&self->next, QUESTIONS_PER_STEP);
    const int64_t end = gb_min(first + QUESTIONS_PER_STEP, self->end);
    for (int64_t index = first; index < end; index++) {
        if (!src_is_pageable(gb_copy_list_at(self->copies, index))) {
            self->refuted = true;
        }
    }
    return end < self->end && !self->refuted ? GB_WORKED : GB_EXHAUSTED;
}

// No such copy writes what another reads, so repeating them all gives the right result.
static bool is_small_upload(const gb_copy *copy) {
    const gb_allocation *dst = copy->allocations[GB_DST];
    return !copy->allocations[GB_SRC] && dst && gb_is_gpu(dst->device) &&
           (dst->heap == GB_HEAP_DEVICE || dst->heap == GB_HEAP_SHAREABLE) &&
           gb_loop_items(&copy->loop) * gb_loop_itemsize(&copy->loop, GB_SRC) <= GB_MAX_PRESUMED;
}

// Otherwise, reading a source that turns out to be managed could end the process.
static bool host_may_touch_managed_memory(void) {
    bool may = true;
    for (gb_gpu_set rest = gb_gpus_active(); rest != 0;) {
        may &= gb_take_gpu(&rest)->concurrent_managed;
    }
    return may;
}

bool gb_presume_pageable(const gb_copy_list *copies, int64_t begin, int64_t end,
                         gb_presumption *out) {
    bool suits =
        end - begin >= GB_PRESUME_FROM_COPIES && gb_thread_count() >= GB_PRESUME_FROM_THREADS;
    for (int64_t index = begin; suits && index < end; index++) {
        suits = is_small_upload(gb_copy_list_at(copies, index));
    }
    // A released pin could be undone between the reading of an array and the question about it.
    // And if any of the arrays is page-locked, usually all are.
    if (!suits || gb_any_pins() || !host_may_touch_managed_memory() ||
        !src_is_pageable(gb_copy_list_at(copies, begin))) {
        return false;
    }
    // The driver answers one thread faster than it answers several.
    *out = (gb_presumption){.copies = copies,
                            .next = begin + 1,
                            .end = end,
                            .job = {.step = ask_about_next, .context = out, .helpers = 1}};
    gb_job_post(&out->job);
    return true;
}

bool gb_presumption_settle(gb_presumption *self) {
    gb_job_withdraw(&self->job);
    while (ask_about_next(self) == GB_WORKED) {
    }
    return !self->refuted;
}
