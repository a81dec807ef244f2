// The Texture type.
#include "python/buffer_methods.h"

#include "core/texture.h"

typedef struct {
    PyObject_HEAD
    gb_buffer *buffer;
    gb_texture *texture;
} texture_object;

static PyTypeObject *texture_type;

PyObject *gb_buffer_texture(gb_buffer *self, PyObject *) {
    if (!gb_kind_is_for_kernels(self->kind)) {
        return PyErr_Format(
            PyExc_TypeError,
            "texture needs a device, mapped or managed Buffer, not one of kind '%s'",
            gb_kind_names[self->kind]);
    }
    gb_array array = {gb_buffer_ptr(self), gb_buffer_layout(self), GB_BYTES};
    if (!gb_find_type(self->dtype, &array.type)) {
        array.type = (gb_type){GB_UINT8, PyDataType_ISBYTESWAPPED(self->dtype)};
    }
    GB_OWNED texture_object *result = (texture_object *)PyType_GenericAlloc(texture_type, 0);
    if (!result ||
        GB_WITHOUT_GIL(gb_texture_create(self->allocation, &array, &result->texture)) < 0) {
        return nullptr;
    }
    result->buffer = (gb_buffer *)Py_NewRef((PyObject *)self);
    return Py_NewRef((PyObject *)result);
}

static PyObject *get_handle(PyObject *object, void *) {
    const texture_object *self = (texture_object *)object;
    return gb_buffer_lend_address(self->buffer, !self->buffer->readonly, &gb_default_order) < 0
               ? nullptr
               : PyLong_FromUnsignedLongLong(self->texture->handle);
}

static PyObject *get_buffer(PyObject *self, void *) {
    return Py_NewRef((PyObject *)((texture_object *)self)->buffer);
}

static void destroy(texture_object *self) {
    if (self->texture) {
        gb_allocation_release(&self->texture->foreign.allocation);
    }
    Py_XDECREF((PyObject *)self->buffer);
    PyObject_Free(self);
    Py_DECREF(texture_type);
}

int gb_py_add_texture_type(PyObject *module) {
    static PyGetSetDef attributes[] = {
        {"handle", get_handle, nullptr,
         "The cudaTextureObject_t. Reading it waits for pending copies, as reading `ptr` does.",
         nullptr},
        {"buffer", get_buffer, nullptr, "The Buffer that it reads.", nullptr},
        {},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc,
         "A texture object, from Buffer.texture. It may be dropped while kernels use it."},
        {Py_tp_dealloc, destroy},
        {Py_tp_getset, attributes},
        {},
    };
    const PyType_Spec spec = {"gpubuf.Texture", sizeof(texture_object), 0,
                              Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    texture_type = gb_py_create_type(module, spec);
    return texture_type ? 0 : -1;
}
