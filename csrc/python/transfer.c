#include "python/transfer.h"

#include "core/locate.h"
#include "core/submit.h"
#include "core/threads.h"
#include "python/courier.h"
#include "python/dtypes.h"
#include "python/ordering.h"

static int check_cast(PyArray_Descr *to, PyArray_Descr *from, NPY_CASTING casting) {
    if (to == from || PyArray_CanCastTypeTo(from, to, casting)) {
        return 0;
    }
    PyErr_Format(PyExc_TypeError, "cannot cast src from %R to %R according to the rule '%s'", from,
                 to, gb_casting_names[casting]);
    return -1;
}

static int warn_if_imaginary_part_is_lost(const gb_loop *loop) {
    const int to = loop->type[GB_DST].number;
    if (loop->type[GB_SRC].number < GB_COMPLEX64 || to >= GB_COMPLEX64 || to == GB_BOOL) {
        return 0;
    }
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

int gb_transfer_prepare(PyObject *dst, PyObject *src, NPY_CASTING casting, gb_dst_state state,
                        gb_copy *out) {
    const int gaps = state == GB_FRESH_DST ? 0 : gb_has_gaps(gb_describe(dst).dtype);
    gb_operand to = gb_describe(dst);
    gb_operand from = gb_describe(src);
    if (gaps < 0 || check_cast(to.dtype, from.dtype, casting) < 0 ||
        (to.allocation && gb_check_not_mapped(&to) < 0)) {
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
    if (gb_transfer_create(&to, &from, out) < 0 || warn_if_imaginary_part_is_lost(&out->loop) < 0) {
        return -1;
    }
    return numbers || (same && !gaps) || gb_loop_items(&out->loop) == 0;
}

int gb_transfer_run(gb_copy *copy, const gb_order *order) {
    if (gb_copy_is_brief(copy) && !gb_order_may_wait(order)) {
        return gb_py_check(gb_copy_execute(copy));
    }
    const gb_copy_list list = gb_copy_list_of(copy);
    return GB_WITHOUT_GIL(gb_submit(&list, 0, list.count, order));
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
    GB_OWNED gb_buffer *from = to ? gb_buffer_of(src) : NULL;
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
    GB_SCOPED(gb_work_drop) gb_work *work = NULL;
    GB_OWNED PyObject *errors = NULL;
    return start(dst, src, casting, order, &work, &errors) < 0 ||
                   (gb_is_exiting() && gb_py_wait(work, GB_NEVER) < 0)
               ? NULL
               : gb_future_create(work, result, errors);
}
