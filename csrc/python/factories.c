// The calls that make a new Buffer.
#include "python/module.h"

#include "core/locate.h"
#include "python/buffer_methods.h"
#include "python/transfer.h"

static gb_buffer *allocate_shaped(PyObject *shape, PyArray_Descr *dtype,
                                  const gb_arguments *given) {
    int64_t extents[GB_MAX_NDIM];
    int ndim = dtype ? gb_parse_integers(shape, "shape", extents) : -1;
    PyArray_Descr *items = ndim < 0 ? nullptr : gb_unfold_subarrays(dtype, &ndim, extents);
    return items ? gb_buffer_allocate(ndim, extents, items, given, GB_DEFAULT_LOCATION) : nullptr;
}

static gb_buffer *allocate_like(PyObject *operand, PyArray_Descr *dtype, const gb_arguments *given,
                                gb_location fallback) {
    // Copied, since parsing the keywords can run code that reshapes an array.
    const gb_layout layout = gb_describe(operand).array.layout;
    int64_t shape[GB_MAX_NDIM];
    for (int axis = 0; axis < layout.ndim; axis++) {
        shape[axis] = layout.shape[axis];
    }
    return dtype ? gb_buffer_allocate(layout.ndim, shape, dtype, given, fallback) : nullptr;
}

// Takes over the reference to `buffer`, which may be nullptr.
static PyObject *filled_from(gb_buffer *buffer, PyObject *src, const gb_order *order) {
    if (buffer &&
        gb_transfer((PyObject *)buffer, src, NPY_UNSAFE_CASTING, GB_FRESH_DST, order) < 0) {
        Py_CLEAR(buffer);
    }
    return (PyObject *)buffer;
}

static PyArray_Descr *native_dtype_of(PyObject *operand) {
    PyArray_Descr *dtype = gb_describe(operand).dtype;
    const bool native = PyDataType_ISNOTSWAPPED(dtype) && !PyDataType_HASFIELDS(dtype);
    return native ? gb_dtype_of(operand) : PyArray_DescrNewByteorder(dtype, NPY_NATIVE);
}

static gb_buffer *allocate_from_call(const gb_signature *signature, GB_CALL_PARAMETERS,
                                     gb_placed_call *out) {
    if (gb_parse_placed_call(signature, args, nargs, kwnames, out) < 0) {
        return nullptr;
    }
    GB_OWNED PyArray_Descr *dtype = gb_parse_dtype(out->given.named[1]);
    return allocate_shaped(out->given.named[0], dtype, &out->given);
}

static PyObject *empty(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"empty", {"shape", "dtype"}, 1, 2, true};
    gb_placed_call parsed;
    return (PyObject *)allocate_from_call(&signature, args, nargs, kwnames, &parsed);
}

static PyObject *zeros(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"zeros", {"shape", "dtype"}, 1, 2, true};
    gb_placed_call parsed;
    GB_OWNED gb_buffer *buffer = allocate_from_call(&signature, args, nargs, kwnames, &parsed);
    if (!buffer) {
        return nullptr;
    }
    // One run of bytes over rows and padding alike, whatever the dtype.
    static const char zero = 0;
    static const int64_t one = 1;
    const gb_range span = gb_buffer_access(buffer, true).range;
    const gb_operand dst = {
        {span.start, {1, 1, &span.size, &one}, GB_BYTES}, nullptr, buffer->allocation};
    const gb_operand src = {
        {(uintptr_t)&zero, {.itemsize = 1}, GB_BYTES}, nullptr, &gb_ordinary_memory};
    gb_copy copy;
    return gb_transfer_create(&dst, &src, &copy) < 0 || gb_transfer_run(&copy, &parsed.order) < 0
               ? nullptr
               : Py_NewRef((PyObject *)buffer);
}

static PyObject *full(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"full", {"shape", "value", "dtype"}, 2, 3, true};
    gb_placed_call parsed;
    GB_OWNED PyArray_Descr *dtype = nullptr;
    if (gb_parse_placed_call(&signature, args, nargs, kwnames, &parsed) < 0 ||
        gb_parse_optional_dtype(parsed.given.named[2], &dtype) < 0) {
        return nullptr;
    }
    PyObject *value = parsed.given.named[1];
    GB_OWNED PyObject *src = nullptr;
    if (dtype) {
        src = gb_as_copyto_source(value, dtype, NPY_UNSAFE_CASTING, &parsed.order);
    } else {
        src = PyBytes_Check(value) ? PyArray_FROM_O(value)
                                   : gb_as_array(value, nullptr, &parsed.order);
        dtype = src ? gb_dtype_of(src) : nullptr;
    }
    return src ? filled_from(allocate_shaped(parsed.given.named[0], dtype, &parsed.given), src,
                             &parsed.order)
               : nullptr;
}

