#include "python/courier.h"

#include "core/tasks.h"
#include "core/threads.h"

STAILQ_HEAD(errands, gb_errand);

static gb_monitor monitor; // guards all below; signals new errands, and the last visitor's leaving
static struct errands cleanups, callbacks;
static bool courier_started, closed;
static int visitors; // threads between gb_enter_python and gb_leave_python

// Making or deleting a thread state takes a lock of Python's without the GIL, and Python 3.11 hangs
// in a child that is forked meanwhile. PyGILState_Ensure does that too, but cannot be guarded.
static pthread_mutex_t fork_lock;
static PyInterpreterState *interpreter;

static bool exiting; // guarded by the GIL

// What a thread sends inside gb_release_with_gil, it runs there too, in a loop rather than by
// recursion: an owner may hold a Buffer that has an owner, to any depth.
static thread_local struct {
    bool active;
    struct errands errands;
} releasing;

static thread_local bool runs_own_cleanups;

static void forget_courier(void) {
    gb_monitor_reset(&monitor);
    pthread_mutex_init(&fork_lock, nullptr);
    STAILQ_INIT(&cleanups);
    STAILQ_INIT(&callbacks);
    courier_started = false;
    visitors = 0;
}
GB_RESET_IN_EACH_PROCESS(forget_courier)

static gb_errand *take_first(struct errands *queue) {
    gb_errand *errand = STAILQ_FIRST(queue);
    if (errand) {
        STAILQ_REMOVE_HEAD(queue, link);
    }
    return errand;
}

static void run(gb_errand *errand) {
    GB_KEEP_EXCEPTION();
    errand->run(errand);
}

static void run_sent(bool callbacks_too) {
    for (;;) {
        pthread_mutex_lock(&monitor.lock);
        gb_errand *errand =
            take_first(callbacks_too && STAILQ_EMPTY(&cleanups) ? &callbacks : &cleanups);
        pthread_mutex_unlock(&monitor.lock);
        if (!errand) {
            return;
        }
        run(errand);
    }
}

void gb_run_cleanups(void) {
    run_sent(false);
}

static gb_status await_quietly(gb_work *work, int64_t deadline) {
    const bool before = runs_own_cleanups;
    runs_own_cleanups = true;
    const gb_status status = gb_work_await(work, deadline);
    runs_own_cleanups = before;
    return status;
}

int gb_py_wait(gb_work *work, int64_t deadline) {
    const int awaited = gb_work_is_done(work) ? 0 : GB_WITHOUT_GIL(await_quietly(work, deadline));
    const bool done = gb_work_is_done(work); // first, since what is done has sent its cleanups
    gb_run_cleanups();
    return awaited < 0 ? -1 : done;
}

bool gb_release_with_gil(gb_allocation *allocation) {
    if (allocation->origin == GB_OWN || releasing.active) {
        return gb_allocation_release(allocation);
    }
    releasing.active = true;
    STAILQ_INIT(&releasing.errands);
    const bool surplus = gb_allocation_release(allocation);
    for (gb_errand *errand; (errand = take_first(&releasing.errands));) {
        run(errand);
    }
    releasing.active = false;
    return surplus;
}

static void end_visit(void) {
    pthread_mutex_lock(&monitor.lock);
    visitors--;
    pthread_mutex_unlock(&monitor.lock);
    pthread_cond_broadcast(&monitor.changed);
}

PyThreadState *gb_enter_python(void) {
    pthread_mutex_lock(&monitor.lock);
    const bool open = !closed;
    visitors++;
    pthread_mutex_unlock(&monitor.lock);
    pthread_mutex_lock(&fork_lock);
    PyThreadState *state = open ? PyThreadState_New(interpreter) : nullptr;
    pthread_mutex_unlock(&fork_lock);
    if (state) {
        PyEval_RestoreThread(state);
    } else {
        end_visit();
    }
    return state;
}

void gb_leave_python(PyThreadState *state) {
    PyThreadState_Clear(state);
    PyEval_SaveThread();
    pthread_mutex_lock(&fork_lock);
    PyThreadState_Delete(state);
    pthread_mutex_unlock(&fork_lock);
    end_visit();
}

static bool has_errands(void) {
    return !STAILQ_EMPTY(&cleanups) || !STAILQ_EMPTY(&callbacks);
}

static void *run_errands(void *) {
    for (;;) {
        pthread_mutex_lock(&monitor.lock);
        while (!has_errands()) {
            gb_monitor_wait(&monitor, GB_NEVER);
        }
        pthread_mutex_unlock(&monitor.lock);
        PyThreadState *state = gb_enter_python();
        if (!state) {
            pthread_mutex_lock(&monitor.lock);
            courier_started = false;
            pthread_mutex_unlock(&monitor.lock);
            return nullptr;
        }
        run_sent(true);
        gb_leave_python(state);
    }
}

