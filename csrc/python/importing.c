#include "python/importing.h"

#include "python/arguments.h"
#include "python/courier.h"
#include "python/operand.h"

#include <stdlib.h>

typedef struct {
    gb_foreign foreign;
    gb_errand errand;
    PyObject *owner;
} owned_memory;

static void drop_owner(gb_errand *errand) {
    owned_memory *self = (owned_memory *)((char *)errand - offsetof(owned_memory, errand));
    Py_XDECREF(self->owner);
    free(self);
}

static void let_go(gb_foreign *foreign) {
    gb_send_cleanup(&((owned_memory *)foreign)->errand);
}

int gb_parse_extents(PyObject *shape, PyObject *strides, gb_extents *storage, gb_description *out) {
    out->shape = storage->shape;
    out->ndim = gb_parse_integers(shape, "shape", storage->shape);
    if (out->ndim < 0 || !gb_is_given(strides)) {
        return out->ndim < 0 ? -1 : 0;
    }
    out->strides = storage->strides;
    const int count = gb_parse_integers(strides, "strides", storage->strides);
    if (count >= 0 && count != out->ndim) {
        PyErr_Format(PyExc_ValueError, "strides %R do not have an entry for each axis of shape %R",
                     strides, shape);
    }
    return count == out->ndim ? 0 : -1;
}

gb_buffer *gb_buffer_over(const gb_description *given, PyObject *owner) {
    const int64_t itemsize = PyDataType_ELSIZE(given->dtype);
    gb_new_layout dense;
    const gb_layout_request c_order = {.pitch_axis = GB_NO_AXIS, .align = 1};
    if (!given->strides && gb_py_check(gb_layout_create(given->ndim, given->shape, itemsize, 1,
                                                        &c_order, &dense)) < 0) {
        return nullptr;
    }
    GB_OWNED gb_buffer *buffer = gb_buffer_create(
        given->ndim, given->shape, given->strides ? given->strides : dense.strides, given->dtype);
    owned_memory *memory = buffer ? malloc(sizeof *memory) : nullptr;
    if (!memory) {
        return (gb_buffer *)PyErr_NoMemory();
    }
    memory->errand.run = drop_owner;
    memory->owner = Py_XNewRef(owner);
    buffer->allocation = gb_foreign_start(&memory->foreign, let_go);
    gb_array array = {given->address, gb_buffer_layout(buffer), GB_BYTES};
    gb_foreign *foreign = &memory->foreign;
    if (GB_BRIEFLY(gb_foreign_identify(foreign, &array, given->reach, given->device)) < 0 ||
        (!gb_foreign_is_ready(foreign) && GB_WITHOUT_GIL(gb_foreign_make_ready(foreign)) < 0)) {
        return nullptr;
    }
    buffer->address = array.address;
    buffer->kind = gb_foreign_kind(foreign, given->reach);
    buffer->readonly = given->readonly;
    buffer->pitch_axis = GB_NO_AXIS;
    return (gb_buffer *)Py_NewRef((PyObject *)buffer);
}

gb_buffer *gb_buffer_over_array(PyObject *array, PyObject *owner) {
    const gb_operand items = gb_describe(array);
    const gb_layout *layout = &items.array.layout;
    const gb_description description = {
        .address = items.array.address,
        .ndim = layout->ndim,
        .shape = layout->shape,
        .strides = layout->strides,
        .dtype = items.dtype,
        .readonly = !PyArray_ISWRITEABLE((PyArrayObject *)array),
        .reach = GB_HOST_CAN_REACH,
    };
    return gb_buffer_over(&description, owner);
}

gb_buffer *gb_buffer_of(PyObject *operand) {
    return gb_is_buffer(operand) ? (gb_buffer *)Py_NewRef(operand)
                                 : gb_buffer_over_array(operand, operand);
}

int gb_import(PyObject *object, const gb_order *order, gb_import_purpose purpose, gb_buffer **out) {
    const int found = gb_import_dlpack(object, order, purpose, out);
    return found != 0 ? found : gb_import_array_interface(object, true, out);
}
