#include "python/transfer.h"

static bool is_bfloat16(PyArray_Descr *dtype) {
    GB_OWNED PyObject *name = PyType_GetName(dtype->typeobj);
    if (!name) {
        PyErr_Clear(); // NumPy converts it instead
    }
    return name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0 &&
           PyDataType_ELSIZE(dtype) == 2;
}

// False for a dtype that the core cannot convert.
static bool find_type(PyArray_Descr *dtype, gb_type *out) {
    static const char kinds[] = {
        [GB_BOOL] = 'b',      [GB_UINT8] = 'u',      [GB_INT8] = 'i',   [GB_UINT16] = 'u',
        [GB_INT16] = 'i',     [GB_FLOAT16] = 'f',    [GB_UINT32] = 'u', [GB_INT32] = 'i',
        [GB_FLOAT32] = 'f',   [GB_UINT64] = 'u',     [GB_INT64] = 'i',  [GB_FLOAT64] = 'f',
        [GB_COMPLEX64] = 'c', [GB_COMPLEX128] = 'c',
    };
    *out = (gb_type){GB_BFLOAT16, PyDataType_ISBYTESWAPPED(dtype)};
    if (dtype->type_num < 0 || dtype->type_num >= NPY_NTYPES_LEGACY) {
        return is_bfloat16(dtype);
    }
    for (int number = 0; number < GB_COUNT_OF(kinds); number++) {
        if (kinds[number] == dtype->kind && gb_number_size(number) == PyDataType_ELSIZE(dtype)) {
            out->number = (uint8_t)number;
            return true;
        }
    }
    return false;
}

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
    const bool numbers =
        !same && find_type(to.dtype, &to.array.type) && find_type(from.dtype, &from.array.type);
    if (!numbers) {
        to.array.type = from.array.type = GB_BYTES;
    }
    // Even a copy that is left to NumPy has its shapes and its destination checked here.
    if (gb_transfer_create(&to, &from, out) < 0 || warn_if_imaginary_part_is_lost(&out->loop) < 0) {
        return -1;
    }
    return numbers || (same && !gaps) || gb_loop_items(&out->loop) == 0;
}

int gb_transfer_run(gb_copy *copy) {
    return gb_copy_is_brief(copy) ? gb_py_check(gb_copy_run(copy))
                                  : GB_WITHOUT_GIL(gb_copy_run(copy));
}

int gb_transfer(PyObject *dst, PyObject *src, NPY_CASTING casting, gb_dst_state state) {
    gb_copy copy;
    const int whole = gb_transfer_prepare(dst, src, casting, state, &copy);
    if (whole < 0) {
        return -1;
    }
    return whole ? gb_transfer_run(&copy) : gb_transfer_with_numpy(dst, src);
}
