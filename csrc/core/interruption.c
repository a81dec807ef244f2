#include "core/interruption.h"

#include "backend/backend.h"
#include "core/threads.h"
#include "core/tuning.h"

#include <sys/syscall.h>
#include <unistd.h>

static thread_local gb_interrupter *current;
static thread_local enum { UNKNOWN, MAIN, OTHER } role;

// The thread that forks is the child's main one.
static void forget_role(void) {
    role = UNKNOWN;
}
GB_RESET_IN_EACH_PROCESS(forget_role)

void gb_interrupter_install(gb_interrupter *self) {
    self->outer = current;
    current = self;
}

void gb_interrupter_remove(gb_interrupter *self) {
    current = self->outer;
}

int64_t gb_interruption_due_ns(void) {
    if (role == UNKNOWN) {
        role = syscall(SYS_gettid) == getpid() ? MAIN : OTHER;
    }
    if (role != MAIN || !current || !current->wants_to_stop) {
        return GB_NEVER;
    }
    if (current->due_ns == 0) {
        current->due_ns = gb_now_ns() + GB_STRETCH_NS;
    }
    return current->due_ns;
}

static gb_status ask(void *asked) {
    const gb_interrupter *self = asked;
    GB_UNINTERRUPTED(); // for what the caller's code does outside calls of its own, as in a release
    return self->wants_to_stop(self->context) ? GB_INTERRUPTED : GB_OK;
}

gb_status gb_check_interruption(void) {
    if (gb_now_ns() < gb_interruption_due_ns()) {
        return GB_OK;
    }
    current->due_ns = 0;
    return gb_outside_gpus(ask, current);
}
