// The calls that make a Buffer of memory that already exists.
#include "python/module.h"

#include "core/pins.h"
#include "python/buffer_methods.h"
#include "python/importing.h"
#include "python/operand.h"
#include "python/ordering.h"
#include "python/placement.h"

static PyObject *wrap(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"wrap", {"obj", "stream"}, 1, 1, false};
    gb_arguments given;
    gb_order order = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        gb_parse_stream(given.named[1], &order) < 0) {
        return nullptr;
    }
    return (PyObject *)gb_wrap(given.named[0], "obj", &order);
}

static PyObject *from_dlpack(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {
        "from_dlpack", {"x", "device", "copy", "stream"}, 1, 1, false};
    gb_arguments given;
    gb_order order = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        gb_parse_stream(given.named[3], &order) < 0) {
        return nullptr;
    }
    GB_OWNED PyObject *method = PyObject_GetAttrString(given.named[0], "__dlpack__");
    GB_OWNED gb_buffer *buffer = method ? gb_wrap(given.named[0], "x", &order) : nullptr;
    if (!buffer) {
        return nullptr;
    }
    gb_location location = gb_location_of(buffer);
    const gb_device *device =
        gb_is_given(given.named[1]) ? gb_parse_device(given.named[1]) : location.device;
    const bool moves = device != location.device;
    const int copies =
        device && gb_is_given(given.named[2]) ? PyObject_IsTrue(given.named[2]) : moves;
    if (!device || copies < 0) {
        return nullptr;
    }
    if (moves && !copies) {
        return PyErr_Format(PyExc_BufferError, "x is on %s, and cannot be on %s without a copy",
                            location.device->id, device->id);
    }
    if (moves) {
        location = (gb_location){gb_is_gpu(device) ? GB_DEVICE : GB_HOST, device};
    }
    return copies ? (PyObject *)gb_buffer_duplicate(buffer, &(gb_arguments){}, location, &order)
                  : Py_NewRef((PyObject *)buffer);
}

static int lay_out_at_pitch(PyObject *pitch, gb_new_layout *storage, gb_description *out) {
    if (out->strides) {
        PyErr_SetString(PyExc_ValueError, "give either strides or pitch, not both");
        return -1;
    }
    gb_layout_request request = {.has_pitch = true, .pitch_axis = GB_NO_AXIS, .align = 1};
    out->strides = storage->strides;
    return gb_parse_integer(pitch, "pitch", &request.pitch) < 0
               ? -1
               : gb_py_check(gb_layout_create(out->ndim, out->shape, PyDataType_ELSIZE(out->dtype),
                                              1, &request, storage));
}

static PyObject *from_pointer(PyObject *, GB_CALL_PARAMETERS) {
    enum { PTR, SHAPE, DTYPE, STRIDES, PITCH, OWNER, READONLY };
    static const gb_signature signature = {
        "from_pointer",
        {"ptr", "shape", "dtype", "strides", "pitch", "owner", "readonly"},
        3,
        3,
        false};
    gb_arguments given;
    GB_OWNED PyArray_Descr *dtype = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                        ? nullptr
                                        : gb_parse_item_dtype(given.named[DTYPE]);
    const int readonly =
        dtype ? PyObject_IsTrue(given.named[READONLY] ? given.named[READONLY] : Py_False) : -1;
    gb_extents extents;
    gb_new_layout pitched;
    gb_description description = {.dtype = dtype, .readonly = readonly, .reach = GB_ANYWHERE};
    if (readonly < 0 || gb_parse_address(given.named[PTR], "ptr", &description.address) < 0 ||
        gb_parse_extents(given.named[SHAPE], given.named[STRIDES], &extents, &description) < 0 ||
        (gb_is_given(given.named[PITCH]) &&
         lay_out_at_pitch(given.named[PITCH], &pitched, &description) < 0)) {
        return nullptr;
    }
    return (PyObject *)gb_buffer_over(&description, given.named[OWNER]);
}

// An array need not stop its base, such as a memory map, from being closed. A lock outlasts its
// Buffers, and must never be left on addresses that have gone to other memory.
static gb_buffer *wrap_and_keep_open(PyObject *object) {
    GB_OWNED PyObject *operand = gb_as_shared(object, "array", &gb_default_order, GB_TO_KEEP);
    PyObject *base = operand;
    while (base && PyArray_Check(base)) {
        base = PyArray_BASE((PyArrayObject *)base);
    }
    if (!base || gb_is_buffer(base) || !PyObject_CheckBuffer(base)) {
        return operand ? gb_buffer_of(operand) : nullptr;
    }
    GB_OWNED PyObject *owner = Py_BuildValue("ON", operand, PyMemoryView_FromObject(base));
    return owner ? gb_buffer_over_array(operand, owner) : nullptr;
}

static PyObject *pin(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"pin", {"array"}, 1, 1, false};
    gb_arguments given;
    GB_OWNED gb_buffer *whole = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                    ? nullptr
                                    : wrap_and_keep_open(given.named[0]);
    if (whole && (whole->kind == GB_DEVICE || whole->kind == GB_MANAGED)) {
        return PyErr_Format(PyExc_TypeError,
                            "only host memory can be pinned, and array is %s memory",
                            gb_kind_names[whole->kind]);
    }
    const gb_device *device = whole ? gb_parse_device_or_default(nullptr) : nullptr;
    gb_allocation *locked = nullptr;
    if (!device || GB_WITHOUT_GIL(gb_pin(whole->allocation, gb_buffer_access(whole, false).range,
                                         whole->readonly, device, &locked)) < 0) {
        return nullptr;
    }
    gb_buffer *view = (gb_buffer *)gb_buffer_subscript(whole, Py_Ellipsis);
    if (view) {
        gb_allocation *pageable = view->allocation;
        view->allocation = locked;
        view->kind = GB_MAPPED;
        locked = pageable;
    }
    gb_allocation_drop(&locked);
    return (PyObject *)view;
}

PyMethodDef gb_wrapping_functions[] = {
    {"wrap", GB_METHOD(wrap), GB_KEYWORDS,
     "wrap(obj, *, stream=None)\n--\n\nA Buffer that shares the memory of an array, and keeps that "
     "alive.\n\n"
     "`obj` has DLPack, __cuda_array_interface__ or the buffer protocol. A DLPack producer is "
     "asked to\nmake it ready on `stream`; calls on any stream then wait for that."},
    {"from_dlpack", GB_METHOD(from_dlpack), GB_KEYWORDS,
     "from_dlpack(x, /, *, device=None, copy=None, stream=None)\n--\n\nwrap, as the array API "
     "standard spells it.\n\n"
     "It copies if `copy` is true, or if `device` is another and `copy` is None."},
    {"from_pointer", GB_METHOD(from_pointer), GB_KEYWORDS,
     "from_pointer(ptr, shape, dtype, *, strides=None, pitch=None, owner=None, "
     "readonly=False)\n--\n\n"
     "A Buffer at a raw address, of the kind that the driver says it is. It keeps `owner` "
     "alive.\n\nThe layout is C order, unless `strides` or the `pitch` of its rows is given, in "
     "bytes."},
    {"pin", GB_METHOD(pin), GB_KEYWORDS,
     "pin(array)\n--\n\nPage-lock a host array in place, and give a \"mapped\" Buffer of it.\n\n"
     "The lock is undone some time after its last Buffer is gone; trim and synchronize do so at "
     "once."},
    {},
};
