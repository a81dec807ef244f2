// stack: many arrays into one new Buffer.
#include "python/module.h"

#include "core/gather.h"
#include "python/buffer_methods.h"
#include "python/transfer_list.h"

GB_INLINE bool same_shape(const gb_layout *a, const gb_layout *b) {
    bool same = a->ndim == b->ndim;
    for (int axis = 0; same && axis < a->ndim; axis++) {
        same = a->shape[axis] == b->shape[axis];
    }
    return same;
}

GB_INLINE bool differ_only_in_address(const gb_operand *a, const gb_operand *b) {
    bool same = a->dtype == b->dtype && same_shape(&a->array.layout, &b->array.layout);
    for (int axis = 0; same && axis < a->array.layout.ndim; axis++) {
        same = a->array.layout.strides[axis] == b->array.layout.strides[axis];
    }
    return same;
}

// Most stacks are of nothing but such NumPy arrays. `first` is an operand, and `other` any object.
static bool are_like_arrays(PyObject *first, PyObject *other) {
    if (gb_is_buffer(first) || Py_TYPE(other) != Py_TYPE(first)) {
        return false;
    }
    const gb_operand a = gb_describe_array(first);
    const gb_operand b = gb_describe_array(other);
    return differ_only_in_address(&a, &b);
}

static int check_same_shape(PyObject *first, PyObject *other, Py_ssize_t index) {
    const gb_layout a = gb_describe(first).array.layout;
    const gb_layout b = gb_describe(other).array.layout;
    if (same_shape(&a, &b)) {
        return 0;
    }
    PyErr_Format(PyExc_ValueError,
                 "arrays must all have the same shape, but the first has %s and number %zd has %s",
                 gb_shape_to_text(a.ndim, a.shape).text, index,
                 gb_shape_to_text(b.ndim, b.shape).text);
    return -1;
}

