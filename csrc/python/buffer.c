#include "python/buffer_methods.h"

#include "python/courier.h"

#include <structmember.h>

PyTypeObject *gb_buffer_type;

gb_buffer *gb_buffer_create(int ndim, const int64_t *shape, const int64_t *strides,
                            PyArray_Descr *dtype) {
    gb_buffer *buffer = (gb_buffer *)PyType_GenericAlloc(gb_buffer_type, 2 * (Py_ssize_t)ndim);
    if (buffer) {
        buffer->dtype = (PyArray_Descr *)Py_NewRef((PyObject *)dtype);
        buffer->ndim = ndim;
        for (int axis = 0; axis < ndim; axis++) {
            buffer->shape_and_strides[axis] = shape[axis];
            buffer->shape_and_strides[ndim + axis] = strides[axis];
        }
    }
    return buffer;
}

gb_access gb_buffer_access(const gb_buffer *buffer, bool writes) {
    const gb_array array = {buffer->address, gb_buffer_layout(buffer), GB_BYTES};
    return (gb_access){gb_array_span(&array), writes, buffer->allocation};
}

int gb_buffer_lend_to_host(const gb_buffer *buffer, bool writes) {
    return gb_try_to_lend(buffer->allocation, true)
               ? 0
               : GB_WITHOUT_GIL(gb_lend_to_host(gb_buffer_access(buffer, writes)));
}

int gb_buffer_lend_address(const gb_buffer *buffer, bool writes, const gb_order *order) {
    return gb_try_to_lend(buffer->allocation, false)
               ? 0
               : GB_WITHOUT_GIL(gb_lend_address(gb_buffer_access(buffer, writes), order));
}

static void free_surplus(void) {
    GB_KEEP_EXCEPTION();
    if (GB_WITHOUT_GIL(gb_free_surplus()) < 0) {
        PyErr_WriteUnraisable((PyObject *)gb_buffer_type);
    }
}

static void destroy(gb_buffer *self) {
    if (self->weak_references) {
        PyObject_ClearWeakRefs((PyObject *)self);
    }
    if (self->allocation && gb_release_with_gil(self->allocation)) {
        free_surplus();
    }
    Py_DECREF(self->dtype);
    Py_XDECREF(self->label);
    PyObject_Free(self);
    Py_DECREF(gb_buffer_type);
}

int gb_require_buffer(PyObject *object) {
    return gb_is_buffer(object) ? 0
                                : gb_py_wrong_type(PyExc_TypeError, "a Buffer is needed", object);
}

int gb_require_kind(const gb_buffer *buffer, const char *call, gb_kind kind, gb_kind alternative) {
    if (buffer->kind == kind || buffer->kind == alternative) {
        return 0;
    }
    const bool two = kind != alternative;
    PyErr_Format(PyExc_TypeError, "%s needs a %s%s%s Buffer, not one of kind '%s'", call,
                 gb_kind_names[kind], two ? " or " : "", two ? gb_kind_names[alternative] : "",
                 gb_kind_names[buffer->kind]);
    return -1;
}

static Py_ssize_t length(gb_buffer *self) {
    if (self->ndim == 0) {
        PyErr_SetString(PyExc_TypeError, "a 0-d Buffer has no length");
        return -1;
    }
    return self->shape_and_strides[0];
}

static PyObject *iterate(gb_buffer *self) {
    return length(self) < 0 ? nullptr : PySeqIter_New((PyObject *)self);
}

// Python's fallback would compare views by identity, and always answer False.
static int refuse_search(gb_buffer *, PyObject *) {
    PyErr_SetString(PyExc_TypeError, "a Buffer does not compare its items; search its to_numpy()");
    return -1;
}

// Likewise, `buffer == 0` would be False whatever the Buffer holds.
static PyObject *refuse_comparison(gb_buffer *, PyObject *other, int) {
    if (gb_is_buffer(other) || !PyNumber_Check(other)) {
        return Py_NewRef(Py_NotImplemented);
    }
    return PyErr_Format(PyExc_TypeError,
                        "a Buffer does not compare its items; compare its to_numpy() or item()");
}

static Py_hash_t hash_identity(PyObject *self) {
    return (Py_hash_t)((uintptr_t)self / alignof(max_align_t));
}

static PyObject *call_python(const char *module, const char *name, PyObject *self,
                             PyObject *argument) {
    GB_OWNED PyObject *function = gb_py_import(module, name);
    return function ? PyObject_CallFunctionObjArgs(function, self, argument, nullptr) : nullptr;
}

static PyObject *reduce(PyObject *self, PyObject *protocol) {
    return call_python("gpubuf._pickling", "reduce_buffer", self, protocol);
}

static PyObject *clone(PyObject *self, PyObject *) {
    return call_python("gpubuf._pickling", "clone", self, nullptr);
}

static PyObject *share(PyObject *self, PyObject *) {
    return call_python("gpubuf._sharing", "share", self, nullptr);
}

