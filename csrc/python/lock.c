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

// For Python's `with`. Of a pair, the one for reading has the lock, and the other refers to that.
typedef struct guard {
    PyObject_HEAD
    struct guard *reading;
    gb_py_lock lock;
} guard;

static PyTypeObject *guard_type;

static gb_py_lock *lock_of(guard *self) {
    return self->reading ? &self->reading->lock : &self->lock;
}

static PyObject *enter(guard *self, PyObject *) {
    return gb_py_lock_take(lock_of(self), self->reading) < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *leave(guard *self, PyObject *const *, Py_ssize_t) {
    gb_py_lock_give_back(lock_of(self), self->reading);
    return Py_NewRef(Py_None);
}

static void destroy(guard *self) {
    Py_XDECREF((PyObject *)self->reading);
    PyObject_Free(self);
    Py_DECREF(guard_type);
}

static PyObject *vector_lock(PyObject *, PyObject *) {
    GB_OWNED guard *reading = (guard *)PyType_GenericAlloc(guard_type, 0);
    GB_OWNED guard *changing = reading ? (guard *)PyType_GenericAlloc(guard_type, 0) : nullptr;
    if (!changing) {
        return nullptr;
    }
    gb_py_lock_start(&reading->lock, "Vector");
    changing->reading = (guard *)Py_NewRef((PyObject *)reading);
    return PyTuple_Pack(2, reading, changing);
}

int gb_py_add_locks(PyObject *module) {
    static PyMethodDef methods[] = {
        {"__enter__", GB_METHOD(enter), METH_NOARGS, nullptr},
        {"__exit__", GB_METHOD(leave), METH_FASTCALL, nullptr},
        {},
    };
    static PyMethodDef functions[] = {
        {"vector_lock", vector_lock, METH_NOARGS,
         "vector_lock()\n--\n\nA new lock, as two context managers: to read, and to change."},
        {},
    };
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {}};
    const PyType_Spec spec = {"gpubuf._core.Guard", sizeof(guard), 0,
                              Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    guard_type = gb_py_create_type(nullptr, spec);
    return guard_type ? PyModule_AddFunctions(module, functions) : -1;
}
