// gpubuf as a DLPack consumer.
#include "python/importing.h"

#include "core/devices.h"
#include "python/dlpack.h"

#include <stdckdint.h>

// A tensor that has been taken over, and the stream on which it is ready to use.
typedef struct {
    PyObject *owner; // a capsule that deletes it
    gb_stream ready_on;
} taken;

static void drop_taken(taken *self) {
    Py_XDECREF(self->owner);
}

static bool is_ordered_by_streams(gb_dl_device device) {
    return device.type == GB_DL_CUDA || device.type == GB_DL_CUDA_MANAGED;
}

// PyTorch keeps some of a tensor's meaning in flags that DLPack has no place for, and exports such
// a tensor through the C table, or even through __dlpack__, as if they were not set.
static int refuse_flagged_tensor(PyObject *object) {
    const struct {
        PyObject *name;
        const char *problem;
    } flags[] = {
        {GB_NAME("is_neg"), "is lazily negated: pass its resolve_neg()"},
        {GB_NAME("is_conj"), "is lazily conjugated: pass its resolve_conj()"},
        {GB_NAME("requires_grad"), "requires a gradient: pass its detach()"},
    };
    for (int i = 0; i < GB_COUNT_OF(flags); i++) {
        GB_OWNED PyObject *flag = nullptr;
        const int found = gb_py_find_attribute(object, flags[i].name, &flag);
        if (found <= 0) {
            return found;
        }
        GB_OWNED PyObject *value =
            PyCallable_Check(flag) ? PyObject_CallNoArgs(flag) : Py_NewRef(flag);
        if (value == Py_True) {
            PyErr_Format(PyExc_BufferError, "the tensor %s", flags[i].problem);
        }
        if (!value || value == Py_True) {
            return -1;
        }
    }
    return 0;
}

// nullptr unless the chain has a complete table of the known version.
static const gb_dl_exchange *find_usable_table(const gb_dl_exchange *table) {
    while (table && table->version.major > GB_DL_MAJOR) {
        const gb_dl_exchange *older = table->older;
        table = older && older->version.major < table->version.major ? older : nullptr;
    }
    return table && table->version.major == GB_DL_MAJOR && table->export_object &&
                   table->current_stream
               ? table
               : nullptr;
}

static int give_up_on_table(taken *out) {
    if (gb_py_is_interrupted()) {
        return -1;
    }
    PyErr_Clear();
    Py_CLEAR(out->owner);
    return 0;
}

// Returns 0 if there is no table, or it fails: __dlpack__ then has the better words for why.
static int take_through_table(PyObject *object, taken *out) {
    GB_OWNED PyObject *capsule = nullptr;
    const int found = gb_py_find_attribute((PyObject *)Py_TYPE(object),
                                           GB_NAME("__dlpack_c_exchange_api__"), &capsule);
    if (found <= 0) {
        return found;
    }
    const gb_dl_exchange *table =
        find_usable_table(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    gb_dl_versioned *managed = nullptr;
    if (!table || table->export_object(object, &managed) != 0 || !managed) {
        return give_up_on_table(out);
    }
    if (!(out->owner = PyCapsule_New(managed, GB_DL_VERSIONED_NAME, gb_dl_destroy_capsule))) {
        return -1;
    }
    if (managed->version.major != GB_DL_MAJOR || !is_ordered_by_streams(managed->tensor.device)) {
        return 1;
    }
    const gb_dl_device device = managed->tensor.device;
    return table->current_stream(device.type, device.id, (void **)&out->ready_on) == 0
               ? 1
               : give_up_on_table(out);
}

static PyObject *call_for_capsule(PyObject *method, PyObject *stream) {
    GB_OWNED PyObject *no_args = PyTuple_New(0);
    GB_OWNED PyObject *keywords = Py_BuildValue("{OOO(ii)}", GB_NAME("stream"), stream,
                                                GB_NAME("max_version"), GB_DL_MAJOR, GB_DL_MINOR);
    PyObject *capsule = keywords ? PyObject_Call(method, no_args, keywords) : nullptr;
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) {
        return capsule;
    }
    PyErr_Clear(); // a producer from before DLPack 1.0
    return PyDict_DelItemString(keywords, "max_version") < 0
               ? nullptr
               : PyObject_Call(method, no_args, keywords);
}