// Called with the lock held. False if the courier is wanted, and cannot start.
static bool hire_courier(void) {
    if (!courier_started && !closed) {
        courier_started = gb_start_thread("gpubuf-courier", run_errands, nullptr);
    }
    return courier_started || closed;
}

int gb_prepare_for_callbacks(void) {
    pthread_mutex_lock(&monitor.lock);
    const bool ready = hire_courier();
    pthread_mutex_unlock(&monitor.lock);
    return ready ? 0 : gb_py_raise(GB_OUT_OF_MEMORY, "cannot start a thread to run the callback");
}

// If the courier cannot start, the next errand tries again.
static void enqueue(struct errands *queue, gb_errand *errand) {
    pthread_mutex_lock(&monitor.lock);
    STAILQ_INSERT_TAIL(queue, errand, link);
    const bool needs_courier = queue == &callbacks || !runs_own_cleanups;
    if (needs_courier) {
        hire_courier();
    }
    pthread_mutex_unlock(&monitor.lock);
    if (needs_courier) {
        pthread_cond_broadcast(&monitor.changed);
    }
}

void gb_send_cleanup(gb_errand *errand) {
    if (releasing.active) {
        STAILQ_INSERT_TAIL(&releasing.errands, errand, link);
    } else {
        enqueue(&cleanups, errand);
    }
}

void gb_send_callback(gb_errand *errand) {
    enqueue(&callbacks, errand);
}

bool gb_is_exiting(void) {
    return exiting;
}

// Python ends a thread that asks for the GIL during finalisation, so none of ours may by then.
static gb_status finish_work_and_close(void) {
    GB_UNINTERRUPTED(); // the copies would go on in memory that is about to be freed
    const gb_status status = gb_wait_for_pending(GB_ALL_GPUS);
    pthread_mutex_lock(&monitor.lock);
    closed = true;
    while (visitors > 0) {
        gb_monitor_wait(&monitor, GB_NEVER);
    }
    pthread_mutex_unlock(&monitor.lock);
    return status;
}

static PyObject *at_exit(PyObject *, PyObject *) {
    exiting = true;
    const int result = GB_WITHOUT_GIL(finish_work_and_close());
    run_sent(true);
    return result < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *finish_work(PyObject *, PyObject *) {
    return GB_WITHOUT_GIL(gb_wait_for_pending(GB_ALL_GPUS)) < 0 ? nullptr : Py_NewRef(Py_None);
}

static int register_handler(const char *module, const char *registrar, PyMethodDef *handler) {
    GB_OWNED PyObject *add = gb_py_import(module, registrar);
    GB_OWNED PyObject *result =
        add ? PyObject_CallFunction(add, "N", PyCFunction_New(handler, nullptr)) : nullptr;
    return result ? 0 : -1;
}

static PyObject *before_fork(PyObject *, PyObject *) {
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&fork_lock);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *after_fork(PyObject *, PyObject *) {
    pthread_mutex_unlock(&fork_lock);
    return Py_NewRef(Py_None);
}

// Not with pthread_atfork, by which time a later Python has itself taken that lock of its own.
static int register_at_fork(void) {
    static PyMethodDef before = {"before_fork", before_fork, METH_NOARGS, nullptr};
    static PyMethodDef after = {"after_fork", after_fork, METH_NOARGS, nullptr};
    GB_OWNED PyObject *add = gb_py_import("os", "register_at_fork");
    GB_OWNED PyObject *no_args = add ? PyTuple_New(0) : nullptr;
    GB_OWNED PyObject *handlers =
        no_args ? Py_BuildValue("{sN sN}", "before", PyCFunction_New(&before, nullptr),
                                "after_in_parent", PyCFunction_New(&after, nullptr))
                : nullptr;
    GB_OWNED PyObject *result = handlers ? PyObject_Call(add, no_args, handlers) : nullptr;
    return result ? 0 : -1;
}

int gb_py_register_handlers(void) {
    static PyMethodDef early = {"finish_pending_copies", finish_work, METH_NOARGS, nullptr};
    static PyMethodDef last = {"finish_and_close", at_exit, METH_NOARGS, nullptr};
    // A forked worker of multiprocessing skips atexit, but not the hook that concurrent.futures
    // uses.
    if (register_handler("threading", "_register_atexit", &early) < 0) {
        PyErr_Clear(); // the threads have already been shut down
    }
    interpreter = PyInterpreterState_Get();
    return register_at_fork() < 0 ? -1 : register_handler("atexit", "register", &last);
}
