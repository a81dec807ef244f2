// Copies that need NumPy's knowledge of dtypes. The data passes through it in bounded chunks.
#include "python/transfer.h"

#include "core/locate.h"
#include "core/overlap.h"
#include "python/courier.h"

static constexpr int64_t CHUNK_BYTES = 4 * GB_MIB;
enum { CHUNK_ITEMS = 1 << 16 }; // NumPy can take a microsecond over each, and checks for no signal

// Sets to 1 those bytes of an item that belong to a field.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the dtype, which gb_check_dtype bounds
static void mark_fields(PyArray_Descr *dtype, char *item) {
    const int64_t itemsize = PyDataType_ELSIZE(dtype);
    if (PyDataType_HASSUBARRAY(dtype)) {
        PyArray_Descr *base = PyDataType_SUBARRAY(dtype)->base;
        for (int64_t offset = 0; offset < itemsize; offset += PyDataType_ELSIZE(base)) {
            mark_fields(base, item + offset);
        }
    } else if (PyDataType_HASFIELDS(dtype)) {
        PyObject *field = nullptr; // its dtype and its offset
        for (Py_ssize_t position = 0;
             PyDict_Next(PyDataType_FIELDS(dtype), &position, nullptr, &field);) {
            mark_fields((PyArray_Descr *)PyTuple_GetItem(field, 0),
                        item + PyLong_AsSsize_t(PyTuple_GetItem(field, 1)));
        }
    } else {
        memset(item, 1, itemsize);
    }
}

static PyObject *field_mask(PyArray_Descr *dtype) {
    PyObject *mask = PyBytes_FromStringAndSize(nullptr, PyDataType_ELSIZE(dtype));
    if (mask) {
        mark_fields(dtype, memset(PyBytes_AsString(mask), 0, PyDataType_ELSIZE(dtype)));
    }
    return mask;
}

int gb_has_gaps(PyArray_Descr *dtype) {
    if (!PyDataType_HASFIELDS(dtype)) {
        return 0;
    }
    GB_OWNED PyObject *mask = field_mask(dtype);
    return mask ? memchr(PyBytes_AsString(mask), 0, PyDataType_ELSIZE(dtype)) != nullptr : -1;
}

// Copies bytes [begin, end) of each item.
static int copy_bytes(gb_operand dst, gb_operand src, int64_t begin, int64_t end) {
    dst.array.address += begin;
    src.array.address += begin;
    dst.array.layout.itemsize = src.array.layout.itemsize = end - begin;
    gb_copy copy;
    return gb_transfer_create(&dst, &src, &copy) < 0 ? -1
                                                     : GB_WITHOUT_GIL(gb_copy_run_unordered(&copy));
}

// A gap may hold the fields that a view of some others leaves out.
static int copy_fields(const gb_operand *dst, const gb_operand *src) {
    GB_OWNED PyObject *mask = field_mask(dst->dtype);
    if (!mask) {
        return -1;
    }
    const char *in_field = PyBytes_AsString(mask);
    const int64_t itemsize = dst->array.layout.itemsize;
    for (int64_t begin = 0; begin < itemsize;) {
        const int64_t end = begin + (int64_t)strnlen(in_field + begin, itemsize - begin);
        if (end > begin && (PyErr_CheckSignals() < 0 || copy_bytes(*dst, *src, begin, end) < 0)) {
            return -1;
        }
        begin = end + 1;
    }
    return 0;
}

static gb_operand describe_temporary(PyObject *array) {
    gb_operand operand = gb_describe(array);
    operand.allocation = &gb_ordinary_memory;
    return operand;
}

static PyObject *snapshot(const gb_operand *src) {
    const gb_layout *layout = &src->array.layout;
    GB_OWNED PyObject *array = gb_new_array(layout->ndim, layout->shape, src->dtype);
    return array && copy_bytes(describe_temporary(array), *src, 0, layout->itemsize) == 0
               ? Py_NewRef(array)
               : nullptr;
}

static int convert_chunk(const gb_operand *dst, const gb_operand *src) {
    GB_OWNED PyObject *before = PyErr_CheckSignals() < 0 ? nullptr : snapshot(src);
    GB_OWNED PyObject *after =
        before ? gb_new_array(dst->array.layout.ndim, dst->array.layout.shape, dst->dtype)
               : nullptr;
    if (!after || PyArray_CopyInto((PyArrayObject *)after, (PyArrayObject *)before) < 0) {
        return -1;
    }
    const gb_operand converted = describe_temporary(after);
    return copy_fields(dst, &converted);
}

// Both sides have `shape`, which is halved along dst's slowest axes until it is small enough.
// NOLINTNEXTLINE(misc-no-recursion): each level halves the data
static int convert_in_chunks(gb_operand dst, gb_operand src, int64_t *shape) {
    const gb_layout *layout = &dst.array.layout;
    int slowest = GB_NO_AXIS;
    for (int axis = 0; axis < layout->ndim; axis++) {
        if (shape[axis] > 1 && (slowest == GB_NO_AXIS ||
                                gb_abs(layout->strides[axis]) > gb_abs(layout->strides[slowest]))) {
            slowest = axis;
        }
    }
    const int64_t itemsize = gb_max(layout->itemsize, src.array.layout.itemsize);
    if (slowest == GB_NO_AXIS ||
        gb_layout_size(layout) <= gb_min(CHUNK_BYTES / itemsize, CHUNK_ITEMS)) {
        return convert_chunk(&dst, &src);
    }
    const int64_t extent = shape[slowest];
    shape[slowest] = extent / 2;
    if (convert_in_chunks(dst, src, shape) < 0) {
        return -1;
    }
    dst.array.address += extent / 2 * layout->strides[slowest];
    src.array.address += extent / 2 * src.array.layout.strides[slowest];
    shape[slowest] = extent - extent / 2;
    const int result = convert_in_chunks(dst, src, shape);
    shape[slowest] = extent;
    return result;
}

