// The two sides of a Mirror, which of them is stale, and the `with` blocks that lend them.
#include "python/module.h"

#include "python/buffer_methods.h"
#include "python/lock.h"
#include "python/transfer.h"

enum { HOST, DEVICE };

typedef struct {
    gb_buffer *buffer;
    bool stale;
    int64_t open_blocks[2]; // by whether they write
} side;

// Only opening takes the lock, so that closing never waits behind another thread's copy.
typedef struct {
    PyObject_HEAD
    side sides[2];
    gb_py_lock lock;
} pair;

typedef struct {
    PyObject_HEAD
    pair *mirror;
    int side;
    bool writes;
    enum { CLOSED, OPENING, OPEN } state;
    gb_buffer *lent; // nullptr unless its side counts it
    PyObject *array; // the host's view of that
} block;

static PyTypeObject *pair_type, *block_type;

static side *side_of(const block *self) {
    return &self->mirror->sides[self->side];
}

// Returns whether it had to copy. The lock is held.
static int open_side(const block *self) {
    static const char *const names[] = {[HOST] = "host", [DEVICE] = "device"};
    side *own = side_of(self);
    side *other = &self->mirror->sides[!self->side];
    if (other->open_blocks[true] > 0 || (self->writes && other->open_blocks[false] > 0)) {
        PyErr_Format(PyExc_BufferError,
                     "cannot open the %s side '%s' while the %s side is open: they can be open "
                     "together only if both are 'r'",
                     names[self->side], self->writes ? "rw" : "r", names[!self->side]);
        return -1;
    }
    const bool copies = own->stale;
    // With no stream, this waits for the kernels that earlier blocks left running.
    if (copies && gb_transfer((PyObject *)own->buffer, (PyObject *)other->buffer, NPY_NO_CASTING,
                              GB_EXISTING_DST, &gb_default_order) < 0) {
        return -1;
    }
    own->stale = false;
    other->stale |= self->writes; // now, since a block that raises may have written too
    own->open_blocks[self->writes]++;
    return copies;
}

// A later write would never reach the other side.
static void close_block(block *self) {
    self->state = CLOSED;
    if (self->array) {
        PyArray_CLEARFLAGS((PyArrayObject *)self->array, NPY_ARRAY_WRITEABLE);
    }
    if (self->lent) {
        self->lent->readonly = true;
        side_of(self)->open_blocks[self->writes]--;
    }
    GB_OWNED PyObject *array = self->array;
    self->array = nullptr;
    Py_CLEAR(self->lent);
}

static PyObject *lend(block *self) {
    GB_OWNED gb_buffer *view = (gb_buffer *)gb_buffer_subscript(side_of(self)->buffer, Py_Ellipsis);
    if (!view || gb_py_lock_take(&self->mirror->lock, true) < 0) {
        return nullptr;
    }
    const int copied = open_side(self);
    gb_py_lock_give_back(&self->mirror->lock, true);
    if (copied < 0) {
        return nullptr;
    }
    view->readonly = !self->writes;
    self->lent = (gb_buffer *)Py_NewRef((PyObject *)view);
    if (self->side == DEVICE) {
        return Py_NewRef((PyObject *)view);
    }
    // A copy has just waited for all that a host view would.
    if (copied) {
        gb_expose(view->allocation);
    }
    self->array = (copied ? gb_buffer_as_array : gb_buffer_host_view)(view, self->writes);
    return Py_XNewRef(self->array);
}

static PyObject *enter(block *self, PyObject *) {
    if (self->state != CLOSED) {
        return PyErr_Format(PyExc_BufferError, "this block is already open");
    }
    self->state = OPENING;
    PyObject *lent = lend(self);
    self->state = OPEN;
    if (!lent) {
        close_block(self);
    }
    return lent;
}

static PyObject *leave(block *self, PyObject *const *, Py_ssize_t) {
    if (self->state == OPEN) {
        close_block(self);
    }
    return Py_NewRef(Py_None);
}

