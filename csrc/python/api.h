// The CPython and NumPy interfaces, and the bridge from the core's errors to theirs. Include it
// first.
//
// In this folder, functions that return int or a pointer fail with -1 or nullptr and an exception
// set.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL gb_numpy_api
#ifndef GB_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "backend/backend.h"
#include "core/interruption.h"

static_assert(_Generic((npy_intp)0, int64_t: 1, default: 0),
              "shapes are shared with NumPy as they are");

extern PyObject *gb_device_error, *gb_out_of_memory_error;

int gb_py_add_errors(PyObject *module);

// Raises the exception that goes with a status other than GB_OK.
int gb_py_raise(gb_status, const char *message);
// The same, with this thread's message.
int gb_py_check(gb_status);

// Raises `type` with the message "<expected>, not <the object's type>", and returns -1.
int gb_py_wrong_type(PyObject *type, const char *expected, PyObject *object);

// module.name, imported.
PyObject *gb_py_import(const char *module, const char *name);

// Makes an immutable type. It is added to `module`, unless that is nullptr.
PyTypeObject *gb_py_create_type(PyObject *module, PyType_Spec);

// Makes a named tuple type, and adds it to `module`. The fields end with a zero entry.
PyTypeObject *gb_py_add_tuple_type(PyObject *module, const char *name, const char *doc,
                                   PyStructSequence_Field *);

// Such a tuple of `values`, whose references it takes over. Any of them may be nullptr after a
// failure.
PyObject *gb_py_named_tuple(PyTypeObject *, int count, PyObject *const *values);
#define GB_NAMED_TUPLE(type, ...) \
    gb_py_named_tuple(type, GB_COUNT_OF(((PyObject *[]){__VA_ARGS__})), (PyObject *[]){__VA_ARGS__})

// A name that is interned at its first use, for lookups that every call makes. Borrowed.
#define GB_NAME(text)                                                        \
    __extension__({                                                          \
        static PyObject *interned;                                           \
        interned ? interned : (interned = PyUnicode_InternFromString(text)); \
    })

// Returns 1 and a new reference, or 0 if there is no such attribute.
int gb_py_find_attribute(PyObject *, PyObject *name, PyObject **out);

// Whether the current exception is one that a fallback must not swallow, such as Ctrl-C's.
GB_INLINE bool gb_py_is_interrupted(void) {
    return PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception);
}

// Whether a loop over quick steps should look for signals at this one.
GB_INLINE bool gb_py_signals_are_due(Py_ssize_t step) {
    enum { STEPS_BETWEEN_CHECKS = 256 };
    return (step + 1) % STEPS_BETWEEN_CHECKS == 0;
}

// signals.c: runs the handlers of pending signals, for a thread that has released the GIL.
bool gb_py_signal_raises(void *thread);

// Runs a call of the core with the GIL released, and checks its status. If it takes long, signals'
// handlers run meanwhile, and an exception in one ends it.
#define GB_WITHOUT_GIL(call)                               \
    __extension__({                                        \
        PyThreadState *const thread = PyEval_SaveThread(); \
        gb_status outcome = GB_OK;                         \
        {                                                  \
            GB_INTERRUPT_BY(gb_py_signal_raises, thread);  \
            outcome = (call);                              \
        }                                                  \
        PyEval_RestoreThread(thread);                      \
        gb_py_check(outcome);                              \
    })

// The same for a call that asks the driver no more than what an address is, once that has started.
// Another thread would take longer to hand the GIL back than such a call takes.
#define GB_BRIEFLY(call) (gb_driver_was_tried() ? gb_py_check(call) : GB_WITHOUT_GIL(call))

GB_INLINE void gb_py_drop(void *variable) {
    PyObject *object = nullptr;
    memcpy((void *)&object, variable, sizeof(PyObject *));
    Py_XDECREF(object);
}

// Marks a variable that owns its reference, or is nullptr, until the end of its scope.
#define GB_OWNED GB_SCOPED(gb_py_drop)

typedef struct {
    PyObject *type, *value, *traceback;
} gb_py_exception;

// Takes the current exception, if there is one, and clears it.
gb_py_exception gb_py_take_exception(void);
// The same, as one object.
PyObject *gb_py_take_error(void);
// Sets it again, in place of any other.
void gb_py_restore_exception(gb_py_exception *);

// For destructors, which may run while an exception is on its way: sets that aside until the end of
// the enclosing block.
#define GB_KEEP_EXCEPTION()                                                    \
    [[maybe_unused]] GB_SCOPED(gb_py_restore_exception) gb_py_exception kept = \
        gb_py_take_exception()

// For method tables, which hold every calling convention as a PyCFunction.
#define GB_METHOD(function) ((PyCFunction)(void (*)(void))(function))
constexpr int GB_KEYWORDS = METH_FASTCALL | METH_KEYWORDS;
#define GB_CALL_PARAMETERS PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames
