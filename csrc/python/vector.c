// A Vector's storage, count and lock, with the two calls that programs make in their inner loops.
#include "python/module.h"

#include "python/arguments.h"
#include "python/buffer_methods.h"
#include "python/lock.h"
#include "python/transfer.h"

typedef struct {
    PyObject_HEAD
    gb_buffer *buffer;
    // The count stays on the host, where it is free to read, until it is given a counter.
    gb_buffer *counter;
    int64_t count;
    gb_py_lock lock;
} storage;

static PyTypeObject *storage_type;

static int64_t capacity_of(const storage *self) {
    return gb_buffer_layout(self->buffer).shape[0];
}

static int64_t read_count(const storage *self) {
    if (!self->counter) {
        return self->count;
    }
    GB_OWNED PyObject *held = gb_buffer_int(self->counter);
    if (!held) {
        return -1;
    }
    const uint64_t count = PyLong_AsUnsignedLongLongMask(held);
    if (count > (uint64_t)capacity_of(self)) {
        PyErr_Format(PyExc_ValueError,
                     "the counter holds %S, past the capacity of %zd: call clear() or set count to "
                     "recover",
                     held, capacity_of(self));
        return -1;
    }
    return (int64_t)count;
}

static int store_count(storage *self, int64_t count) {
    if (!self->counter) {
        self->count = count;
        return 0;
    }
    GB_OWNED PyObject *done = PyObject_CallMethod((PyObject *)self->counter, "fill", "n", count);
    return done ? 0 : -1;
}

// Returns how many items of the storage's shape the operand holds.
static int64_t count_items(const storage *self, PyObject *items) {
    const gb_layout own = gb_buffer_layout(self->buffer);
    const gb_layout given = gb_describe(items).array.layout;
    if (given.ndim != own.ndim ||
        !PyArray_CompareLists(given.shape + 1, own.shape + 1, own.ndim - 1)) {
        PyErr_Format(PyExc_ValueError, "cannot split shape %s into items of %s",
                     gb_shape_to_text(given.ndim, given.shape).text,
                     gb_shape_to_text(own.ndim - 1, own.shape + 1).text);
        return -1;
    }
    return given.shape[0];
}

// Nothing changes until all that can fail is done. The lock is held.
static int append_locked(storage *self, PyObject *items, PyObject *grow) {
    const int64_t added = count_items(self, items);
    const int64_t start = added < 0 ? -1 : read_count(self);
    if (start < 0) {
        return -1;
    }
    GB_OWNED PyObject *buffer =
        added <= capacity_of(self) - start
            ? Py_NewRef((PyObject *)self->buffer)
            : PyObject_CallFunction(grow, "K", (unsigned long long)start + added);
    GB_OWNED PyObject *room = buffer ? PySequence_GetSlice(buffer, start, start + added) : nullptr;
    if (!room ||
        gb_transfer(room, items, NPY_SAME_KIND_CASTING, GB_EXISTING_DST, &gb_default_order) < 0 ||
        store_count(self, start + added) < 0) {
        return -1;
    }
    GB_OWNED gb_buffer *previous = self->buffer;
    self->buffer = (gb_buffer *)Py_NewRef(buffer);
    return 0;
}

static PyObject *append(storage *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"append", {"array", "grow"}, 2, 2, false};
    gb_arguments given;
    GB_OWNED PyObject *items = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                   ? nullptr
                                   : gb_as_array(given.named[0], nullptr, &gb_default_order);
    if (!items || gb_py_lock_take(&self->lock, true) < 0) {
        return nullptr;
    }
    const int result = append_locked(self, items, given.named[1]);
    gb_py_lock_give_back(&self->lock, true);
    return result < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *clear(storage *self, PyObject *) {
    if (gb_py_lock_take(&self->lock, true) < 0) {
        return nullptr;
    }
    const int result = store_count(self, 0);
    gb_py_lock_give_back(&self->lock, true);
    return result < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *guard(storage *self, PyObject *to_change) {
    return gb_py_lock_guard(&self->lock, (PyObject *)self, to_change == Py_True);
}

static PyObject *get_count(storage *self, void *) {
    const int64_t count = read_count(self);
    return count < 0 ? nullptr : PyLong_FromLongLong(count);
}

static int refuse_deletion(const PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_AttributeError, "the attribute cannot be deleted");
    }
    return value ? 0 : -1;
}

static int set_count(storage *self, PyObject *value, void *) {
    int64_t count = 0;
    return refuse_deletion(value) < 0 || gb_parse_integer(value, "count", &count) < 0
               ? -1
               : store_count(self, count);
}

// For these two, `offset` is that of a field that holds a Buffer.

static PyObject *get_buffer(const char *self, void *offset) {
    PyObject *buffer = *(PyObject *const *)(self + (uintptr_t)offset);
    return Py_NewRef(buffer ? buffer : Py_None);
}

static int set_buffer(char *self, PyObject *buffer, void *offset) {
    if (refuse_deletion(buffer) < 0 || gb_require_buffer(buffer) < 0) {
        return -1;
    }
    PyObject **field = (PyObject **)(self + (uintptr_t)offset);
    GB_OWNED PyObject *previous = *field;
    *field = Py_NewRef(buffer);
    return 0;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *) {
    PyObject *buffer = nullptr;
    storage *self = PyArg_ParseTuple(args, "O!:VectorStorage", gb_buffer_type, &buffer)
                        ? (storage *)PyType_GenericAlloc(type, 0)
                        : nullptr;
    if (self) {
        self->buffer = (gb_buffer *)Py_NewRef(buffer);
        gb_py_lock_start(&self->lock, "Vector");
    }
    return (PyObject *)self;
}

static void destroy(storage *self) {
    Py_DECREF(self->buffer);
    Py_XDECREF((PyObject *)self->counter);
    PyObject_Free(self);
    Py_DECREF(storage_type);
}

int gb_py_add_vector_storage_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"append", GB_METHOD(append), GB_KEYWORDS,
         "append($self, /, array, grow)\n--\n\nSee Vector.extend. `grow(count)` gives a copy of "
         "`buffer` with room for that many items."},
        {"clear", GB_METHOD(clear), METH_NOARGS, "clear($self, /)\n--\n\nSee Vector.clear."},
        {"guard", GB_METHOD(guard), METH_O,
         "guard($self, to_change, /)\n--\n\nThe lock, as a context manager. The other methods take "
         "it themselves, and the attributes do not."},
        {},
    };
    static PyGetSetDef attributes[] = {
        {"buffer", (getter)get_buffer, (setter)set_buffer, nullptr,
         (void *)offsetof(storage, buffer)},
        {"counter", (getter)get_buffer, (setter)set_buffer, nullptr,
         (void *)offsetof(storage, counter)},
        {"count", (getter)get_count, (setter)set_count, nullptr, nullptr},
        {},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, "VectorStorage(buffer, /)\n--\n\nRoom along a Buffer's first axis."},
        {Py_tp_new, create},
        {Py_tp_dealloc, destroy},
        {Py_tp_methods, methods},
        {Py_tp_getset, attributes},
        {},
    };
    storage_type = gb_py_create_type(
        module, (PyType_Spec){"gpubuf._core.VectorStorage", sizeof(storage), 0, 0, slots});
    return storage_type ? 0 : -1;
}
