#include "python/placement.h"

#include "core/devices.h"
#include "python/courier.h"
#include "python/module.h"
#include "python/ordering.h"

enum {
    KIND,
    DEVICE,
    ORDER,
    PITCHED,
    PITCH,
    PITCH_AXIS,
    ALIGN,
    ALIGN_OFFSET,
    LABEL,
    SHAREABLE,
    STREAM
};
enum { DEFAULT_ALIGN = 256, DEFAULT_PITCHED_ALIGN = 512 };

const char *const gb_placement_keywords[GB_PLACEMENT_KEYWORDS] = {
    [KIND] = "kind",     [DEVICE] = "device",
    [ORDER] = "order",   [PITCHED] = "pitched",
    [PITCH] = "pitch",   [PITCH_AXIS] = "pitch_axis",
    [ALIGN] = "align",   [ALIGN_OFFSET] = "align_offset",
    [LABEL] = "label",   [SHAREABLE] = "shareable",
    [STREAM] = "stream",
};

int gb_parse_placed_call(const gb_signature *signature, GB_CALL_PARAMETERS, gb_placed_call *out) {
    out->order = gb_default_order;
    return gb_parse(signature, args, nargs, kwnames, &out->given) < 0
               ? -1
               : gb_parse_stream(out->given.placement[STREAM], &out->order);
}

// Each of these leaves `out` alone if the keyword was not given.

static int parse_flag(PyObject *const *given, int keyword, bool *out) {
    const int truth = given[keyword] ? PyObject_IsTrue(given[keyword]) : *out;
    *out = truth > 0;
    return truth < 0 ? -1 : 0;
}

static int parse_integer(PyObject *const *given, int keyword, int64_t *out) {
    return gb_is_given(given[keyword])
               ? gb_parse_integer(given[keyword], gb_placement_keywords[keyword], out)
               : 0;
}

static int parse_choice(PyObject *const *given, int keyword, const char *const *choices, int count,
                        int *out) {
    if (gb_is_given(given[keyword])) {
        *out = gb_parse_choice(given[keyword], gb_placement_keywords[keyword], choices, count);
    }
    return *out < 0 ? -1 : 0;
}

static int parse_layout(PyObject *const *given, int ndim, gb_layout_request *out) {
    static const char *const orders[] = {"C", "F"};
    *out = (gb_layout_request){.has_pitch = gb_is_given(given[PITCH]), .pitch_axis = GB_NO_AXIS};
    int order = 0;
    int64_t axis = 0;
    if (parse_choice(given, ORDER, orders, GB_COUNT_OF(orders), &order) < 0 ||
        parse_flag(given, PITCHED, &out->pitched) < 0) {
        return -1;
    }
    out->fortran = order == 1;
    out->align = out->pitched ? DEFAULT_PITCHED_ALIGN : DEFAULT_ALIGN;
    if (parse_integer(given, PITCH, &out->pitch) < 0 ||
        parse_integer(given, ALIGN, &out->align) < 0 ||
        parse_integer(given, ALIGN_OFFSET, &out->align_offset) < 0 ||
        parse_integer(given, PITCH_AXIS, &axis) < 0) {
        return -1;
    }
    if (!gb_is_given(given[PITCH_AXIS])) {
        return 0;
    }
    if (ndim < 2) {
        PyErr_Format(PyExc_ValueError,
                     "pitch_axis=%R needs at least two axes, but the shape has %d",
                     given[PITCH_AXIS], ndim);
        return -1;
    }
    out->pitch_axis = gb_check_axis(axis, ndim, "pitch_axis");
    return out->pitch_axis < 0 ? -1 : 0;
}

static const gb_device *find_device(PyObject *given, gb_kind kind, gb_location fallback) {
    if (kind == GB_HOST) {
        return !gb_is_given(given) || gb_parse_device(given) ? gb_cpu() : nullptr;
    }
    if (gb_is_given(given) || !fallback.device || fallback.kind == GB_HOST) {
        return gb_parse_device_or_default(given);
    }
    return gb_py_check(gb_device_check(fallback.device)) < 0 ? nullptr : fallback.device;
}

int gb_parse_location(PyObject *kind, PyObject *device, gb_location *location) {
    const int chosen = gb_is_given(kind)
                           ? gb_parse_choice(kind, "kind", gb_kind_names, GB_KIND_COUNT)
                           : (int)location->kind;
    if (chosen < 0) {
        return -1;
    }
    *location = (gb_location){(gb_kind)chosen, find_device(device, (gb_kind)chosen, *location)};
    return location->device ? 0 : -1;
}

static int parse_memory(PyObject *const *given, gb_location location, gb_allocation_request *out) {
    if (gb_parse_location(given[KIND], given[DEVICE], &location) < 0) {
        return -1;
    }
    if (!gb_device_offers(location.device, location.kind)) {
        PyErr_Format(gb_device_error, "%s does not support %s memory", location.device->id,
                     gb_kind_names[location.kind]);
        return -1;
    }
    *out = (gb_allocation_request){.device = location.device, .kind = location.kind};
    return parse_flag(given, SHAREABLE, &out->shareable);
}