static int copy_apart(gb_operand dst, gb_operand src) {
    if (PyArray_EquivTypes(dst.dtype, src.dtype)) {
        return copy_fields(&dst, &src);
    }
    const gb_layout to = dst.array.layout;
    const gb_layout from = src.array.layout;
    int64_t shape[GB_MAX_NDIM];
    int64_t src_strides[GB_MAX_NDIM];
    for (int axis = 0; axis < to.ndim; axis++) {
        const int src_axis = axis + from.ndim - to.ndim;
        shape[axis] = to.shape[axis];
        src_strides[axis] = src_axis >= 0 && from.shape[src_axis] > 1 ? from.strides[src_axis] : 0;
    }
    dst.array.layout.shape = shape;
    src.array.layout = (gb_layout){to.ndim, from.itemsize, shape, src_strides};
    return convert_in_chunks(dst, src, shape);
}

static bool overlap(const gb_operand *a, const gb_operand *b) {
    gb_loop a_region;
    gb_loop b_region;
    return gb_region_of(a, &a_region) && gb_region_of(b, &b_region) &&
           gb_sides_overlap(&a_region, GB_DST, &b_region, GB_DST);
}

// The caller has waited for all that the copy has to follow.
static int copy_buffers(gb_buffer *dst, gb_buffer *src) {
    const gb_operand to = gb_describe((PyObject *)dst);
    const gb_operand from = gb_describe((PyObject *)src);
    // Other threads have run since the arrays behind these Buffers were checked.
    gb_copy checked;
    if (gb_transfer_create(&to, &from, &checked) < 0) {
        return -1;
    }
    if (!overlap(&to, &from)) {
        return copy_apart(to, from);
    }
    GB_OWNED PyObject *temporary = snapshot(&from);
    return temporary ? copy_apart(to, describe_temporary(temporary)) : -1;
}

// Waits, or with a request starts that as a task.
static gb_status follow_order(const gb_buffer *dst, const gb_buffer *src, const gb_order *order,
                              const gb_task_request *request, gb_work **out) {
    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_TRY(gb_claim_add(&claim, gb_buffer_access(dst, true)));
    GB_TRY(gb_claim_add(&claim, gb_buffer_access(src, false)));
    return request ? gb_order_defer(order, &claim, request, out) : gb_order_wait(order, &claim);
}

int gb_transfer_with_numpy(PyObject *dst, PyObject *src, const gb_order *order) {
    // Unlike arrays, Buffers cannot be reshaped by other code while the chunks are copied.
    GB_OWNED gb_buffer *to = gb_buffer_of(dst);
    GB_OWNED gb_buffer *from = to ? gb_buffer_of(src) : nullptr;
    return !from || GB_WITHOUT_GIL(follow_order(to, from, order, nullptr, nullptr)) < 0
               ? -1
               : copy_buffers(to, from);
}

// Gives the current exception to the task's Future, and its gist to the calls that come after that.
static gb_status record_exception(PyObject *errors) {
    gb_status status = GB_BAD_VALUE;
    if (PyErr_ExceptionMatches(PyExc_MemoryError) || PyErr_ExceptionMatches(gb_device_error)) {
        status = PyErr_ExceptionMatches(gb_device_error) ? GB_DEVICE_FAILED : GB_OUT_OF_MEMORY;
    }
    GB_OWNED PyObject *error = gb_py_take_error();
    GB_OWNED PyObject *text = PyList_Append(errors, error) < 0 ? nullptr : PyObject_Str(error);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, nullptr) : nullptr;
    PyErr_Clear();
    return GB_FAIL(status, "%s", message ? message : "NumPy could not convert the values");
}

// The context is a reference to a tuple of dst, src and the errors.
static gb_status run_task(void *context, gb_status so_far) {
    PyObject *job = *(PyObject **)context;
    PyThreadState *state = gb_enter_python();
    if (!state) {
        return GB_FAIL(GB_DEVICE_FAILED, "the interpreter exited before the copy could start");
    }
    gb_status status = so_far;
    if (status == GB_OK && copy_buffers((gb_buffer *)PyTuple_GetItem(job, 0),
                                        (gb_buffer *)PyTuple_GetItem(job, 1)) < 0) {
        status = record_exception(PyTuple_GetItem(job, 2));
    }
    Py_DECREF(job);
    gb_leave_python(state);
    return status;
}

int gb_start_transfer_with_numpy(gb_buffer *dst, gb_buffer *src, const gb_order *order,
                                 PyObject *errors, gb_work **out) {
    PyObject *job = PyTuple_Pack(3, dst, src, errors);
    const gb_task_request request = {run_task, (void *)&job, sizeof(PyObject *), GB_TASK_ORDINARY};
    if (!job || GB_WITHOUT_GIL(follow_order(dst, src, order, &request, out)) < 0) {
        Py_XDECREF(job);
        return -1;
    }
    return 0;
}
