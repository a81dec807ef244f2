#include "python/ordering.h"

#include "python/arguments.h"
#include "python/courier.h"

// The driver follows a handle unchecked. No process has the first page, or 57 bits of addresses.
static bool could_be_address(int64_t handle) {
    enum { ADDRESS_BITS = 56 };
    return handle >= 4 * GB_KIB && handle < (int64_t)1 << ADDRESS_BITS;
}

static int find_queue(int64_t handle, int64_t lowest, const gb_device *assumed, gb_queue *out) {
    if (handle < lowest || (handle > GB_PER_THREAD_STREAM && !could_be_address(handle))) {
        PyErr_Format(PyExc_ValueError,
                     "stream must be 1 for the legacy default stream, 2 for the per-thread one, or "
                     "a handle, not %lld",
                     (long long)handle);
        return -1;
    }
    return GB_WITHOUT_GIL(gb_queue_find((gb_stream)handle, assumed, out));
}

int gb_find_numbered_stream(int64_t number, const gb_device *assumed, gb_queue *out) {
    return find_queue(number, GB_LEGACY_STREAM, assumed, out);
}

static int ask_for_handle(PyObject *stream, int64_t *out) {
    GB_OWNED PyObject *method = nullptr;
    if (gb_py_find_attribute(stream, GB_NAME("__cuda_stream__"), &method) == 0) {
        return gb_py_wrong_type(
            PyExc_TypeError, "stream must be an object with __cuda_stream__, or an integer handle",
            stream);
    }
    GB_OWNED PyObject *answer = method ? PyObject_CallNoArgs(method) : nullptr;
    int64_t version_and_handle[2];
    if (!answer || gb_parse_pair(answer, "the result of __cuda_stream__", version_and_handle) < 0) {
        return -1;
    }
    if (version_and_handle[0] != 0) {
        PyErr_Format(PyExc_ValueError, "__cuda_stream__ gave %R, but only version 0 is known",
                     answer);
        return -1;
    }
    *out = version_and_handle[1];
    return 0;
}

int gb_parse_stream(PyObject *stream, gb_order *out) {
    out->has_stream = gb_is_given(stream);
    if (!out->has_stream) {
        return 0;
    }
    if (Py_IS_TYPE(stream, gb_stream_type)) {
        out->stream = ((gb_stream_object *)stream)->queue;
        return GB_WITHOUT_GIL(gb_queue_check(out->stream));
    }
    int64_t handle = 0;
    const int parsed = PyIndex_Check(stream) ? gb_parse_integer(stream, "stream", &handle)
                                             : ask_for_handle(stream, &handle);
    return parsed < 0 ? -1 : find_queue(handle, GB_NULL_STREAM, nullptr, &out->stream);
}

static bool is_work(PyObject *object) {
    return Py_IS_TYPE(object, gb_event_type) || Py_IS_TYPE(object, gb_future_type);
}

static int add_to_after(PyObject *object, gb_order *out) {
    return is_work(object)
               ? gb_py_check(gb_work_list_append(&out->after, ((gb_work_object *)object)->work))
               : gb_py_wrong_type(PyExc_TypeError,
                                  "a call can only come after an Event or a Future of gpubuf's",
                                  object);
}

int gb_parse_after(PyObject *after, gb_order *out) {
    if (is_work(after) || !PyType_GetSlot(Py_TYPE(after), Py_tp_iter)) {
        return add_to_after(after, out);
    }
    GB_OWNED PyObject *entries = gb_collect(after, is_work);
    for (Py_ssize_t index = 0; entries && index < Py_SIZE(entries); index++) {
        if (add_to_after(PyList_GetItem(entries, index), out) < 0) {
            return -1;
        }
    }
    return entries ? 0 : -1;
}

PyObject *gb_work_object_done(PyObject *self, PyObject *) {
    const int done = gb_py_wait(((gb_work_object *)self)->work, 0);
    return done < 0 ? nullptr : PyBool_FromLong(done);
}