static int take_from_capsule(PyObject *capsule, taken *out) {
    const bool versioned = PyCapsule_IsValid(capsule, GB_DL_VERSIONED_NAME);
    const char *name = versioned ? GB_DL_VERSIONED_NAME : GB_DL_LEGACY_NAME;
    if (!PyCapsule_IsValid(capsule, name)) {
        PyErr_Format(PyExc_BufferError, "__dlpack__ must give an unused DLPack capsule, not %R",
                     capsule);
        return -1;
    }
    out->owner = PyCapsule_New(PyCapsule_GetPointer(capsule, name), name, gb_dl_destroy_capsule);
    return out->owner && PyCapsule_SetName(capsule, versioned ? "used_" GB_DL_VERSIONED_NAME
                                                              : "used_" GB_DL_LEGACY_NAME) == 0
               ? 1
               : -1;
}

static int take_through_method(PyObject *object, PyObject *method, const gb_order *order,
                               taken *out) {
    GB_OWNED PyObject *answer =
        PyObject_CallMethodObjArgs(object, GB_NAME("__dlpack_device__"), nullptr);
    gb_dl_device device;
    if (!answer || gb_dl_parse_device(answer, "the result of __dlpack_device__", &device) < 0) {
        return -1;
    }
    out->ready_on = gb_order_handle(order);
    GB_OWNED PyObject *stream =
        is_ordered_by_streams(device) ? PyLong_FromVoidPtr(out->ready_on) : Py_NewRef(Py_None);
    GB_OWNED PyObject *capsule = stream ? call_for_capsule(method, stream) : nullptr;
    return capsule ? take_from_capsule(capsule, out) : -1;
}

static const gb_dl_tensor *open_tensor(PyObject *owner, gb_import_purpose purpose,
                                       bool *out_readonly) {
    if (PyCapsule_IsValid(owner, GB_DL_LEGACY_NAME)) {
        return PyCapsule_GetPointer(owner, GB_DL_LEGACY_NAME);
    }
    const gb_dl_versioned *managed = PyCapsule_GetPointer(owner, GB_DL_VERSIONED_NAME);
    if (managed->version.major != GB_DL_MAJOR) {
        PyErr_Format(PyExc_BufferError,
                     "the tensor has DLPack version %u.%u, but only %d.x is known",
                     managed->version.major, managed->version.minor, GB_DL_MAJOR);
        return nullptr;
    }
    if (managed->flags & GB_DL_IS_COPIED && purpose != GB_TO_READ) {
        PyErr_SetString(PyExc_BufferError,
                        "the array cannot be shared: its __dlpack__ gives a copy");
        return nullptr;
    }
    *out_readonly = managed->flags & GB_DL_READ_ONLY;
    return &managed->tensor;
}

static int describe_device(gb_dl_device device, gb_description *out) {
    switch (device.type) {
    case GB_DL_CPU: out->reach = GB_HOST_CAN_REACH; return 0;
    case GB_DL_CUDA_HOST: out->reach = GB_ANYWHERE; return 0;
    case GB_DL_CUDA:
    case GB_DL_CUDA_MANAGED:
        out->reach = GB_GPU_CAN_REACH;
        return GB_BRIEFLY(gb_device_by_ordinal(device.id, &out->device));
    default:
        PyErr_Format(
            PyExc_BufferError,
            "the tensor is on a DLPack device of type %d, which is neither the CPU nor CUDA",
            device.type);
        return -1;
    }
}

