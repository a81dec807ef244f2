// The Future type. The copy holds its own operands, so a Future can be dropped at any time.
#include "python/ordering.h"

#include "core/threads.h"
#include "python/arguments.h"
#include "python/courier.h"

#include <stdlib.h>

PyTypeObject *gb_future_type;

typedef struct {
    gb_work_object head;
    PyObject *result;
    PyObject *errors; // as in gb_future_create
    bool retrieved;
} future;

// An errand that is sent when some work ends. It owns its references.
typedef struct {
    gb_errand errand;
    gb_listener listener;
    gb_work *work;
    PyObject *subject, *callback;
} notice;

static int raise_error_of(const gb_work *work, PyObject *errors) {
    if (errors && Py_SIZE(errors) > 0) {
        PyObject *error = PyList_GetItem(errors, 0);
        PyException_SetTraceback(error, Py_None); // or each raise would add to it
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        return -1;
    }
    return gb_py_check(gb_work_outcome(work));
}

static void report_error_of(const gb_work *work, PyObject *errors) {
    if (!gb_work_is_inherited(work) && raise_error_of(work, errors) < 0) {
        PyErr_WriteUnraisable((PyObject *)gb_future_type);
    }
}

static void call_back(PyObject *callback, PyObject *subject) {
    GB_OWNED PyObject *ignored = PyObject_CallFunctionObjArgs(callback, subject, nullptr);
    if (!ignored) {
        PyErr_WriteUnraisable(callback);
    }
}

static void free_notice(notice *self) {
    gb_work_drop(&self->work);
    free(self);
}

static void deliver(gb_errand *errand) {
    notice *self = (notice *)errand;
    if (self->callback) {
        call_back(self->callback, self->subject);
    } else {
        report_error_of(self->work, self->subject);
    }
    Py_XDECREF(self->subject);
    Py_XDECREF(self->callback);
    free_notice(self);
}

static void notify(gb_listener *listener) {
    notice *self = (notice *)((char *)listener - offsetof(notice, listener));
    if (self->callback) {
        gb_send_callback(&self->errand);
    } else if (self->subject || self->work->status != GB_OK) {
        gb_send_cleanup(&self->errand);
    } else {
        free_notice(self);
    }
}

// Calls `callback` with `subject`. Without one, it reports a failure, and `subject` is the errors.
static int when_done(gb_work *work, PyObject *callback, PyObject *subject) {
    if (callback && gb_prepare_for_callbacks() < 0) {
        return -1;
    }
    notice *self = malloc(sizeof *self);
    if (!self) {
        PyErr_NoMemory();
        return -1;
    }
    *self = (notice){{.run = deliver},
                     {.notify = notify},
                     gb_work_retain(work),
                     Py_XNewRef(subject),
                     Py_XNewRef(callback)};
    gb_work_listen(work, &self->listener, callback != nullptr);
    return 0; // NOLINT(clang-analyzer-unix.Malloc): the listener is the notice
}

static int parse_deadline(PyObject *timeout, int64_t *out) {
    const double seconds = gb_is_given(timeout) ? PyFloat_AsDouble(timeout) : INFINITY;
    const double nanoseconds = seconds > 0 ? seconds * GB_SECOND_NS : 0;
    *out = nanoseconds < (double)GB_NEVER / 2 ? gb_now_ns() + (int64_t)nanoseconds : GB_NEVER;
    return seconds == -1 && PyErr_Occurred() ? -1 : 0;
}

static PyObject *result(future *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"result", {"timeout"}, 0, 1, false};
    gb_arguments given;
    int64_t deadline = 0;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        parse_deadline(given.named[0], &deadline) < 0) {
        return nullptr;
    }
    const int done = gb_py_wait(self->head.work, deadline);
    if (done <= 0) {
        return done < 0 ? nullptr
                        : PyErr_Format(PyExc_TimeoutError, "the copy is not done after %S seconds",
                                       given.named[0]);
    }
    self->retrieved = true;
    return raise_error_of(self->head.work, self->errors) < 0 ? nullptr : Py_NewRef(self->result);
}

static PyObject *add_done_callback(future *self, PyObject *callback) {
    const int done = PyCallable_Check(callback)
                         ? gb_py_wait(self->head.work, 0)
                         : gb_py_wrong_type(PyExc_TypeError, "callback must be callable", callback);
    if (done > 0) {
        call_back(callback, (PyObject *)self);
    }
    return done < 0 || (done == 0 && when_done(self->head.work, callback, (PyObject *)self) < 0)
               ? nullptr
               : Py_NewRef(Py_None);
}

