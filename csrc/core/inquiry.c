#include "core/inquiry.h"

#include "core/locate.h"
#include "core/pins.h"
#include "core/tuning.h"

enum { QUESTIONS_PER_STEP = 16 };

static gb_progress ask_some(void *context) {
    gb_inquiry *self = context;
    const int64_t first = atomic_fetch_add(&self->next, QUESTIONS_PER_STEP);
    const int64_t end = gb_min(first + QUESTIONS_PER_STEP, self->count);
    for (int64_t index = first; index < end; index++) {
        const gb_range range = {self->addresses[index] + self->around.start, self->around.size};
        if (!gb_no_gpu_knows(range)) {
            self->refuted = true;
        }
    }
    return end < self->count && !self->refuted ? GB_WORKED : GB_EXHAUSTED;
}

// Managed memory can fault when the host reads it. And a released pin could be undone between the
// reading of its memory and the question about it.
static bool is_safe_to_read_early(void) {
    bool safe = !gb_any_pins();
    for (gb_gpu_set rest = gb_gpus_active(); rest != 0;) {
        safe &= gb_take_gpu(&rest)->concurrent_managed;
    }
    return safe;
}

bool gb_inquiry_start(gb_inquiry *self) {
    const bool pays = self->count >= GB_READ_EARLY_FROM_ARRAYS &&
                      self->around.size <= GB_MAX_READ_EARLY &&
                      gb_thread_count() >= GB_READ_EARLY_FROM_THREADS;
    // The first answers usually speak for all.
    if (!pays || !is_safe_to_read_early() || ask_some(self) != GB_WORKED) {
        return gb_inquiry_finish(self);
    }
    // The driver answers one thread faster than it answers several.
    self->job = (gb_job){.step = ask_some, .context = self, .helpers = 1};
    gb_job_post(&self->job);
    return true;
}

bool gb_inquiry_finish(gb_inquiry *self) {
    gb_job_withdraw(&self->job);
    while (ask_some(self) == GB_WORKED) {
    }
    return !self->refuted;
}