// With these error handlers, even a lone surrogate comes back as it was.
gb_label *gb_label_of(PyObject *text) {
    GB_OWNED PyObject *bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    gb_label *label = nullptr;
    return bytes && gb_py_check(gb_label_create(PyBytes_AsString(bytes), Py_SIZE(bytes), &label)) ==
                        0
               ? label
               : nullptr;
}

PyObject *gb_label_to_python(const gb_label *label) {
    return label ? PyUnicode_DecodeUTF8(label->text, label->bytes, "surrogatepass")
                 : Py_NewRef(Py_None);
}

static gb_allocation *create_allocation(const gb_allocation_request *request) {
    gb_allocation *allocation = gb_allocation_reuse(request);
    if (allocation || GB_WITHOUT_GIL(gb_allocation_create(request, &allocation)) == 0 ||
        !PyErr_ExceptionMatches(gb_out_of_memory_error)) {
        return allocation;
    }
    // The work that the attempt waited for may have left owners to let go, which hold more memory.
    PyErr_Clear();
    gb_run_cleanups();
    return GB_WITHOUT_GIL(gb_allocation_create(request, &allocation)) < 0 ? nullptr : allocation;
}

gb_buffer *gb_buffer_allocate(int ndim, const int64_t *shape, PyArray_Descr *dtype,
                              const gb_arguments *arguments, gb_location fallback) {
    PyObject *const *given = arguments->placement;
    if (gb_is_given(given[LABEL]) && !PyUnicode_Check(given[LABEL])) {
        gb_py_wrong_type(PyExc_TypeError, "label must be a string", given[LABEL]);
        return nullptr;
    }
    gb_layout_request wanted;
    gb_new_layout layout;
    gb_allocation_request request;
    if (parse_layout(given, ndim, &wanted) < 0 ||
        gb_py_check(gb_layout_create(ndim, shape, PyDataType_ELSIZE(dtype),
                                     PyDataType_ALIGNMENT(dtype), &wanted, &layout)) < 0 ||
        parse_memory(given, fallback, &request) < 0) {
        return nullptr;
    }
    GB_OWNED gb_buffer *buffer = gb_buffer_create(ndim, shape, layout.strides, dtype);
    GB_SCOPED(gb_label_drop) gb_label *label = nullptr;
    // An exact str can hold no reference back, which the cycle collector would not see.
    if (!buffer ||
        (gb_is_given(given[LABEL]) && (!(buffer->label = PyUnicode_FromObject(given[LABEL])) ||
                                       !(label = gb_label_of(buffer->label))))) {
        return nullptr;
    }
    request.nbytes = layout.padded_bytes;
    request.align = layout.align;
    request.align_offset = wanted.align_offset;
    request.label = label;
    if (!(buffer->allocation = create_allocation(&request))) {
        return nullptr;
    }
    buffer->address = gb_first_address(buffer->allocation);
    buffer->kind = request.kind;
    buffer->requested.fortran = wanted.fortran;
    buffer->requested.align = (int32_t)layout.align;
    buffer->requested.align_offset = (int32_t)wanted.align_offset;
    buffer->pitch_axis = layout.pitch_axis;
    if (layout.pitch_axis != GB_NO_AXIS) {
        buffer->allocated_pitch = layout.strides[layout.pitch_axis];
        buffer->allocated_rows = shape[layout.pitch_axis];
    }
    return (gb_buffer *)Py_NewRef((PyObject *)buffer);
}

static PyObject *placement_of(PyObject *, PyObject *object) {
    if (gb_require_buffer(object) < 0) {
        return nullptr;
    }
    const gb_buffer *buffer = (gb_buffer *)object;
    const char *const *names = gb_placement_keywords;
    const gb_layout layout = gb_buffer_layout(buffer);
    const bool is_view = buffer->requested.align == 0;
    const bool fortran =
        is_view ? gb_layout_is_contiguous(&layout, true) && !gb_layout_is_contiguous(&layout, false)
                : buffer->requested.fortran;
    GB_OWNED PyObject *keywords =
        Py_BuildValue("{ss ss ss sO sN}", names[KIND], gb_kind_names[buffer->kind], names[DEVICE],
                      buffer->allocation->device->id, names[ORDER], fortran ? "F" : "C",
                      names[LABEL], buffer->label ? buffer->label : Py_None, names[SHAREABLE],
                      PyBool_FromLong(gb_is_shareable(buffer->allocation)));
    if (!keywords || is_view) {
        return Py_XNewRef(keywords);
    }
    GB_OWNED PyObject *spacing =
        Py_BuildValue(buffer->pitch_axis == GB_NO_AXIS ? "{si si}" : "{si si si sn}", names[ALIGN],
                      buffer->requested.align, names[ALIGN_OFFSET], buffer->requested.align_offset,
                      names[PITCH_AXIS], buffer->pitch_axis, names[PITCH], buffer->allocated_pitch);
    return spacing ? PyNumber_Or(keywords, spacing) : nullptr;
}

PyMethodDef gb_placement_functions[] = {
    {"placement_of", placement_of, METH_O,
     "placement_of(buffer, /)\n--\n\nThe keywords that allocate another Buffer like this one. That "
     "of a view has no padding."},
    {},
};