static void destroy_block(block *self) {
    close_block(self);
    Py_DECREF(self->mirror);
    PyObject_Free(self);
    Py_DECREF(block_type);
}

static PyObject *new_block(pair *mirror, int which, PyObject *mode) {
    const int writes = gb_parse_mode(mode);
    block *self = writes < 0 ? nullptr : (block *)PyType_GenericAlloc(block_type, 0);
    if (self) {
        self->mirror = (pair *)Py_NewRef((PyObject *)mirror);
        self->side = which;
        self->writes = writes;
    }
    return (PyObject *)self;
}

static PyObject *host_block(pair *self, PyObject *mode) {
    return new_block(self, HOST, mode);
}

static PyObject *device_block(pair *self, PyObject *mode) {
    return new_block(self, DEVICE, mode);
}

static PyObject *latest(pair *self, PyObject *) {
    return Py_NewRef((PyObject *)self->sides[self->sides[HOST].stale ? DEVICE : HOST].buffer);
}

static PyObject *mark_latest(pair *self, PyObject *buffer) {
    self->sides[DEVICE].stale = buffer != (PyObject *)self->sides[DEVICE].buffer;
    self->sides[HOST].stale = !self->sides[DEVICE].stale;
    return Py_NewRef(Py_None);
}

static PyObject *create_pair(PyTypeObject *type, PyObject *args, PyObject *) {
    PyObject *buffers[2];
    pair *self = PyArg_ParseTuple(args, "O!O!:MirrorSides", gb_buffer_type, &buffers[HOST],
                                  gb_buffer_type, &buffers[DEVICE])
                     ? (pair *)PyType_GenericAlloc(type, 0)
                     : nullptr;
    if (self) {
        self->sides[HOST].buffer = (gb_buffer *)Py_NewRef(buffers[HOST]);
        self->sides[DEVICE].buffer = (gb_buffer *)Py_NewRef(buffers[DEVICE]);
        gb_py_lock_start(&self->lock, "Mirror");
    }
    return (PyObject *)self;
}

static void destroy_pair(pair *self) {
    Py_DECREF(self->sides[HOST].buffer);
    Py_DECREF(self->sides[DEVICE].buffer);
    PyObject_Free(self);
    Py_DECREF(pair_type);
}

int gb_py_add_mirror_types(PyObject *module) {
    static PyMethodDef block_methods[] = {
        {"__enter__", GB_METHOD(enter), METH_NOARGS, nullptr},
        {"__exit__", GB_METHOD(leave), METH_FASTCALL, nullptr},
        {},
    };
    static PyMethodDef pair_methods[] = {
        {"host", GB_METHOD(host_block), METH_O, "host($self, mode, /)\n--\n\nSee Mirror.host."},
        {"device", GB_METHOD(device_block), METH_O,
         "device($self, mode, /)\n--\n\nSee Mirror.device."},
        {"latest", GB_METHOD(latest), METH_NOARGS,
         "latest($self, /)\n--\n\nThe Buffer of a side that is not stale."},
        {"mark_latest", GB_METHOD(mark_latest), METH_O,
         "mark_latest($self, buffer, /)\n--\n\nSay that a side's Buffer was written in no block."},
        {},
    };
    static PyType_Slot block_slots[] = {
        {Py_tp_dealloc, destroy_block}, {Py_tp_methods, block_methods}, {}};
    static PyType_Slot pair_slots[] = {
        {Py_tp_doc,
         "MirrorSides(host, device, /)\n--\n\nTwo Buffers that start with equal values."},
        {Py_tp_new, create_pair},
        {Py_tp_dealloc, destroy_pair},
        {Py_tp_methods, pair_methods},
        {},
    };
    block_type =
        gb_py_create_type(nullptr, (PyType_Spec){"gpubuf._core.MirrorBlock", sizeof(block), 0,
                                                 Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots});
    pair_type = block_type
                    ? gb_py_create_type(module, (PyType_Spec){"gpubuf._core.MirrorSides",
                                                              sizeof(pair), 0, 0, pair_slots})
                    : nullptr;
    return pair_type ? 0 : -1;
}
