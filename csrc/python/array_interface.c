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
        typestr ? PyObject_GetAttrString((PyObject *)self->dtype, "descr") : nullptr;
    if (!descr || gb_buffer_lend_address(self, !self->readonly, &gb_default_order) < 0) {
        return nullptr;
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

enum { TYPESTR, SHAPE, DATA, DESCR, STRIDES, MASK, STREAM, ENTRIES };
enum { REQUIRED_ENTRIES = DATA + 1 };

// Borrowed, and nullptr where an optional one is missing. PyDict_GetItemString would also give that
// if it ran out of memory.
static int find_entries(PyObject *interface, PyObject *out[ENTRIES]) {
    static const char *const names[ENTRIES] = {"typestr", "shape", "data",  "descr",
                                               "strides", "mask",  "stream"};
    for (int i = 0; i < ENTRIES; i++) {
        GB_OWNED PyObject *name = PyUnicode_FromString(names[i]);
        out[i] = name ? PyDict_GetItemWithError(interface, name) : nullptr;
        if (!out[i] && PyErr_Occurred()) {
            return -1;
        }
        if (!out[i] && i < REQUIRED_ENTRIES) {
            PyErr_Format(PyExc_TypeError, "__cuda_array_interface__ has no '%s'", names[i]);
            return -1;
        }
    }
    return 0;
}

static PyArray_Descr *parse_dtype(PyObject *const *entries) {
    PyObject *typestr = entries[TYPESTR];
    GB_OWNED PyArray_Descr *dtype = gb_parse_item_dtype(typestr);
    PyObject *descr = entries[DESCR];
    if (!dtype || dtype->type_num != NPY_VOID || !gb_is_given(descr)) {
        return (PyArray_Descr *)Py_XNewRef((PyObject *)dtype);
    }
    // Unlike numpy.dtype, this reads a field with no name as a gap.
    GB_OWNED PyObject *convert = gb_py_import("numpy.lib.format", "descr_to_dtype");
    GB_OWNED PyObject *converted =
        convert ? PyObject_CallFunctionObjArgs(convert, descr, nullptr) : nullptr;
    GB_OWNED PyArray_Descr *record = converted ? gb_parse_item_dtype(converted) : nullptr;
    if (!record) {
        return nullptr;
    }
    if (PyDataType_ELSIZE(record) != PyDataType_ELSIZE(dtype)) {
        PyErr_Format(PyExc_ValueError, "descr %R and typestr %R disagree on the size of an item",
                     descr, typestr);
        return nullptr;
    }
    const bool has_fields = PyDataType_HASFIELDS(record) && Py_SIZE(PyDataType_NAMES(record)) > 0;
    return (PyArray_Descr *)Py_NewRef((PyObject *)(has_fields ? record : dtype));
}

static int parse_data(PyObject *const *entries, gb_description *out) {
    PyObject *data = entries[DATA];
    if (!PyTuple_Check(data) || Py_SIZE(data) != 2) {
        PyErr_Format(PyExc_TypeError,
                     "data must be a tuple of an address and a read-only flag, not %R", data);
        return -1;
    }
    // Numba gives None for the address of an empty array.
    PyObject *address = PyTuple_GetItem(data, 0);
    const int readonly = PyObject_IsTrue(PyTuple_GetItem(data, 1));
    out->readonly = readonly > 0;
    return readonly < 0 || (address != Py_None &&
                            gb_parse_address(address, "the address in data", &out->address) < 0)
               ? -1
               : 0;
}

static gb_buffer *buffer_over_entries(PyObject *const *entries, PyObject *owner) {
    if (gb_is_given(entries[MASK])) {
        PyErr_SetString(PyExc_TypeError,
                        "arrays with a mask are not supported, as the mask would be lost");
        return nullptr;
    }
    GB_OWNED PyArray_Descr *dtype = parse_dtype(entries);
    gb_extents extents;
    gb_description description = {.dtype = dtype, .reach = GB_GPU_CAN_REACH};
    if (!dtype || gb_parse_extents(entries[SHAPE], entries[STRIDES], &extents, &description) < 0 ||
        parse_data(entries, &description) < 0) {
        return nullptr;
    }
    return gb_buffer_over(&description, owner);
}

int gb_import_array_interface(PyObject *object, bool with_its_stream, gb_buffer **out) {
    GB_OWNED PyObject *interface = nullptr;
    const int found = gb_py_find_attribute(object, GB_NAME("__cuda_array_interface__"), &interface);
    if (found <= 0) {
        return found;
    }
    if (!PyDict_Check(interface)) {
        return gb_py_wrong_type(PyExc_TypeError, "__cuda_array_interface__ must be a dict",
                                interface);
    }
    GB_OWNED PyObject *snapshot = PyDict_Copy(interface); // so that its entries can be borrowed
    PyObject *entries[ENTRIES];
    GB_OWNED gb_buffer *buffer = snapshot && find_entries(snapshot, entries) == 0
                                     ? buffer_over_entries(entries, object)
                                     : nullptr;
    if (!buffer) {
        return -1;
    }
    PyObject *stream = with_its_stream ? entries[STREAM] : nullptr;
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
