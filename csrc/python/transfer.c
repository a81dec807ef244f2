#include "python/transfer.h"

#include "core/locate.h"
#include "core/submit.h"
#include "core/threads.h"
#include "python/courier.h"
#include "python/dtypes.h"
#include "python/ordering.h"

static int refuse_cast(PyObject *dst, PyObject *src, NPY_CASTING casting) {
    GB_OWNED PyArray_Descr *to = gb_dtype_of(dst);
    GB_OWNED PyArray_Descr *from = gb_dtype_of(src);
    PyErr_Format(PyExc_TypeError, "cannot cast src from %R to %R according to the rule '%s'", from,
                 to, gb_casting_names[casting]);
    return -1;
}

// Buffers were checked when they were made, and dense numbers have nothing to check. Other arrays
// may have any strides, or have been given another dtype since they became operands.
static int check_operand(PyObject *operand) {
    PyArrayObject *array = (PyArrayObject *)operand;
    if (gb_is_buffer(operand) || (PyArray_ISNUMBER(array) && PyArray_IS_C_CONTIGUOUS(array))) {
        return 0;
    }
    const gb_operand items = gb_describe(operand);
    return gb_check_dtype(items.dtype) < 0 ? -1 : gb_py_check(gb_layout_check(&items.array.layout));
}

static bool loses_imaginary_part(const gb_loop *loop) {
    const int to = loop->type[GB_DST].number;
    return loop->type[GB_SRC].number >= GB_COMPLEX64 && to < GB_COMPLEX64 && to != GB_BOOL;
}

static int warn_of_lost_imaginary_part(void) {
    GB_OWNED PyObject *category = gb_py_import("numpy.exceptions", "ComplexWarning");
    return category ? PyErr_WarnEx(category,
                                   "Casting complex values to real discards the imaginary part", 1)
                    : -1;
}

int gb_transfer_create(const gb_operand *dst, const gb_operand *src, gb_copy *out) {
    const gb_array arrays[2] = {dst->array, src->array};
    gb_allocation *const allocations[2] = {dst->allocation, src->allocation};
    return gb_py_check(gb_copy_create(arrays, allocations, out));
}

// Unless it fails, this runs no Python code.
static int prepare_silently(PyObject *dst, PyObject *src, NPY_CASTING casting, gb_dst_state state,
                            gb_copy *out) {
    gb_operand to = gb_describe(dst);
    gb_operand from = gb_describe(src);
    if (check_operand(dst) < 0 || check_operand(src) < 0) {
        return -1;
    }
    if (to.dtype != from.dtype && !PyArray_CanCastTypeTo(from.dtype, to.dtype, casting)) {
        return refuse_cast(dst, src, casting);
    }
    if (to.allocation && gb_check_not_mapped(&to) < 0) {
        return -1;
    }
    if (state == GB_FRESH_DST && !to.allocation) {
        to.allocation = &gb_ordinary_memory;
    }
    const bool same = to.dtype == from.dtype || PyArray_EquivTypes(to.dtype, from.dtype);
    const bool numbers = !same && gb_find_type(to.dtype, &to.array.type) &&
                         gb_find_type(from.dtype, &from.array.type);
    if (!numbers) {
        to.array.type = from.array.type = GB_BYTES;
    }
    // Even a copy that is left to NumPy has its shapes and its destination checked here.
    if (gb_transfer_create(&to, &from, out) < 0) {
        return -1;
    }
    if (numbers || gb_loop_items(&out->loop) == 0) {
        return 1;
    }
    const int gaps = same && state == GB_EXISTING_DST ? gb_has_gaps(to.dtype) : 0;
    return gaps < 0 ? -1 : same && !gaps;
}

int gb_transfer_prepare(PyObject *dst, PyObject *src, NPY_CASTING casting, gb_dst_state state,
                        gb_copy *out) {
    const int whole = prepare_silently(dst, src, casting, state, out);
    if (whole < 0 || !loses_imaginary_part(&out->loop)) {
        return whole;
    }
    // Showing a warning runs Python code, which may change the operands.
    return warn_of_lost_imaginary_part() < 0 ? -1 : prepare_silently(dst, src, casting, state, out);
}

int gb_transfer_submit(const gb_copy_list *list, int64_t begin, int64_t end,
                       const gb_order *order) {
    return gb_try_at_once(list, begin, end, order)
               ? 0
               : GB_WITHOUT_GIL(gb_submit(list, begin, end, order));
}

int gb_transfer_run(gb_copy *copy, const gb_order *order) {
    const gb_copy_list list = gb_copy_list_of(copy);
    return gb_transfer_submit(&list, 0, list.count, order);
}

int gb_transfer(PyObject *dst, PyObject *src, NPY_CASTING casting, gb_dst_state state,
                const gb_order *order) {
    gb_copy copy;
    const int whole = gb_transfer_prepare(dst, src, casting, state, &copy);
    if (whole < 0) {
        return -1;
    }
    return whole ? gb_transfer_run(&copy, order) : gb_transfer_with_numpy(dst, src, order);
}

static int start(PyObject *dst, PyObject *src, NPY_CASTING casting, const gb_order *order,
                 gb_work **out, PyObject **out_errors) {
    gb_copy copy;
    const int whole = gb_transfer_prepare(dst, src, casting, GB_EXISTING_DST, &copy);
    if (whole < 0) {
        return -1;
    }
    if (!whole && (order->has_stream || gb_is_exiting())) {
        return gb_transfer_with_numpy(dst, src, order) < 0 ? -1
                                                           : gb_py_check(gb_work_create_done(out));
    }
    // Work keeps its memory through allocations, which NumPy arrays only have as Buffers.
    GB_OWNED gb_buffer *to = gb_buffer_of(dst);
    GB_OWNED gb_buffer *from = to ? gb_buffer_of(src) : nullptr;
    if (!from) {
        return -1;
    }
    if (!whole) {
        *out_errors = PyList_New(0);
        return *out_errors ? gb_start_transfer_with_numpy(to, from, order, *out_errors, out) : -1;
    }
    copy.allocations[GB_DST] = to->allocation;
    copy.allocations[GB_SRC] = from->allocation;
    return GB_WITHOUT_GIL(gb_submit_async(&copy, order, out));
}

PyObject *gb_transfer_async(PyObject *dst, PyObject *src, NPY_CASTING casting,
                            const gb_order *order, PyObject *result) {
    GB_SCOPED(gb_work_drop) gb_work *work = nullptr;
    GB_OWNED PyObject *errors = nullptr;
    return start(dst, src, casting, order, &work, &errors) < 0 ||
                   (gb_is_exiting() && gb_py_wait(work, GB_NEVER) < 0)
               ? nullptr
               : gb_future_create(work, result, errors);
}