// A new list of operands, not empty and all of one shape.
static PyObject *operands_to_stack(PyObject *arrays, const gb_order *order) {
    GB_OWNED PyObject *operands = gb_collect(arrays, nullptr);
    if (operands && Py_SIZE(operands) == 0) {
        return PyErr_Format(PyExc_ValueError,
                            "arrays is empty: there must be at least one array to stack");
    }
    PyObject *first = nullptr;
    for (Py_ssize_t index = 0; operands && index < Py_SIZE(operands); index++) {
        if (gb_py_signals_are_due(index) && PyErr_CheckSignals() < 0) {
            return nullptr;
        }
        PyObject *entry = PyList_GetItem(operands, index);
        if (first && are_like_arrays(first, entry)) {
            continue;
        }
        PyObject *operand = gb_as_array(entry, nullptr, order);
        first = first ? first : operand;
        if (!operand || PyList_SetItem(operands, index, operand) < 0 ||
            check_same_shape(first, operand, index) < 0) {
            return nullptr;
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
        PyObject *operand = PyList_GetItem(operands, index);
        if (count == 0 || gb_describe(operand).dtype != dtypes[count - 1]) {
            dtypes[count++] = gb_dtype_of(operand); // NumPy promotes records in Python
        }
    }
    PyArray_Descr *common = PyArray_ResultType(0, nullptr, count, dtypes);
    while (count > 0) {
        Py_DECREF((PyObject *)dtypes[--count]);
    }
    PyMem_Free((void *)dtypes);
    if (common && gb_check_dtype(common) < 0) {
        Py_CLEAR(common);
    }
    return common;
}

static PyArray_Descr *stacked_dtype(PyObject *operands, PyObject *given) {
    GB_OWNED PyArray_Descr *wanted = nullptr;
    if (gb_parse_optional_dtype(given, &wanted) < 0 || (wanted && !PyDataType_ISDATETIME(wanted))) {
        return (PyArray_Descr *)Py_XNewRef((PyObject *)wanted);
    }
    GB_OWNED PyArray_Descr *common = common_dtype(operands);
    return common ? gb_converted_dtype(wanted ? wanted : common, common) : nullptr;
}

static gb_buffer *allocate_stack(PyObject *operands, const gb_arguments *given) {
    GB_OWNED PyArray_Descr *dtype = stacked_dtype(operands, given->named[1]);
    const gb_layout row = gb_describe(PyList_GetItem(operands, 0)).array.layout;
    int64_t shape[GB_MAX_NDIM + 1] = {Py_SIZE(operands)};
    for (int axis = 0; axis < row.ndim; axis++) {
        shape[axis + 1] = row.shape[axis];
    }
    return dtype && gb_check_ndim(row.ndim + 1) == 0
               ? gb_buffer_allocate(row.ndim + 1, shape, dtype, given, GB_DEFAULT_LOCATION)
               : nullptr;
}

// Most rows come from arrays that are laid out like an earlier one, and need no checks of their
// own.
static int add_rows(gb_transfer_list *list, gb_buffer *buffer, PyObject *operands) {
    gb_operand model = {};
    int64_t model_row = 0;
    int64_t model_copy = 0;
    for (Py_ssize_t index = 0; index < Py_SIZE(operands); index++) {
        if (gb_py_signals_are_due(index)) {
            model = (gb_operand){}; // a handler may change it
            if (PyErr_CheckSignals() < 0) {
                return -1;
            }
        }
        PyObject *operand = PyList_GetItem(operands, index);
        const gb_operand src = gb_describe(operand);
        if (model.dtype && differ_only_in_address(&src, &model)) {
            const int64_t shifts[2] = {(index - model_row) * gb_buffer_layout(buffer).strides[0],
                                       (int64_t)(src.array.address - model.array.address)};
            if (gb_transfer_list_repeat(list, model_copy, shifts, operand) < 0) {
                return -1;
            }
            continue;
        }
        model_row = index;
        model_copy = list->copies.count;
        GB_OWNED PyObject *row = gb_buffer_row(buffer, index);
        if (!row ||
            gb_transfer_list_add(list, row, operand, NPY_SAME_KIND_CASTING, GB_FRESH_DST) < 0) {
            return -1;
        }
        model = list->copies.count > model_copy ? gb_describe(operand) : (gb_operand){};
    }
    return 0;
}

// Says whether they are all NumPy arrays that differ only in their addresses.
static bool list_addresses(PyObject *operands, uintptr_t *out) {
    PyObject *first = PyList_GetItem(operands, 0);
    for (Py_ssize_t index = 0; index < Py_SIZE(operands); index++) {
        PyObject *operand = PyList_GetItem(operands, index);
        if (!are_like_arrays(first, operand)) {
            return false;
        }
        out[index] = (uintptr_t)PyArray_DATA((PyArrayObject *)operand);
    }
    return true;
}

// Returns whether the rows were such that one copy could gather them.
static int gather_rows(gb_buffer *buffer, PyObject *operands, const gb_order *order) {
    GB_OWNED PyObject *row = gb_buffer_row(buffer, 0);
    gb_copy first;
    const int whole = row ? gb_transfer_prepare(row, PyList_GetItem(operands, 0),
                                                NPY_SAME_KIND_CASTING, GB_FRESH_DST, &first)
                          : -1;
    if (whole <= 0 || !gb_can_gather(&first, Py_SIZE(operands))) {
        return whole < 0 ? -1 : 0;
    }
    uintptr_t *sources = PyMem_New(uintptr_t, Py_SIZE(operands));
    if (!sources) {
        PyErr_NoMemory();
        return -1;
    }
    const gb_rows rows = {Py_SIZE(operands), gb_buffer_layout(buffer).strides[0], sources};
    bool done = false;
    const int result = list_addresses(operands, sources)
                           ? GB_WITHOUT_GIL(gb_gather(&first, &rows, order, &done))
                           : 0;
    PyMem_Free(sources);
    return result < 0 ? -1 : done;
}

static int copy_each_row(gb_buffer *buffer, PyObject *operands, const gb_order *order) {
    GB_SCOPED(gb_transfer_list_clear) gb_transfer_list list = {};
    return gb_transfer_list_start(&list, Py_SIZE(operands)) < 0 ||
                   add_rows(&list, buffer, operands) < 0
               ? -1
               : gb_transfer_list_run(&list, order);
}

static PyObject *stack(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"stack", {"arrays", "dtype"}, 1, 2, true};
    gb_placed_call parsed;
    GB_OWNED PyObject *operands =
        gb_parse_placed_call(&signature, args, nargs, kwnames, &parsed) < 0
            ? nullptr
            : operands_to_stack(parsed.given.named[0], &parsed.order);
    if (!operands) {
        return nullptr;
    }
    GB_OWNED gb_buffer *buffer = allocate_stack(operands, &parsed.given);
    const int gathered = buffer ? gather_rows(buffer, operands, &parsed.order) : -1;
    return gathered < 0 || (!gathered && copy_each_row(buffer, operands, &parsed.order) < 0)
               ? nullptr
               : Py_NewRef((PyObject *)buffer);
}

PyMethodDef gb_stack_functions[] = {
    {"stack", GB_METHOD(stack), GB_KEYWORDS,
     "stack(arrays, dtype=None, **placement)\n--\n\nA new Buffer that joins arrays of one shape "
     "along a new first axis, in few transfers.\n\nSee empty for the placement."},
    {},
};