static PyMethodDef methods[] = {
    {"transpose", GB_METHOD(gb_buffer_transpose), METH_VARARGS,
     "transpose($self, /, *axes)\n--\n\nA view with the axes permuted; by default, reversed."},
    {"reshape", GB_METHOD(gb_buffer_reshape), METH_VARARGS,
     "reshape($self, /, *shape)\n--\n\nA view of another shape. Raises ValueError if that would "
     "need a copy."},
    {"view", GB_METHOD(gb_buffer_view), GB_KEYWORDS,
     "view($self, /, dtype)\n--\n\nA view of the same bytes as another dtype. If the item size "
     "differs, the last axis must be\ncontiguous, and changes length."},
    {"device_view", GB_METHOD(gb_buffer_device_view), METH_NOARGS,
     "device_view($self, /)\n--\n\nA view of mapped or managed memory as kind \"device\"."},
    {"copy", GB_METHOD(gb_buffer_copy), GB_KEYWORDS,
     "copy($self, /, **placement)\n--\n\nA new Buffer with the same values; by default, of the "
     "same kind and on the same device."},
    {"fill", GB_METHOD(gb_buffer_fill), GB_KEYWORDS,
     "fill($self, /, value, *, stream=None)\n--\n\nSet every item to a scalar."},
    {"to_numpy", GB_METHOD(gb_buffer_to_numpy), GB_KEYWORDS,
     "to_numpy($self, /, out=None, *, dtype=None, stream=None)\n--\n\nCopy to a new C-order array, "
     "or to `out`, "
     "which has the same shape and any strides."},
    {"item", GB_METHOD(gb_buffer_item), METH_NOARGS,
     "item($self, /)\n--\n\nThe only item, as a Python scalar."},
    {"map", GB_METHOD(gb_buffer_map), GB_KEYWORDS,
     "map($self, /, mode='rw')\n--\n\nA context manager that gives a NumPy array of the Buffer; "
     "read-only with mode \"r\".\n\n"
     "Device memory is staged, and written back if the block ends without an error. The array "
     "turns\nread-only at the end."},
    {"prefetch", GB_METHOD(gb_buffer_prefetch), GB_KEYWORDS,
     "prefetch($self, /, device=None)\n--\n\nMove managed memory to a GPU or to \"cpu\"; by "
     "default, to the Buffer's device."},
    {"advise", GB_METHOD(gb_buffer_advise), GB_KEYWORDS,
     "advise($self, /, advice, device=None, *, enable=True)\n--\n\nTell the driver how managed "
     "memory will be used, or withdraw that advice.\n\n"
     "`advice` is \"read_mostly\", \"preferred_location\" or \"accessed_by\"; the last two are "
     "about\n`device`, by default the Buffer's own."},
    {"ptr_for", GB_METHOD(gb_buffer_ptr_for), GB_KEYWORDS,
     "ptr_for($self, /, stream)\n--\n\n`ptr`, for use on a stream: that waits for pending copies, "
     "instead of the caller."},
    {"texture", GB_METHOD(gb_buffer_texture), METH_NOARGS,
     "texture($self, /)\n--\n\nA Texture of the Buffer: linear for one axis, and pitched for two, "
     "or three with channels last."},
    {"share", share, METH_NOARGS,
     "share($self, /)\n--\n\nA picklable SharedHandle, whose open() gives this memory in another "
     "process.\n\n"
     "The Buffer must be shareable. This waits for pending work; from then on, ordering "
     "between\nprocesses is the caller's."},
    {"__dlpack__", GB_METHOD(gb_buffer_dlpack), GB_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\nA "
     "DLPack capsule, ready to use on the consumer's `stream`."},
    {"__dlpack_device__", GB_METHOD(gb_buffer_dlpack_device), METH_NOARGS,
     "__dlpack_device__($self, /)\n--\n\nDLPack's device type and id."},
    {"__reduce_ex__", reduce, METH_O,
     "__reduce_ex__($self, protocol, /)\n--\n\nPickle the values and the placement; with protocol "
     "5, the values can go out of band."},
    {"__copy__", clone, METH_NOARGS,
     "__copy__($self, /)\n--\n\nA new Buffer with the same values and placement."},
    {"__deepcopy__", clone, METH_O,
     "__deepcopy__($self, memo, /)\n--\n\nA new Buffer with the same values and placement."},
    {"__complex__", GB_METHOD(gb_buffer_complex), METH_NOARGS,
     "__complex__($self, /)\n--\n\nThe only item, as a complex number."},
    {"__array__", GB_METHOD(gb_buffer_array), GB_KEYWORDS,
     "__array__($self, /, dtype=None, copy=None)\n--\n\nA NumPy view where the host can reach the "
     "memory, or a copy if one is asked for."},
    {},
};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(gb_buffer, weak_references), READONLY, nullptr},
    {},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "A strided array in device, pinned, mapped, managed or host memory.\n\n"
     "Make one with empty, zeros, full, empty_like, from_numpy or stack. Views share the memory,\n"
     "which is released with the last of them."},
    {Py_tp_dealloc, destroy},
    {Py_tp_repr, gb_buffer_repr},
    {Py_tp_iter, iterate},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_getset, gb_buffer_attributes},
    {Py_tp_richcompare, refuse_comparison},
    {Py_tp_hash, hash_identity},
    {Py_nb_bool, gb_buffer_truth},
    {Py_nb_int, gb_buffer_int},
    {Py_nb_float, gb_buffer_float},
    {Py_sq_length, length},
    {Py_sq_item, gb_buffer_row},
    {Py_sq_contains, refuse_search},
    {Py_mp_subscript, gb_buffer_subscript},
    {Py_mp_ass_subscript, gb_buffer_assign},
    {Py_bf_getbuffer, gb_buffer_export},
    {Py_bf_releasebuffer, gb_buffer_end_export},
    {},
};

int gb_py_add_buffer_type(PyObject *module) {
    const PyType_Spec spec = {"gpubuf.Buffer", sizeof(gb_buffer), sizeof(int64_t),
                              Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    gb_buffer_type = gb_py_create_type(module, spec);
    return !gb_buffer_type || gb_py_add_pitched_ptr_type(module) < 0 ||
                   gb_py_add_texture_type(module) < 0
               ? -1
               : gb_py_create_mapping_type();
}
