// Errands: what has to happen under the GIL, but comes up on threads that must not wait for it.
// A thread of gpubuf's, the courier, runs those that no caller does first.
#pragma once

#include "python/api.h"

#include "core/work.h"

typedef struct gb_errand {
    void (*run)(struct gb_errand *); // with the GIL, and with no exception set before or after
    STAILQ_ENTRY(gb_errand) link;
} gb_errand;

// These two are for any thread, and never block. Errands sent after exit has begun may never run.

// It lets go of objects, so any thread may run it.
void gb_send_cleanup(gb_errand *);
// It calls the user's code, which is left to the courier.
void gb_send_callback(gb_errand *);

// Starts the courier, while there is still a caller to tell if that fails.
int gb_prepare_for_callbacks(void);

// Runs the cleanups that have been sent, so that a wait returns with its operands let go.
void gb_run_cleanups(void);

// Returns whether the work was done by the deadline, and runs the cleanups. A signal's handler can
// end the wait.
int gb_py_wait(gb_work *, int64_t deadline);

// gb_allocation_release with the GIL held: a foreign owner is let go before it returns.
bool gb_release_with_gil(gb_allocation *);

// Takes the GIL on a thread of gpubuf's. nullptr if the interpreter is past the point of allowing
// that.
PyThreadState *gb_enter_python(void);
void gb_leave_python(PyThreadState *);

// Whether exit has begun, after which no work may be left pending.
bool gb_is_exiting(void);

// For forks and for exit.
int gb_py_register_handlers(void);
