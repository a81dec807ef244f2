#include "python/transfer_list.h"

#include "core/submit.h"

int gb_transfer_list_start(gb_transfer_list *list) {
    list->operands = PyList_New(0);
    list->for_numpy = list->operands ? PyList_New(0) : NULL;
    return list->for_numpy ? 0 : -1;
}

int gb_transfer_list_add(gb_transfer_list *list, PyObject *dst, PyObject *src, NPY_CASTING casting,
                         gb_dst_state state) {
    gb_copy copy;
    const int whole = gb_transfer_prepare(dst, src, casting, state, &copy);
    if (whole < 0 || PyList_Append(list->operands, dst) < 0 ||
        PyList_Append(list->operands, src) < 0) {
        return -1;
    }
    if (whole) {
        return gb_loop_items(&copy.loop) == 0
                   ? 0
                   : gb_py_check(gb_copy_list_append(&list->copies, &copy));
    }
    GB_OWNED PyObject *entry = Py_BuildValue("nOO", list->copies.count, dst, src);
    return entry ? PyList_Append(list->for_numpy, entry) : -1;
}

int gb_transfer_list_run(const gb_transfer_list *list, const gb_order *order) {
    Py_ssize_t done = 0;
    for (Py_ssize_t index = 0; index < PyList_Size(list->for_numpy); index++) {
        Py_ssize_t before = 0;
        PyObject *dst = NULL;
        PyObject *src = NULL;
        if (!PyArg_ParseTuple(PyList_GetItem(list->for_numpy, index), "nOO", &before, &dst, &src) ||
            GB_WITHOUT_GIL(gb_submit(&list->copies, done, before, order)) < 0 ||
            gb_transfer_with_numpy(dst, src, order) < 0) {
            return -1;
        }
        done = before;
    }
    return GB_WITHOUT_GIL(gb_submit(&list->copies, done, list->copies.count, order));
}

void gb_transfer_list_clear(gb_transfer_list *list) {
    gb_copy_list_clear(&list->copies);
    Py_CLEAR(list->operands);
    Py_CLEAR(list->for_numpy);
}
