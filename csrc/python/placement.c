#include "python/placement.h"

#include "core/devices.h"
#include "python/courier.h"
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
        return !gb_is_given(given) || gb_parse_device(given) ? gb_cpu() : NULL;
    }
    if (gb_is_given(given) || !fallback.device || fallback.kind == GB_HOST) {
        return gb_parse_device_or_default(given);
    }
    return gb_py_check(gb_device_check(fallback.device)) < 0 ? NULL : fallback.device;
}

static int parse_memory(PyObject *const *given, gb_location fallback, gb_allocation_request *out) {
    int kind = (int)fallback.kind;
    *out = (gb_allocation_request){0};
    if (parse_choice(given, KIND, gb_kind_names, GB_KIND_COUNT, &kind) < 0 ||
        parse_flag(given, SHAREABLE, &out->shareable) < 0) {
        return -1;
    }
    out->kind = (gb_kind)kind;
    out->device = find_device(given[DEVICE], out->kind, fallback);
    if (out->device && !gb_device_offers(out->device, out->kind)) {
        PyErr_Format(gb_device_error, "%s does not support %s memory", out->device->id,
                     gb_kind_names[kind]);
        return -1;
    }
    return out->device ? 0 : -1;
}

static int create_allocation(const gb_allocation_request *request, gb_allocation **out) {
    const int result = GB_WITHOUT_GIL(gb_allocation_create(request, out));
    if (result == 0 || !PyErr_ExceptionMatches(gb_out_of_memory_error)) {
        return result;
    }
    // The work that the attempt waited for may have left owners to let go, which hold more memory.
    PyErr_Clear();
    gb_run_cleanups();
    return GB_WITHOUT_GIL(gb_allocation_create(request, out));
}

// A block that holds the layout at its alignment, and where in it the first item goes.
static gb_allocation *allocate_aligned(gb_allocation_request request, const gb_new_layout *layout,
                                       int64_t align_offset, uintptr_t *out_address) {
    const int64_t known = gb_min(layout->align, GB_BLOCK_ALIGNMENT);
    request.size =
        gb_max(layout->padded_bytes, 1) + (-align_offset & (known - 1)) + layout->align - known;
    gb_allocation *allocation = gb_allocation_reuse(&request);
    if (!allocation && create_allocation(&request, &allocation) < 0) {
        return NULL;
    }
    const uintptr_t start = allocation->block.start;
    *out_address = start + (-(start + gb_ptr_offset(allocation, request.kind) + align_offset) &
                            (layout->align - 1));
    return allocation;
}

gb_buffer *gb_buffer_allocate(int ndim, const int64_t *shape, PyArray_Descr *dtype,
                              const gb_arguments *arguments, gb_location fallback) {
    PyObject *const *given = arguments->placement;
    if (gb_is_given(given[LABEL]) && !PyUnicode_Check(given[LABEL])) {
        gb_py_wrong_type(PyExc_TypeError, "label must be a string", given[LABEL]);
        return NULL;
    }
    gb_layout_request wanted;
    gb_new_layout layout;
    gb_allocation_request request;
    if (parse_layout(given, ndim, &wanted) < 0 ||
        gb_py_check(gb_layout_create(ndim, shape, PyDataType_ELSIZE(dtype),
                                     PyDataType_ALIGNMENT(dtype), &wanted, &layout)) < 0 ||
        parse_memory(given, fallback, &request) < 0) {
        return NULL;
    }
    GB_OWNED gb_buffer *buffer = gb_buffer_create(ndim, shape, layout.strides, dtype);
    // An exact str can hold no reference back, which the cycle collector would not see.
    if (!buffer ||
        (gb_is_given(given[LABEL]) && !(buffer->label = PyUnicode_FromObject(given[LABEL]))) ||
        !(buffer->allocation =
              allocate_aligned(request, &layout, wanted.align_offset, &buffer->address))) {
        return NULL;
    }
    buffer->kind = request.kind;
    buffer->pitch_axis = layout.pitch_axis;
    if (layout.pitch_axis != GB_NO_AXIS) {
        buffer->allocated_pitch = layout.strides[layout.pitch_axis];
        buffer->allocated_rows = shape[layout.pitch_axis];
    }
    return (gb_buffer *)Py_NewRef((PyObject *)buffer);
}