static gb_buffer *buffer_over_tensor(const gb_dl_tensor *tensor, bool readonly, PyObject *owner) {
    if (tensor->ndim < 0 || tensor->ndim > GB_MAX_NDIM) {
        PyErr_Format(PyExc_BufferError, "the tensor has %d axes, but a Buffer has at most %d",
                     tensor->ndim, GB_MAX_NDIM);
        return nullptr;
    }
    if (tensor->ndim > 0 && !tensor->shape) {
        PyErr_SetString(PyExc_BufferError, "the tensor has axes, but no shape");
        return nullptr;
    }
    GB_OWNED PyArray_Descr *dtype = gb_dl_dtype_of(tensor->type);
    int64_t strides[GB_MAX_NDIM];
    gb_description description = {.ndim = tensor->ndim,
                                  .shape = tensor->shape,
                                  .strides = tensor->strides ? strides : nullptr,
                                  .dtype = dtype,
                                  .readonly = readonly};
    if (!dtype || describe_device(tensor->device, &description) < 0) {
        return nullptr;
    }
    // What overflows becomes a value that gb_buffer_over refuses, unless it is never used.
    if (ckd_add(&description.address, (uintptr_t)tensor->data, tensor->byte_offset)) {
        description.address = UINTPTR_MAX;
    }
    for (int axis = 0; tensor->strides && axis < tensor->ndim; axis++) {
        if (ckd_mul(&strides[axis], tensor->strides[axis], PyDataType_ELSIZE(dtype))) {
            strides[axis] = INT64_MAX;
        }
    }
    return gb_buffer_over(&description, owner);
}

// Returns -1, with the current exception still set, unless that is a `type` and the other protocol
// works.
static int try_array_interface_after(PyObject *type, PyObject *object, bool with_its_stream,
                                     gb_buffer **out) {
    if (!PyErr_ExceptionMatches(type)) {
        return -1;
    }
    GB_OWNED PyObject *original = gb_py_take_error();
    const int found = gb_import_array_interface(object, with_its_stream, out);
    if (found <= 0 && !gb_py_is_interrupted()) {
        PyErr_Clear();
        PyErr_SetObject((PyObject *)Py_TYPE(original), original);
    }
    return found > 0 ? 1 : -1;
}

static int make_buffer(PyObject *object, const taken *given, const gb_order *order,
                       gb_import_purpose purpose, gb_buffer **out) {
    bool readonly = false;
    const gb_dl_tensor *tensor = open_tensor(given->owner, purpose, &readonly);
    if (!tensor) {
        return -1;
    }
    *out = buffer_over_tensor(tensor, readonly, given->owner);
    // CuPy divides negative strides as if they had no sign, but its array interface has them right.
    if (!*out && try_array_interface_after(PyExc_ValueError, object, false, out) < 0) {
        return -1;
    }
    if (!is_ordered_by_streams(tensor->device) ||
        (purpose != GB_TO_KEEP && gb_order_follows(order, given->ready_on))) {
        return 1;
    }
    if (GB_WITHOUT_GIL(gb_order_adopt(gb_buffer_access(*out, true), given->ready_on)) < 0) {
        Py_CLEAR(*out);
        return -1;
    }
    return 1;
}

int gb_import_dlpack(PyObject *object, const gb_order *order, gb_import_purpose purpose,
                     gb_buffer **out) {
    GB_OWNED PyObject *method = nullptr;
    int found = gb_py_find_attribute(object, GB_NAME("__dlpack__"), &method);
    if (found <= 0) {
        return found;
    }
    GB_SCOPED(drop_taken) taken given = {};
    found = refuse_flagged_tensor(object) < 0 ? -1 : take_through_table(object, &given);
    if (found == 0) {
        found = take_through_method(object, method, order, &given);
        if (found < 0) { // as for records and dates, which only the array interface describes
            return try_array_interface_after(PyExc_BufferError, object, true, out);
        }
    }
    return found < 0 ? -1 : make_buffer(object, &given, order, purpose, out);
}
