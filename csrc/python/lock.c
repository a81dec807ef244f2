#include "python/lock.h"

#include "core/threads.h"
#include "python/module.h"

static unsigned process;

static void count_process(void) {
    process++;
}
GB_RESET_IN_EACH_PROCESS(count_process)

void gb_py_lock_start(gb_py_lock *self, const char *container) {
    *self = (gb_py_lock){.container = container, .process = process};
    sem_init(&self->available, 0, 1);
}

static bool is_held_here(const gb_py_lock *self) {
    return self->process == process && self->depth > 0 &&
           self->owner == PyThread_get_thread_ident();
}

static int acquire(gb_py_lock *self) {
    for (bool taken = false; !taken;) {
        if (self->process != process) {
            gb_py_lock_start(self, self->container);
        }
        if (!(taken = sem_trywait(&self->available) == 0)) {
            PyThreadState *thread = PyEval_SaveThread();
            taken = sem_wait(&self->available) == 0;
            PyEval_RestoreThread(thread);
        }
        if (!taken && PyErr_CheckSignals() < 0) {
            return -1;
        }
    }
    self->owner = PyThread_get_thread_ident();
    return 0;
}

int gb_py_lock_take(gb_py_lock *self, bool to_change) {
    if (!is_held_here(self) && acquire(self) < 0) {
        return -1;
    }
    if (to_change && self->changing) {
        PyErr_Format(
            PyExc_RuntimeError,
            "this thread is in the middle of changing the %s, so a signal's handler cannot",
            self->container);
        return -1;
    }
    self->depth++;
    self->changing |= to_change;
    return 0;
}

void gb_py_lock_give_back(gb_py_lock *self, bool after_change) {
    if (!is_held_here(self)) { // since a handler has forked
        return;
    }
    self->changing &= !after_change;
    if (--self->depth == 0) {
        sem_post(&self->available);
    }
}

typedef struct {
    PyObject_HEAD
    PyObject *owner;
    gb_py_lock *lock;
    bool to_change;
} guard;

static PyTypeObject *guard_type;

PyObject *gb_py_lock_guard(gb_py_lock *lock, PyObject *owner, bool to_change) {
    guard *self = (guard *)PyType_GenericAlloc(guard_type, 0);
    if (self) {
        self->owner = Py_NewRef(owner);
        self->lock = lock;
        self->to_change = to_change;
    }
    return (PyObject *)self;
}

static PyObject *enter(guard *self, PyObject *) {
    return gb_py_lock_take(self->lock, self->to_change) < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *leave(guard *self, PyObject *const *, Py_ssize_t) {
    gb_py_lock_give_back(self->lock, self->to_change);
    return Py_NewRef(Py_None);
}

static void destroy(guard *self) {
    Py_DECREF(self->owner);
    PyObject_Free(self);
    Py_DECREF(guard_type);
}

int gb_py_create_guard_type(PyObject *) {
    static PyMethodDef methods[] = {
        {"__enter__", GB_METHOD(enter), METH_NOARGS, nullptr},
        {"__exit__", GB_METHOD(leave), METH_FASTCALL, nullptr},
        {},
    };
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {}};
    const PyType_Spec spec = {"gpubuf._core.Guard", sizeof(guard), 0,
                              Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    guard_type = gb_py_create_type(nullptr, spec);
    return guard_type ? 0 : -1;
}
