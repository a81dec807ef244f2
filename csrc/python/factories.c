// The calls that make a new Buffer.
#include "python/module.h"

#include "python/buffer_methods.h"
#include "python/placement.h"
#include "python/transfer_list.h"

static gb_buffer *allocate_shaped(PyObject *shape, PyArray_Descr *dtype,
                                  const gb_arguments *given) {
    int64_t extents[GB_MAX_NDIM];
    const int ndim = dtype ? gb_parse_integers(shape, "shape", extents) : -1;
    return ndim < 0 ? NULL : gb_buffer_allocate(ndim, extents, dtype, given, NULL);
}

// With `count` at 0 or more, that many of the operand, along a new first axis.
static gb_buffer *allocate_like(PyObject *operand, Py_ssize_t count, PyArray_Descr *dtype,
                                const gb_arguments *given, const gb_buffer *like) {
    const gb_layout layout = gb_describe(operand).array.layout;
    const int stacked = count >= 0;
    int64_t shape[GB_MAX_NDIM + 1] = {count};
    for (int axis = 0; axis < layout.ndim; axis++) {
        shape[stacked + axis] = layout.shape[axis];
    }
    return dtype ? gb_buffer_allocate(stacked + layout.ndim, shape, dtype, given, like) : NULL;
}

// Takes over the reference to `buffer`, which may be NULL.
static PyObject *filled_from(gb_buffer *buffer, PyObject *src) {
    if (buffer && gb_transfer((PyObject *)buffer, src, NPY_UNSAFE_CASTING, GB_FRESH_DST) < 0) {
        Py_CLEAR(buffer);
    }
    return (PyObject *)buffer;
}

static PyArray_Descr *dtype_of(PyObject *operand) {
    return (PyArray_Descr *)Py_NewRef((PyObject *)gb_describe(operand).dtype);
}

static PyArray_Descr *native_dtype_of(PyObject *operand) {
    PyArray_Descr *dtype = gb_describe(operand).dtype;
    const bool native = PyDataType_ISNOTSWAPPED(dtype) && !PyDataType_HASFIELDS(dtype);
    return native ? dtype_of(operand) : PyArray_DescrNewByteorder(dtype, NPY_NATIVE);
}

// Leaves `out` NULL if no dtype was given.
static int parse_optional_dtype(PyObject *given, PyArray_Descr **out) {
    return gb_is_given(given) && !(*out = gb_parse_dtype(given)) ? -1 : 0;
}

static gb_buffer *allocate_from_call(const gb_signature *signature, GB_CALL_PARAMETERS) {
    gb_arguments given;
    if (gb_parse(signature, args, nargs, kwnames, &given) < 0) {
        return NULL;
    }
    GB_OWNED PyArray_Descr *dtype = gb_parse_dtype(given.named[1]);
    return allocate_shaped(given.named[0], dtype, &given);
}

static PyObject *empty(PyObject *module, GB_CALL_PARAMETERS) {
    (void)module;
    static const gb_signature signature = {"empty", {"shape", "dtype"}, 1, 2, true};
    return (PyObject *)allocate_from_call(&signature, args, nargs, kwnames);
}

static PyObject *zeros(PyObject *module, GB_CALL_PARAMETERS) {
    (void)module;
    static const gb_signature signature = {"zeros", {"shape", "dtype"}, 1, 2, true};
    GB_OWNED PyObject *buffer = (PyObject *)allocate_from_call(&signature, args, nargs, kwnames);
    if (!buffer) {
        return NULL;
    }
    // One run over rows and padding alike, whatever the dtype.
    gb_copy copy = {.allocations = {gb_describe(buffer).allocation, &gb_ordinary_memory}};
    static const char zero = 0;
    const gb_operand items = gb_describe(buffer);
    if (gb_region_of(&items, &copy.loop)) {
        const gb_range bytes = gb_loop_span(&copy.loop, GB_DST);
        copy.loop = (gb_loop){{bytes.start, (uintptr_t)&zero},
                              {GB_BYTES, GB_BYTES},
                              bytes.size > 1,
                              {{bytes.size, {1, 0}}}};
    }
    return gb_transfer_run(&copy) < 0 ? NULL : Py_NewRef(buffer);
}

static PyObject *full(PyObject *module, GB_CALL_PARAMETERS) {
    (void)module;
    static const gb_signature signature = {"full", {"shape", "value", "dtype"}, 2, 3, true};
    gb_arguments given;
    GB_OWNED PyArray_Descr *dtype = NULL;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        parse_optional_dtype(given.named[2], &dtype) < 0) {
        return NULL;
    }
    PyObject *value = given.named[1];
    GB_OWNED PyObject *src = NULL;
    if (dtype) {
        src = gb_as_copyto_source(value, dtype, NPY_UNSAFE_CASTING);
    } else {
        src = PyBytes_Check(value) ? PyArray_FROM_O(value) : gb_as_array(value, NULL);
        dtype = src ? dtype_of(src) : NULL;
    }
    return src ? filled_from(allocate_shaped(given.named[0], dtype, &given), src) : NULL;
}

// The operand and the dtype of a call that takes those two. `own_dtype` gives the default.
static PyObject *parse_model(const gb_arguments *given, PyArray_Descr *(*own_dtype)(PyObject *),
                             PyArray_Descr **out_dtype) {
    PyObject *operand = parse_optional_dtype(given->named[1], out_dtype) < 0
                            ? NULL
                            : gb_as_array(given->named[0], *out_dtype);
    if (operand && !*out_dtype) {
        *out_dtype = own_dtype(operand);
    }
    return operand;
}

