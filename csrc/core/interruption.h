// Lets the main thread's caller end a long copy or wait, as Ctrl-C should.
//
// The caller's function may run any code, calls of gpubuf's included. So a check is made only with
// no lock, no staging and no worker of a copy held.
#pragma once

#include "common/prelude.h"
#include "common/status.h"

typedef struct gb_interrupter {
    bool (*wants_to_stop)(void *context); // nullptr makes a stretch uninterruptible
    void *context;
    int64_t due_ns;
    struct gb_interrupter *outer;
} gb_interrupter;

// It applies to this thread's calls until it is removed. They nest.
void gb_interrupter_install(gb_interrupter *);
void gb_interrupter_remove(gb_interrupter *);

// Until the end of the enclosing block.
#define GB_INTERRUPT_BY(function, argument)                                            \
    GB_SCOPED(gb_interrupter_remove)                                                   \
    gb_interrupter interrupter = {.wants_to_stop = (function), .context = (argument)}; \
    gb_interrupter_install(&interrupter)
#define GB_UNINTERRUPTED() GB_INTERRUPT_BY(nullptr, nullptr)

// When this thread should next check, or GB_NEVER.
int64_t gb_interruption_due_ns(void);

// Asks the caller if that is due, and fails with GB_INTERRUPTED if it wants to stop.
gb_status gb_check_interruption(void);
