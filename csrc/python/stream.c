// The Stream type, and the Events that it records.
#include "python/ordering.h"

#include "core/marks.h"
#include "core/threads.h"
#include "python/arguments.h"
#include "python/courier.h"

PyTypeObject *gb_stream_type, *gb_event_type;

typedef struct {
    gb_work_object head;
    const gb_device *device;
    int64_t recorded_ns; // the CPU reaches an event as it is recorded
} event;

static int wait_for_event(const event *self) {
    return gb_py_wait(self->head.work, GB_NEVER) < 0
               ? -1
               : gb_py_check(gb_work_outcome(self->head.work));
}

static PyObject *synchronize_event(event *self, PyObject *) {
    return wait_for_event(self) < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *elapsed(event *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"elapsed", {"later"}, 1, 1, false};
    gb_arguments given;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return nullptr;
    }
    if (!Py_IS_TYPE(given.named[0], gb_event_type)) {
        gb_py_wrong_type(PyExc_TypeError, "later must be an Event", given.named[0]);
        return nullptr;
    }
    const event *later = (event *)given.named[0];
    if (later->device != self->device) {
        return PyErr_Format(PyExc_ValueError,
                            "the events must be of one device, but are of %s and %s",
                            self->device->id, later->device->id);
    }
    double seconds = (double)(later->recorded_ns - self->recorded_ns) / GB_SECOND_NS;
    if (wait_for_event(self) < 0 || wait_for_event(later) < 0 ||
        (gb_is_gpu(self->device) &&
         GB_WITHOUT_GIL(gb_marks_seconds(self->head.work, later->head.work, &seconds)) < 0)) {
        return nullptr;
    }
    return PyFloat_FromDouble(seconds);
}

static void destroy_event(event *self) {
    gb_work_drop(&self->head.work);
    PyObject_Free(self);
    Py_DECREF(gb_event_type);
}

static PyObject *create_stream(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"device", "priority", nullptr};
    PyObject *given_device = nullptr;
    int priority = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|Oi:Stream", names, &given_device,
                                     &priority)) {
        return nullptr;
    }
    const gb_device *device = gb_parse_device_or_default(given_device);
    GB_OWNED gb_stream_object *self =
        device ? (gb_stream_object *)PyType_GenericAlloc(type, 0) : nullptr;
    return self && GB_WITHOUT_GIL(gb_queue_create(device, priority, &self->queue)) == 0
               ? Py_NewRef((PyObject *)self)
               : nullptr;
}

static void destroy_stream(gb_stream_object *self) {
    GB_KEEP_EXCEPTION();
    if (GB_WITHOUT_GIL(gb_queue_destroy(self->queue)) < 0) {
        PyErr_WriteUnraisable((PyObject *)gb_stream_type);
    }
    PyObject_Free(self);
    Py_DECREF(gb_stream_type);
}

static PyObject *synchronize_stream(gb_stream_object *self, PyObject *) {
    if (GB_WITHOUT_GIL(gb_queue_synchronize(self->queue)) < 0) {
        return nullptr;
    }
    gb_run_cleanups();
    return Py_NewRef(Py_None);
}

static PyObject *record(gb_stream_object *self, PyObject *) {
    GB_OWNED event *result = (event *)PyType_GenericAlloc(gb_event_type, 0);
    if (!result || GB_WITHOUT_GIL(gb_queue_mark(self->queue, true, &result->head.work)) < 0) {
        return nullptr;
    }
    result->device = self->queue.device;
    result->recorded_ns = gb_now_ns();
    return Py_NewRef((PyObject *)result);
}

static PyObject *wait_for(gb_stream_object *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"wait", {"event_or_future"}, 1, 1, false};
    gb_arguments given;
    GB_SCOPED(gb_order_clear) gb_order order = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        gb_parse_stream((PyObject *)self, &order) < 0 ||
        gb_parse_after(given.named[0], &order) < 0 ||
        GB_WITHOUT_GIL(gb_order_hold_back(&order, &(gb_claim){})) < 0) {
        return nullptr;
    }
    return Py_NewRef(Py_None);
}

static PyObject *get_handle(PyObject *self, void *) {
    return PyLong_FromVoidPtr(((gb_stream_object *)self)->queue.handle);
}

static PyObject *get_device(PyObject *self, void *) {
    return PyUnicode_FromString(((gb_stream_object *)self)->queue.device->id);
}

static PyObject *version_and_handle(PyObject *self, PyObject *) {
    return Py_BuildValue("iN", 0, get_handle(self, nullptr));
}

static PyObject *stream_repr(gb_stream_object *self) {
    return PyUnicode_FromFormat("Stream(device='%s', handle=%zu)", self->queue.device->id,
                                (size_t)self->queue.handle);
}

static PyMethodDef event_methods[] = {
    {"done", gb_work_object_done, METH_NOARGS,
     "done($self, /)\n--\n\nWhether the stream has reached the event."},
    {"synchronize", GB_METHOD(synchronize_event), METH_NOARGS,
     "synchronize($self, /)\n--\n\nWait until the stream has reached the event."},
    {"elapsed", GB_METHOD(elapsed), GB_KEYWORDS,
     "elapsed($self, /, later)\n--\n\nWait for both events, and give the seconds from this one to "
     "`later`."},
    {},
};

static PyType_Slot event_slots[] = {
    {Py_tp_doc, "A point in a stream, from Stream.record."},
    {Py_tp_dealloc, destroy_event},
    {Py_tp_methods, event_methods},
    {},
};

static PyMethodDef stream_methods[] = {
    {"synchronize", GB_METHOD(synchronize_stream), METH_NOARGS,
     "synchronize($self, /)\n--\n\nWait for all that has been queued on the stream."},
    {"record", GB_METHOD(record), METH_NOARGS,
     "record($self, /)\n--\n\nAn Event behind all that has been queued on the stream."},
    {"wait", GB_METHOD(wait_for), GB_KEYWORDS,
     "wait($self, /, event_or_future)\n--\n\nHold back what is queued from now on, until an Event "
     "or a Future is done.\n\nThe call itself waits for a Future whose copy is not on a stream."},
    {"__cuda_stream__", version_and_handle, METH_NOARGS,
     "__cuda_stream__($self, /)\n--\n\nThe protocol's version, 0, and the handle."},
    {},
};

static PyGetSetDef stream_attributes[] = {
    {"handle", get_handle, nullptr, "The cudaStream_t, as an integer; 0 on the CPU.", nullptr},
    {"device", get_device, nullptr, "\"cuda:N\" or \"cpu\".", nullptr},
    {},
};

static PyType_Slot stream_slots[] = {
    {Py_tp_doc,
     "Stream(device=None, priority=0)\n--\n\nA non-blocking CUDA stream. A lower priority goes "
     "first.\n\nOn the CPU, every call that is given the stream is complete on return."},
    {Py_tp_new, create_stream},
    {Py_tp_dealloc, destroy_stream},
    {Py_tp_repr, stream_repr},
    {Py_tp_methods, stream_methods},
    {Py_tp_getset, stream_attributes},
    {},
};

int gb_py_add_stream_types(PyObject *module) {
    const PyType_Spec event_spec = {"gpubuf.Event", sizeof(event), 0,
                                    Py_TPFLAGS_DISALLOW_INSTANTIATION, event_slots};
    const PyType_Spec stream_spec = {"gpubuf.Stream", sizeof(gb_stream_object), 0, 0, stream_slots};
    gb_event_type = gb_py_create_type(module, event_spec);
    gb_stream_type = gb_event_type ? gb_py_create_type(module, stream_spec) : nullptr;
    return gb_stream_type ? 0 : -1;
}