static PyObject *empty_like(PyObject *module, GB_CALL_PARAMETERS) {
    (void)module;
    static const gb_signature signature = {"empty_like", {"obj", "dtype"}, 1, 2, true};
    gb_arguments given;
    GB_OWNED PyArray_Descr *dtype = NULL;
    GB_OWNED PyObject *model = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                   ? NULL
                                   : parse_model(&given, dtype_of, &dtype);
    return model ? (PyObject *)allocate_like(model, -1, dtype, &given,
                                             gb_is_buffer(model) ? (gb_buffer *)model : NULL)
                 : NULL;
}

static PyObject *from_numpy(PyObject *module, GB_CALL_PARAMETERS) {
    (void)module;
    static const gb_signature signature = {"from_numpy", {"array", "dtype"}, 1, 2, true};
    gb_arguments given;
    GB_OWNED PyArray_Descr *dtype = NULL;
    GB_OWNED PyObject *src = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                 ? NULL
                                 : parse_model(&given, native_dtype_of, &dtype);
    return src ? filled_from(allocate_like(src, -1, dtype, &given, NULL), src) : NULL;
}

PyObject *gb_buffer_copy(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"copy", {NULL}, 0, 0, true};
    gb_arguments given;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return NULL;
    }
    return filled_from(allocate_like((PyObject *)self, -1, self->dtype, &given, self),
                       (PyObject *)self);
}

static int check_same_shape(PyObject *first, PyObject *other, Py_ssize_t index) {
    const gb_layout a = gb_describe(first).array.layout;
    const gb_layout b = gb_describe(other).array.layout;
    if (a.ndim == b.ndim && PyArray_CompareLists(a.shape, b.shape, a.ndim)) {
        return 0;
    }
    PyErr_Format(PyExc_ValueError,
                 "arrays must all have the same shape, but the first has %s and number %zd has %s",
                 gb_shape_to_text(a.ndim, a.shape).text, index,
                 gb_shape_to_text(b.ndim, b.shape).text);
    return -1;
}

// A new list of operands, not empty and all of one shape.
static PyObject *operands_to_stack(PyObject *arrays) {
    GB_OWNED PyObject *operands = PySequence_List(arrays);
    if (operands && Py_SIZE(operands) == 0) {
        return PyErr_Format(PyExc_ValueError,
                            "arrays is empty: there must be at least one array to stack");
    }
    for (Py_ssize_t index = 0; operands && index < Py_SIZE(operands); index++) {
        PyObject *operand = gb_as_array(PyList_GetItem(operands, index), NULL);
        if (!operand || PyList_SetItem(operands, index, operand) < 0 ||
            check_same_shape(PyList_GetItem(operands, 0), operand, index) < 0) {
            return NULL;
        }
    }
    return Py_XNewRef(operands);
}

// Promotion is not associative, so NumPy gets all the dtypes at once.
static PyArray_Descr *common_dtype(PyObject *operands) {
    PyArray_Descr **dtypes =
        (PyArray_Descr **)PyMem_Calloc(Py_SIZE(operands), sizeof(PyArray_Descr *));
    if (!dtypes) {
        return (PyArray_Descr *)PyErr_NoMemory();
    }
    Py_ssize_t count = 0;
    for (Py_ssize_t index = 0; index < Py_SIZE(operands); index++) {
        dtypes[count] = gb_describe(PyList_GetItem(operands, index)).dtype;
        count += count == 0 || dtypes[count] != dtypes[count - 1];
    }
    PyArray_Descr *common = PyArray_ResultType(0, NULL, count, dtypes);
    PyMem_Free((void *)dtypes);
    if (common && gb_check_dtype(common) < 0) {
        Py_CLEAR(common);
    }
    return common;
}

static PyObject *stack(PyObject *module, GB_CALL_PARAMETERS) {
    (void)module;
    static const gb_signature signature = {"stack", {"arrays", "dtype"}, 1, 2, true};
    gb_arguments given;
    GB_OWNED PyObject *operands = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                      ? NULL
                                      : operands_to_stack(given.named[0]);
    if (!operands) {
        return NULL;
    }
    GB_OWNED PyArray_Descr *dtype =
        gb_is_given(given.named[1]) ? gb_parse_dtype(given.named[1]) : common_dtype(operands);
    GB_OWNED gb_buffer *buffer =
        allocate_like(PyList_GetItem(operands, 0), Py_SIZE(operands), dtype, &given, NULL);
    GB_SCOPED(gb_transfer_list_clear) gb_transfer_list list = {0};
    if (!buffer || gb_transfer_list_start(&list) < 0) {
        return NULL;
    }
    for (Py_ssize_t index = 0; index < Py_SIZE(operands); index++) {
        GB_OWNED PyObject *row = gb_buffer_row(buffer, index);
        if (!row || gb_transfer_list_add(&list, row, PyList_GetItem(operands, index),
                                         NPY_SAME_KIND_CASTING, GB_FRESH_DST) < 0) {
            return NULL;
        }
    }
    return gb_transfer_list_run(&list) < 0 ? NULL : Py_NewRef((PyObject *)buffer);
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
     "shareable     take device memory from outside the pool, as CUDA IPC needs"},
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
    {"stack", GB_METHOD(stack), GB_KEYWORDS,
     "stack(arrays, dtype=None, **placement)\n--\n\nA new Buffer that joins arrays of one shape "
     "along a new first axis, in few transfers.\n\nSee empty for the placement."},
    {0},
};