// A callback that passes the outcome on to a concurrent.futures.Future.
static PyObject *settle(PyObject *bridge, PyObject *finished) {
    GB_OWNED PyObject *wanted =
        PyObject_CallMethod(bridge, "set_running_or_notify_cancel", nullptr);
    if (wanted != Py_True) {
        return Py_XNewRef(wanted); // the awaiting task was cancelled, so any error is unretrieved
    }
    GB_OWNED PyObject *value = result((future *)finished, nullptr, 0, nullptr);
    if (value) {
        return PyObject_CallMethod(bridge, "set_result", "(O)", value);
    }
    GB_OWNED PyObject *error = gb_py_take_error();
    return PyObject_CallMethod(bridge, "set_exception", "(O)", error);
}

static PyObject *await(future *self) {
    static PyMethodDef definition = {"settle", settle, METH_O, nullptr};
    GB_OWNED PyObject *wrap = gb_py_import("asyncio", "wrap_future");
    GB_OWNED PyObject *type = wrap ? gb_py_import("concurrent.futures", "Future") : nullptr;
    GB_OWNED PyObject *bridge = type ? PyObject_CallNoArgs(type) : nullptr;
    GB_OWNED PyObject *callback = bridge ? PyCFunction_New(&definition, bridge) : nullptr;
    GB_OWNED PyObject *added = callback ? add_done_callback(self, callback) : nullptr;
    GB_OWNED PyObject *awaitable =
        added ? PyObject_CallFunctionObjArgs(wrap, bridge, nullptr) : nullptr;
    return awaitable ? PyObject_CallMethod(awaitable, "__await__", nullptr) : nullptr;
}

// There is no tp_clear: any cycle also passes through an object that can change.
static int traverse(future *self, visitproc visit, void *arg) {
    Py_VISIT(gb_future_type);
    Py_VISIT(self->result);
    Py_VISIT(self->errors);
    return 0;
}

static void see_to_unretrieved_error(const future *self) {
    GB_KEEP_EXCEPTION();
    if (gb_work_is_done(self->head.work)) {
        report_error_of(self->head.work, self->errors);
    } else if (when_done(self->head.work, nullptr, self->errors) < 0) {
        PyErr_WriteUnraisable((PyObject *)gb_future_type);
    }
}

static void destroy(future *self) {
    PyObject_GC_UnTrack(self);
    if (!self->retrieved) {
        see_to_unretrieved_error(self);
    }
    gb_work_drop(&self->head.work);
    Py_DECREF(self->result);
    Py_XDECREF(self->errors);
    PyObject_GC_Del(self);
    Py_DECREF(gb_future_type);
}

PyObject *gb_future_create(gb_work *work, PyObject *value, PyObject *errors) {
    future *self = (future *)PyType_GenericAlloc(gb_future_type, 0);
    if (self) {
        self->head.work = gb_work_retain(work);
        self->result = Py_NewRef(value);
        self->errors = Py_XNewRef(errors);
    }
    return (PyObject *)self;
}

static PyMethodDef methods[] = {
    {"done", gb_work_object_done, METH_NOARGS,
     "done($self, /)\n--\n\nWhether the copy has finished or failed."},
    {"result", GB_METHOD(result), GB_KEYWORDS,
     "result($self, /, timeout=None)\n--\n\nWait for the copy, and return its `dst` or raise its "
     "error.\n\nRaises TimeoutError if it is not done after `timeout` seconds."},
    {"add_done_callback", GB_METHOD(add_done_callback), METH_O,
     "add_done_callback($self, callback, /)\n--\n\nCall `callback` with the Future once it is "
     "done: now, or else on a thread of gpubuf's."},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS,
     "__class_getitem__($type, item, /)\n--\n\nFor annotations."},
    {},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A copy that copy_async has started. It can be awaited, and stand in `after`."},
    {Py_tp_dealloc, destroy},
    {Py_tp_traverse, traverse},
    {Py_tp_methods, methods},
    {Py_am_await, await},
    {},
};

int gb_py_add_future_type(PyObject *module) {
    const PyType_Spec spec = {"gpubuf.Future", sizeof(future), 0,
                              Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_HAVE_GC, slots};
    gb_future_type = gb_py_create_type(module, spec);
    return gb_future_type ? 0 : -1;
}
