// Buffer.map: a context manager that lends a Buffer out as a NumPy array.
#include "python/buffer_methods.h"

#include "core/overlap.h"
#include "python/arguments.h"
#include "python/transfer.h"

typedef struct mapping {
    PyObject_HEAD
    gb_buffer *buffer;
    bool writes;
    bool open;
    PyObject *array;   // what the block was given
    PyObject *staging; // a view of it that the block cannot reshape, if it is to be written back
    LIST_ENTRY(mapping) link;
} mapping;

static PyTypeObject *mapping_type;
static LIST_HEAD(, mapping) open_for_writing; // guarded by the GIL

int gb_check_not_mapped(const gb_operand *dst) {
    gb_loop written;
    if (LIST_EMPTY(&open_for_writing) || !gb_region_of(dst, &written)) {
        return 0;
    }
    const mapping *other = nullptr;
    LIST_FOREACH (other, &open_for_writing, link) {
        const gb_operand lent = gb_describe((PyObject *)other->buffer);
        gb_loop region;
        if (gb_region_of(&lent, &region) && gb_sides_overlap(&written, GB_DST, &region, GB_DST)) {
            GB_OWNED PyObject *mapped = Py_NewRef((PyObject *)other->buffer); // repr may close it
            PyErr_Format(PyExc_BufferError,
                         "cannot write to memory that is mapped 'rw' as %R: write to the mapped "
                         "array instead",
                         mapped);
            return -1;
        }
    }
    return 0;
}

static void close_mapping(mapping *self) {
    if (self->open && self->writes) {
        LIST_REMOVE(self, link);
    }
    self->open = false;
    if (self->array) {
        PyArray_CLEARFLAGS((PyArrayObject *)self->array, NPY_ARRAY_WRITEABLE);
    }
    Py_CLEAR(self->array);
    Py_CLEAR(self->staging);
}

static int make_array(mapping *self) {
    if (self->buffer->kind != GB_DEVICE) {
        self->array = gb_buffer_host_view(self->buffer, self->writes);
    } else if (self->writes) {
        self->staging = gb_buffer_download(self->buffer, self->buffer->dtype, &gb_default_order);
        self->array = self->staging ? PyArray_View((PyArrayObject *)self->staging, nullptr, nullptr)
                                    : nullptr;
    } else if ((self->array =
                    gb_buffer_download(self->buffer, self->buffer->dtype, &gb_default_order))) {
        PyArray_CLEARFLAGS((PyArrayObject *)self->array, NPY_ARRAY_WRITEABLE);
    }
    return self->array ? 0 : -1;
}

static PyObject *enter(mapping *self, PyObject *) {
    if (self->open) {
        return PyErr_Format(PyExc_BufferError, "this mapping is already open");
    }
    if (self->writes) {
        const gb_operand lent = gb_describe((PyObject *)self->buffer);
        if (gb_check_not_mapped(&lent) < 0) {
            return nullptr;
        }
        // Before the download, which lets other threads run.
        LIST_INSERT_HEAD(&open_for_writing, self, link);
    }
    self->open = true;
    if (make_array(self) < 0) {
        close_mapping(self);
        return nullptr;
    }
    return Py_NewRef(self->array);
}

static int write_back(const mapping *self) {
    GB_OWNED PyObject *staging = Py_NewRef(self->staging);
    const gb_operand dst = gb_describe((PyObject *)self->buffer);
    const gb_operand src = gb_describe(staging);
    gb_copy copy;
    PyArray_CLEARFLAGS((PyArrayObject *)staging, NPY_ARRAY_WRITEABLE);
    return gb_transfer_create(&dst, &src, &copy) < 0 ? -1
                                                     : gb_transfer_run(&copy, &gb_default_order);
}

static PyObject *leave(mapping *self, PyObject *args) {
    PyObject *type = nullptr;
    PyObject *value = nullptr;
    PyObject *traceback = nullptr;
    if (!PyArg_ParseTuple(args, "OOO:__exit__", &type, &value, &traceback)) {
        return nullptr;
    }
    const int result = self->staging && self->array && type == Py_None ? write_back(self) : 0;
    close_mapping(self);
    return result < 0 ? nullptr : Py_NewRef(Py_False);
}

static void destroy(mapping *self) {
    close_mapping(self);
    Py_DECREF(self->buffer);
    PyObject_Free(self);
    Py_DECREF(mapping_type);
}

int gb_py_create_mapping_type(void) {
    static PyMethodDef methods[] = {
        {"__enter__", GB_METHOD(enter), METH_NOARGS, nullptr},
        {"__exit__", GB_METHOD(leave), METH_VARARGS, nullptr},
        {},
    };
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {}};
    const PyType_Spec spec = {"gpubuf._core.Mapping", sizeof(mapping), 0,
                              Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    mapping_type = gb_py_create_type(nullptr, spec);
    return mapping_type ? 0 : -1;
}

PyObject *gb_buffer_map(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"map", {"mode"}, 0, 1, false};
    gb_arguments given;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return nullptr;
    }
    const int writes = given.named[0] ? gb_parse_mode(given.named[0]) : true;
    if (writes < 0) {
        return nullptr;
    }
    GB_OWNED PyObject *buffer =
        writes ? gb_as_destination((PyObject *)self, "the Buffer", &gb_default_order)
               : Py_NewRef((PyObject *)self);
    mapping *result = buffer ? (mapping *)PyType_GenericAlloc(mapping_type, 0) : nullptr;
    if (result) {
        result->buffer = (gb_buffer *)Py_NewRef(buffer);
        result->writes = writes;
    }
    return (PyObject *)result;
}
