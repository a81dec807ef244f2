// The functions behind gpubuf/capi.h.
#include "python/module.h"

#include "python/ordering.h"
#include "python/placement.h"
#include "python/transfer.h"

#include <gpubuf/capi.h>
#include <stdlib.h>

// What a view points to. It holds no Python object, so any thread may free it.
typedef struct {
    gb_allocation *allocation;
    int64_t shape_and_strides[]; // and then the dtype's name
} view_storage;

static PyObject *stream_to_python(void *stream) {
    return stream == GPUBUF_NO_STREAM ? Py_NewRef(Py_None) : PyLong_FromVoidPtr(stream);
}

// Calls a function of the module, taking over the references to its arguments.
static PyObject *call(const char *name, PyObject *new_args, PyObject *new_keywords) {
    GB_OWNED PyObject *args = new_args;
    GB_OWNED PyObject *keywords = new_keywords;
    GB_OWNED PyObject *function = args && keywords ? gb_py_import("gpubuf._core", name) : nullptr;
    return function ? PyObject_Call(function, args, keywords) : nullptr;
}

static PyObject *allocate(int ndim, const int64_t *shape, const char *dtype,
                          const gpubuf_placement *placement) {
    if (ndim < 0 || (ndim > 0 && !shape)) {
        return PyErr_Format(PyExc_ValueError, "a shape cannot %s %d axes",
                            ndim < 0 ? "have" : "be NULL with", ndim);
    }
    if (gb_check_ndim(ndim) < 0) {
        return nullptr;
    }
    const gpubuf_placement chosen = placement ? *placement : (gpubuf_placement){};
    PyObject *args = Py_BuildValue("Nz", PyArray_IntTupleFromIntp(ndim, shape), dtype);
    return call("empty", args,
                args ? Py_BuildValue("{sz sz sz si}", "kind", chosen.kind, "device", chosen.device,
                                     "label", chosen.label, "pitched", chosen.pitched)
                     : nullptr);
}

static int copy(PyObject *dst, PyObject *src, void *stream) {
    GB_OWNED PyObject *result = call("copy", PyTuple_Pack(2, dst, src),
                                     Py_BuildValue("{sN}", "stream", stream_to_python(stream)));
    return result ? 0 : -1;
}

static int check_access(const gb_buffer *buffer, int access) {
    const bool for_kernel = access & GPUBUF_KERNEL;
    if (for_kernel ? !gb_kind_is_for_kernels(buffer->kind) : buffer->kind == GB_DEVICE) {
        PyErr_Format(PyExc_TypeError, "%s cannot reach an array of kind '%s'",
                     for_kernel ? "a kernel" : "the host", gb_kind_names[buffer->kind]);
        return -1;
    }
    if (access & GPUBUF_WRITE && buffer->readonly) {
        PyErr_SetString(PyExc_ValueError, "the array is read-only");
        return -1;
    }
    const gb_operand items = gb_describe((PyObject *)buffer);
    return access & GPUBUF_WRITE ? gb_check_not_mapped(&items) : 0;
}

static int describe(const gb_buffer *buffer, uintptr_t address, gpubuf_view *out) {
    GB_OWNED PyObject *name = PyObject_Str((PyObject *)buffer->dtype);
    Py_ssize_t name_bytes = 0;
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, &name_bytes) : nullptr;
    const size_t axes_bytes = 2 * sizeof(int64_t) * buffer->ndim;
    view_storage *storage = text ? malloc(sizeof *storage + axes_bytes + name_bytes + 1) : nullptr;
    if (!storage) {
        return text ? gb_py_check(GB_FAIL_NO_HOST_MEMORY()) : -1;
    }
    storage->allocation = gb_allocation_retain(buffer->allocation);
    const gb_device *device = buffer->allocation->device;
    *out = (gpubuf_view){
        .ptr = (void *)address,
        .ndim = buffer->ndim,
        .device = gb_is_gpu(device) ? device->index : -1,
        .itemsize = PyDataType_ELSIZE(buffer->dtype),
        .shape = memcpy(storage->shape_and_strides, buffer->shape_and_strides, axes_bytes),
        .strides = storage->shape_and_strides + buffer->ndim,
        .dtype = memcpy((char *)storage->shape_and_strides + axes_bytes, text, name_bytes + 1),
        .kind = gb_kind_names[buffer->kind],
        .internal = storage,
    };
    return 0;
}

static int view(PyObject *array, int access, void *stream, gpubuf_view *out) {
    *out = (gpubuf_view){};
    const int user = access & ~GPUBUF_WRITE;
    if (user != GPUBUF_KERNEL && user != GPUBUF_HOST) {
        PyErr_Format(
            PyExc_ValueError,
            "access must be GPUBUF_KERNEL or GPUBUF_HOST, perhaps with GPUBUF_WRITE, not %d",
            access);
        return -1;
    }
    gb_order order = {};
    GB_OWNED PyObject *handle = stream_to_python(user == GPUBUF_KERNEL ? stream : GPUBUF_NO_STREAM);
    GB_OWNED gb_buffer *buffer =
        !handle || gb_parse_stream(handle, &order) < 0 ? nullptr : gb_wrap(array, "array", &order);
    if (!buffer || check_access(buffer, access) < 0) {
        return -1;
    }
    const bool writes = access & GPUBUF_WRITE;
    if (user == GPUBUF_HOST) {
        return gb_buffer_lend_to_host(buffer, writes) < 0 ? -1
                                                          : describe(buffer, buffer->address, out);
    }
    return gb_buffer_lend_address(buffer, writes, &order) < 0
               ? -1
               : describe(buffer, gb_buffer_ptr(buffer), out);
}

static void release(gpubuf_view *finished) {
    view_storage *storage = finished->internal;
    *finished = (gpubuf_view){};
    if (storage) {
        gb_allocation_drop(&storage->allocation);
        free(storage);
    }
}

int gb_py_add_c_api(PyObject *module) {
    static const gpubuf_api api = {GPUBUF_API_VERSION, allocate, view, copy, release};
    GB_OWNED PyObject *capsule = PyCapsule_New((void *)&api, GPUBUF_API_CAPSULE, nullptr);
    return PyModule_AddObjectRef(module, "_C_API", capsule);
}
