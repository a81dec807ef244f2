// Buffer.box: a gpubuf_box as a NumPy record, which kernel launchers pass by value.
#include "python/buffer_methods.h"

#include "python/operand.h"

#include <gpubuf/box.h>

static PyArray_Descr *box_dtype(void) {
    static PyArray_Descr *dtype;
    if (!dtype) {
        GB_OWNED PyObject *fields =
            Py_BuildValue("[(ss)(ss)(ss(i))(ss(i))]", "ptr", "u8", "ndim", "i8", "shape", "i8",
                          GPUBUF_BOX_AXES, "strides", "i8", GPUBUF_BOX_AXES);
        dtype = fields ? gb_parse_dtype(fields) : nullptr;
    }
    return dtype;
}

PyObject *gb_buffer_box(gb_buffer *self) {
    const gb_layout layout = gb_buffer_layout(self);
    if (layout.ndim > GPUBUF_BOX_AXES) {
        return PyErr_Format(PyExc_ValueError, "a box has at most %d axes, but the Buffer has %d",
                            GPUBUF_BOX_AXES, layout.ndim);
    }
    PyArray_Descr *dtype = gb_buffer_lend_address(self, !self->readonly, &gb_default_order) < 0
                               ? nullptr
                               : box_dtype();
    PyObject *record = dtype ? gb_new_array(0, nullptr, dtype) : nullptr;
    if (record) {
        gpubuf_box *box = PyArray_DATA((PyArrayObject *)record);
        box->ptr = (char *)gb_buffer_ptr(self);
        box->ndim = layout.ndim;
        for (int axis = 0; axis < GPUBUF_BOX_AXES; axis++) {
            box->shape[axis] = axis < layout.ndim ? layout.shape[axis] : 1;
            box->strides[axis] = axis < layout.ndim ? layout.strides[axis] : 0;
        }
    }
    return record;
}
