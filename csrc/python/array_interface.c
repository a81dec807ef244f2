// __cuda_array_interface__, version 3, in both directions.
#include "python/buffer_methods.h"

#include "python/arguments.h"
#include "python/importing.h"
#include "python/ordering.h"

PyObject *gb_buffer_array_interface(gb_buffer *self) {
    if (!gb_is_gpu(self->allocation->device) || !gb_kind_is_for_kernels(self->kind)) {
        return PyErr_Format(PyExc_AttributeError,
                            "%R is not for kernels, so it has no __cuda_array_interface__", self);
    }
    const gb_layout layout = gb_buffer_layout(self);
    GB_OWNED PyObject *typestr = PyObject_GetAttrString((PyObject *)self->dtype, "str");
    GB_OWNED PyObject *descr =
        typestr ? PyObject_GetAttrString((PyObject *)self->dtype, "descr") : NULL;
    if (!descr || gb_buffer_lend_address(self, !self->readonly, &gb_default_order) < 0) {
        return NULL;
    }
    const unsigned long long address = gb_layout_size(&layout) > 0 ? gb_buffer_ptr(self) : 0;
    return Py_BuildValue("{si sN sN sO sO s(KO) sO}", "version", 3, "shape",
                         PyArray_IntTupleFromIntp(layout.ndim, layout.shape), "strides",
                         gb_layout_is_contiguous(&layout, false)
                             ? Py_NewRef(Py_None)
                             : PyArray_IntTupleFromIntp(layout.ndim, layout.strides),
                         "typestr", typestr, "descr", descr, "data", address,
                         self->readonly ? Py_True : Py_False, "stream", Py_None);
}

// Borrowed.
static PyObject *required_entry(PyObject *entries, const char *name) {
    PyObject *entry = PyDict_GetItemString(entries, name);
    return entry ? entry
                 : PyErr_Format(PyExc_TypeError, "__cuda_array_interface__ has no '%s'", name);
}

static PyArray_Descr *parse_dtype(PyObject *entries) {
    PyObject *typestr = required_entry(entries, "typestr");
    GB_OWNED PyArray_Descr *dtype = typestr ? gb_parse_item_dtype(typestr) : NULL;
    PyObject *descr = PyDict_GetItemString(entries, "descr");
    if (!dtype || dtype->type_num != NPY_VOID || !gb_is_given(descr)) {
        return (PyArray_Descr *)Py_XNewRef((PyObject *)dtype);
    }
    // Unlike numpy.dtype, this reads a field with no name as a gap.
    GB_OWNED PyObject *convert = gb_py_import("numpy.lib.format", "descr_to_dtype");
    GB_OWNED PyObject *converted =
        convert ? PyObject_CallFunctionObjArgs(convert, descr, NULL) : NULL;
    GB_OWNED PyArray_Descr *record = converted ? gb_parse_item_dtype(converted) : NULL;
    if (!record) {
        return NULL;
    }
    if (PyDataType_ELSIZE(record) != PyDataType_ELSIZE(dtype)) {
        PyErr_Format(PyExc_ValueError, "descr %R and typestr %R disagree on the size of an item",
                     descr, typestr);
        return NULL;
    }
    const bool has_fields = PyDataType_HASFIELDS(record) && Py_SIZE(PyDataType_NAMES(record)) > 0;
    return (PyArray_Descr *)Py_NewRef((PyObject *)(has_fields ? record : dtype));
}

static int parse_data(PyObject *entries, gb_description *out) {
    PyObject *data = required_entry(entries, "data");
    if (data && (!PyTuple_Check(data) || Py_SIZE(data) != 2)) {
        PyErr_Format(PyExc_TypeError,
                     "data must be a tuple of an address and a read-only flag, not %R", data);
        return -1;
    }
    // Numba gives None for the address of an empty array.
    PyObject *address = data ? PyTuple_GetItem(data, 0) : NULL;
    const int readonly = data ? PyObject_IsTrue(PyTuple_GetItem(data, 1)) : -1;
    out->readonly = readonly > 0;
    return readonly < 0 || (address != Py_None &&
                            gb_parse_address(address, "the address in data", &out->address) < 0)
               ? -1
               : 0;
}

static gb_buffer *buffer_over_entries(PyObject *entries, PyObject *owner) {
    if (gb_is_given(PyDict_GetItemString(entries, "mask"))) {
        PyErr_SetString(PyExc_TypeError,
                        "arrays with a mask are not supported, as the mask would be lost");
        return NULL;
    }
    GB_OWNED PyArray_Descr *dtype = parse_dtype(entries);
    PyObject *shape = dtype ? required_entry(entries, "shape") : NULL;
    gb_extents extents;
    gb_description description = {.dtype = dtype, .reach = GB_GPU_CAN_REACH};
    if (!shape ||
        gb_parse_extents(shape, PyDict_GetItemString(entries, "strides"), &extents, &description) <
            0 ||
        parse_data(entries, &description) < 0) {
        return NULL;
    }
    return gb_buffer_over(&description, owner);
}

int gb_import_array_interface(PyObject *object, bool with_its_stream, gb_buffer **out) {
    GB_OWNED PyObject *interface = NULL;
    const int found = gb_py_find_attribute(object, GB_NAME("__cuda_array_interface__"), &interface);
    if (found <= 0) {
        return found;
    }
    if (!PyDict_Check(interface)) {
        return gb_py_wrong_type(PyExc_TypeError, "__cuda_array_interface__ must be a dict",
                                interface);
    }
    GB_OWNED PyObject *entries = PyDict_Copy(interface); // so that they can be borrowed
    GB_OWNED gb_buffer *buffer = entries ? buffer_over_entries(entries, object) : NULL;
    if (!buffer) {
        return -1;
    }
    PyObject *stream = with_its_stream ? PyDict_GetItemString(entries, "stream") : NULL;
    gb_foreign *memory = (gb_foreign *)buffer->allocation;
    int64_t number = 0;
    if (gb_is_given(stream) &&
        (gb_parse_integer(stream, "stream", &number) < 0 ||
         gb_find_numbered_stream(number, memory->allocation.device, &memory->home) < 0)) {
        return -1;
    }
    // On another thread, that number is another stream.
    if ((uintptr_t)memory->home.handle == GB_PER_THREAD_STREAM &&
        GB_WITHOUT_GIL(gb_order_adopt(gb_buffer_access(buffer, true), memory->home.handle)) < 0) {
        return -1;
    }
    *out = (gb_buffer *)Py_NewRef((PyObject *)buffer);
    return 1;
}
