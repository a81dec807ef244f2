#include "python/signals.h"

static thread_local uint64_t interruptions;

// Only the main thread runs handlers.
static struct {
    PyObject *error, *traceback;
    const PyFrameObject *frame; // only compared
    long instruction;
} guarded;

bool gb_py_signal_raises(void *thread) {
    PyEval_RestoreThread(thread);
    const bool raised = PyErr_CheckSignals() < 0;
    interruptions += raised;
    PyEval_SaveThread();
    return raised;
}

uint64_t gb_count_interruptions(void) {
    return interruptions;
}

static long current_instruction(void) {
    GB_KEEP_EXCEPTION();
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    GB_OWNED PyObject *offset = frame ? PyObject_GetAttrString(frame, "f_lasti") : nullptr;
    return offset ? PyLong_AsLong(offset) : -1;
}

static int raise_error(PyObject *error) {
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    return -1;
}

static int raise_if_discarded(void *) {
    GB_OWNED PyObject *error = guarded.error;
    GB_OWNED PyObject *before = guarded.traceback;
    guarded.error = guarded.traceback = nullptr;
    // On its way something holds it, and once caught it has a longer traceback.
    GB_OWNED PyObject *now = error ? PyException_GetTraceback(error) : nullptr;
    return error && Py_REFCNT(error) == 1 && now == before ? raise_error(error) : 0;
}

void gb_guard_interruption(void) {
    if (Py_AddPendingCall(raise_if_discarded, nullptr) < 0) {
        return;
    }
    PyObject *error = gb_py_take_error();
    Py_CLEAR(guarded.error);
    Py_CLEAR(guarded.traceback);
    guarded.error = error;
    guarded.traceback = PyException_GetTraceback(error);
    guarded.frame = PyEval_GetFrame();
    guarded.instruction = current_instruction();
    raise_error(error);
}

int gb_repeat_interruption(void) {
    return guarded.error && guarded.frame == PyEval_GetFrame() &&
                   guarded.instruction == current_instruction()
               ? raise_error(guarded.error)
               : 0;
}
