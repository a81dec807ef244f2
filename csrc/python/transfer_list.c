#include "python/transfer_list.h"

int gb_transfer_list_start(gb_transfer_list *list, int64_t transfers) {
    if (!(list->held = PyMem_New(gb_held_operand, 2 * transfers))) {
        PyErr_NoMemory();
        return -1;
    }
    list->for_numpy = PyList_New(0);
    return list->for_numpy ? 0 : -1;
}

// What resizing an array changes. A Buffer cannot change, and so gives nothing.
static gb_range resizable_memory(PyObject *operand) {
    if (gb_is_buffer(operand)) {
        return (gb_range){};
    }
    PyArrayObject *array = (PyArrayObject *)operand;
    gb_range memory = {(uintptr_t)PyArray_DATA(array), PyArray_ITEMSIZE(array)};
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        memory.size *= PyArray_DIM(array, axis);
    }
    return memory;
}

static void hold(gb_transfer_list *list, PyObject *operand) {
    list->held[list->held_count++] =
        (gb_held_operand){Py_NewRef(operand), resizable_memory(operand)};
}

// Python code runs between one entry and the next, and can take an array's memory away.
static int check_held(const gb_transfer_list *list) {
    for (int64_t index = 0; index < list->held_count; index++) {
        const gb_held_operand *held = &list->held[index];
        const gb_range now = resizable_memory(held->operand);
        if (now.start != held->memory.start || now.size != held->memory.size) {
            PyErr_SetString(PyExc_ValueError, "an array was resized during the call");
            return -1;
        }
    }
    return 0;
}

int gb_transfer_list_add(gb_transfer_list *list, PyObject *dst, PyObject *src, NPY_CASTING casting,
                         gb_dst_state state) {
    gb_copy copy;
    const int whole = gb_transfer_prepare(dst, src, casting, state, &copy);
    if (whole < 0) {
        return -1;
    }
    hold(list, dst);
    hold(list, src);
    if (whole) {
        return gb_loop_items(&copy.loop) == 0
                   ? 0
                   : gb_py_check(gb_copy_list_append(&list->copies, &copy));
    }
    // As Buffers, they keep the shapes and the dtypes that were checked.
    GB_OWNED gb_buffer *to = gb_buffer_of(dst);
    GB_OWNED gb_buffer *from = to ? gb_buffer_of(src) : nullptr;
    GB_OWNED PyObject *entry = from ? Py_BuildValue("nOO", list->copies.count, to, from) : nullptr;
    return entry ? PyList_Append(list->for_numpy, entry) : -1;
}

int gb_transfer_list_repeat(gb_transfer_list *list, int64_t index, const int64_t shifts[2],
                            PyObject *src) {
    hold(list, src);
    return gb_py_check(
        gb_copy_list_repeat(&list->copies, index, shifts, gb_describe(src).allocation));
}

int gb_transfer_list_run(const gb_transfer_list *list, const gb_order *order) {
    if (check_held(list) < 0) {
        return -1;
    }
    Py_ssize_t done = 0;
    for (Py_ssize_t index = 0; index < PyList_Size(list->for_numpy); index++) {
        Py_ssize_t before = 0;
        PyObject *dst = nullptr;
        PyObject *src = nullptr;
        if (!PyArg_ParseTuple(PyList_GetItem(list->for_numpy, index), "nOO", &before, &dst, &src) ||
            gb_transfer_submit(&list->copies, done, before, order) < 0 ||
            gb_transfer_with_numpy(dst, src, order) < 0) {
            return -1;
        }
        done = before;
    }
    return gb_transfer_submit(&list->copies, done, list->copies.count, order);
}

void gb_transfer_list_clear(gb_transfer_list *list) {
    gb_copy_list_clear(&list->copies);
    for (int64_t index = 0; index < list->held_count; index++) {
        Py_DECREF(list->held[index].operand);
    }
    PyMem_Free(list->held);
    Py_XDECREF(list->for_numpy);
}