// The operand and the dtype of a call that takes those two. `own_dtype` gives the default.
static PyObject *parse_model(const gb_placed_call *parsed, PyArray_Descr *(*own_dtype)(PyObject *),
                             PyArray_Descr **out_dtype) {
    GB_OWNED PyArray_Descr *wanted = nullptr;
    PyObject *operand = gb_parse_optional_dtype(parsed->given.named[1], &wanted) < 0
                            ? nullptr
                            : gb_as_array(parsed->given.named[0], wanted, &parsed->order);
    if (operand) {
        *out_dtype =
            wanted ? gb_converted_dtype(wanted, gb_describe(operand).dtype) : own_dtype(operand);
    }
    return operand;
}

static PyObject *empty_like(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"empty_like", {"obj", "dtype"}, 1, 2, true};
    gb_placed_call parsed;
    GB_OWNED PyArray_Descr *dtype = nullptr;
    GB_OWNED PyObject *model = gb_parse_placed_call(&signature, args, nargs, kwnames, &parsed) < 0
                                   ? nullptr
                                   : parse_model(&parsed, gb_dtype_of, &dtype);
    if (!model) {
        return nullptr;
    }
    // Another library's array on a GPU says which GPU, but one on the host is like NumPy's.
    const bool follows = gb_is_buffer(model) && (model == parsed.given.named[0] ||
                                                 ((gb_buffer *)model)->kind == GB_DEVICE);
    return (PyObject *)allocate_like(model, dtype, &parsed.given,
                                     follows ? gb_location_of((gb_buffer *)model)
                                             : GB_DEFAULT_LOCATION);
}

static PyObject *from_numpy(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"from_numpy", {"array", "dtype"}, 1, 2, true};
    gb_placed_call parsed;
    GB_OWNED PyArray_Descr *dtype = nullptr;
    GB_OWNED PyObject *src = gb_parse_placed_call(&signature, args, nargs, kwnames, &parsed) < 0
                                 ? nullptr
                                 : parse_model(&parsed, native_dtype_of, &dtype);
    return src ? filled_from(allocate_like(src, dtype, &parsed.given, GB_DEFAULT_LOCATION), src,
                             &parsed.order)
               : nullptr;
}

gb_buffer *gb_buffer_duplicate(gb_buffer *self, const gb_arguments *given, gb_location fallback,
                               const gb_order *order) {
    return (gb_buffer *)filled_from(allocate_like((PyObject *)self, self->dtype, given, fallback),
                                    (PyObject *)self, order);
}

PyObject *gb_buffer_copy(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"copy", {nullptr}, 0, 0, true};
    gb_placed_call parsed;
    return gb_parse_placed_call(&signature, args, nargs, kwnames, &parsed) < 0
               ? nullptr
               : (PyObject *)gb_buffer_duplicate(self, &parsed.given, gb_location_of(self),
                                                 &parsed.order);
}

PyMethodDef gb_factory_functions[] = {
    {"empty", GB_METHOD(empty), GB_KEYWORDS,
     "empty(shape, dtype=None, **placement)\n--\n\n"
     "A new Buffer with undefined contents; of float64 by default.\n\n"
     "Every call that makes a Buffer takes these placement keywords:\n\n"
     "kind          \"device\" (the default), \"pinned\", \"mapped\", \"managed\" or \"host\"\n"
     "device        a GPU's number, \"cuda:N\" or \"cpu\"\n"
     "order         \"C\" (the default) or \"F\"\n"
     "pitched       round the pitch up to a multiple of `align`\n"
     "pitch         an exact pitch in bytes instead\n"
     "pitch_axis    the axis whose stride is the pitch; by default the second-fastest\n"
     "align         a power of two up to 2 MiB; by default 512 if pitched, else 256\n"
     "align_offset  makes (ptr + align_offset) % align == 0\n"
     "label         a name for the Buffer and its views\n"
     "shareable     make device memory that share() and CUDA-aware MPI can use\n"
     "stream        the stream on which any values are written"},
    {"zeros", GB_METHOD(zeros), GB_KEYWORDS,
     "zeros(shape, dtype=None, **placement)\n--\n\nA new Buffer of zeros; of float64 by default. "
     "See empty for the placement."},
    {"full", GB_METHOD(full), GB_KEYWORDS,
     "full(shape, value, dtype=None, **placement)\n--\n\nA new Buffer filled with `value`, which "
     "is broadcast. See empty for the placement."},
    {"empty_like", GB_METHOD(empty_like), GB_KEYWORDS,
     "empty_like(obj, dtype=None, **placement)\n--\n\nA new Buffer with the shape and dtype of "
     "`obj`, and if that is a Buffer, its kind and device.\n\nSee empty for the placement."},
    {"from_numpy", GB_METHOD(from_numpy), GB_KEYWORDS,
     "from_numpy(array, dtype=None, **placement)\n--\n\nA new Buffer with the values of `array`, "
     "by default in native byte order.\n\nSee empty for the placement."},
    {},
};
