// What gpubuf._sharing needs of the core. A region's name travels as bytes.
#include "python/module.h"

#include "core/exports.h"
#include "core/imports.h"
#include "python/dtypes.h"
#include "python/importing.h"

#define HOLD_CAPSULE "gpubuf._core.hold"

static int refuse_handle(const char *reason) {
    PyErr_Format(PyExc_ValueError, "the handle is damaged: %s", reason);
    return -1;
}

static int parse_name(PyObject *bytes, gb_region_name *out) {
    if (!PyBytes_Check(bytes) || PyBytes_Size(bytes) != sizeof *out) {
        return refuse_handle("it names no memory");
    }
    memcpy(out, PyBytes_AsString(bytes), sizeof *out);
    return 0;
}

static int require_shareable(const gb_buffer *buffer) {
    const gb_allocation *allocation = buffer->allocation;
    if (gb_is_shareable(allocation)) {
        return 0;
    }
    // A device_view is of kind "device", but its memory is not.
    const gb_kind kind = allocation->origin == GB_OWN ? allocation->account.kind : buffer->kind;
    if (kind == GB_DEVICE) {
        PyErr_SetString(PyExc_ValueError, "share needs a Buffer that was allocated with "
                                          "shareable=True; copy(shareable=True) makes one");
    } else {
        PyErr_Format(PyExc_ValueError,
                     "share needs device memory, and shareable=True has no effect on %s memory; "
                     "copy(kind='device', shareable=True) makes a Buffer that can be shared",
                     gb_kind_names[kind]);
    }
    return -1;
}

static PyObject *export_buffer(PyObject *, PyObject *object) {
    const gb_buffer *buffer = (gb_buffer *)object;
    gb_region_name name;
    uintptr_t start = 0;
    if (gb_require_buffer(object) < 0 || require_shareable(buffer) < 0 ||
        GB_WITHOUT_GIL(gb_export(gb_buffer_access(buffer, !buffer->readonly), &name, &start)) < 0) {
        return nullptr;
    }
    const gb_layout layout = gb_buffer_layout(buffer);
    return Py_BuildValue("y#(nNNONO(inn))", &name, (Py_ssize_t)sizeof name,
                         (Py_ssize_t)(buffer->address - start),
                         PyArray_IntTupleFromIntp(layout.ndim, layout.shape),
                         PyArray_IntTupleFromIntp(layout.ndim, layout.strides), buffer->dtype,
                         PyBool_FromLong(buffer->readonly), buffer->label ? buffer->label : Py_None,
                         buffer->pitch_axis, buffer->allocated_pitch, buffer->allocated_rows);
}

// A Buffer with no memory yet, whose address is an offset.
static gb_buffer *parse_view(PyObject *view) {
    Py_ssize_t offset = 0;
    PyObject *shape = nullptr;
    PyObject *strides = nullptr;
    PyObject *item_type = nullptr;
    int readonly = 0;
    PyObject *label = nullptr;
    int pitch_axis = 0;
    Py_ssize_t pitch = 0;
    Py_ssize_t rows = 0;
    gb_extents extents = {};
    gb_description axes = {};
    if (!PyArg_ParseTuple(view, "nOO!OpO(inn)", &offset, &shape, &PyTuple_Type, &strides,
                          &item_type, &readonly, &label, &pitch_axis, &pitch, &rows) ||
        gb_parse_extents(shape, strides, &extents, &axes) < 0) {
        return nullptr;
    }
    if (pitch_axis < GB_NO_AXIS || pitch_axis >= axes.ndim ||
        (label != Py_None && !PyUnicode_CheckExact(label))) {
        refuse_handle("its pitch axis or its label is not one");
        return nullptr;
    }
    GB_OWNED PyArray_Descr *dtype = gb_parse_item_dtype(item_type);
    gb_buffer *buffer =
        dtype ? gb_buffer_create(axes.ndim, extents.shape, extents.strides, dtype) : nullptr;
    if (buffer) {
        buffer->address = (uintptr_t)offset;
        buffer->kind = GB_DEVICE;
        buffer->readonly = readonly;
        buffer->label = label == Py_None ? nullptr : Py_NewRef(label);
        buffer->pitch_axis = pitch_axis;
        buffer->allocated_pitch = pitch;
        buffer->allocated_rows = rows;
    }
    return buffer;
}

static int check_bounds(const gb_buffer *buffer) {
    const gb_layout layout = gb_buffer_layout(buffer);
    if (gb_py_check(gb_layout_check(&layout)) < 0) {
        return -1;
    }
    const gb_range memory = buffer->allocation->block;
    const gb_range span = gb_buffer_access(buffer, false).range;
    // Unsigned, so that a start before the memory is as far out as can be.
    const bool inside = span.size <= memory.size &&
                        span.start - memory.start <= (uintptr_t)(memory.size - span.size);
    return inside || span.size == 0 ? 0 : refuse_handle("its view is out of bounds");
}

static PyObject *import_buffer(PyObject *, PyObject *args) {
    PyObject *bytes = nullptr;
    PyObject *view = nullptr;
    gb_region_name name;
    if (!PyArg_ParseTuple(args, "OO!", &bytes, &PyTuple_Type, &view) ||
        parse_name(bytes, &name) < 0) {
        return nullptr;
    }
    GB_OWNED gb_buffer *buffer = parse_view(view);
    if (!buffer || GB_WITHOUT_GIL(gb_import_region(&name, &buffer->allocation)) < 0) {
        return nullptr;
    }
    buffer->address += buffer->allocation->block.start;
    return check_bounds(buffer) < 0 ? nullptr : Py_NewRef((PyObject *)buffer);
}

static int hold(PyObject *bytes, gb_region **out) {
    gb_region_name name;
    return parse_name(bytes, &name) < 0 ? -1 : GB_WITHOUT_GIL(gb_region_hold(&name, out));
}

static PyObject *send_name(PyObject *, PyObject *bytes) {
    GB_SCOPED(gb_region_let_go) gb_region *region = nullptr;
    if (hold(bytes, &region) < 0) {
        return nullptr;
    }
    gb_region_send(region);
    return Py_NewRef(Py_None);
}

static void end_hold(PyObject *capsule) {
    gb_export_let_go(&(gb_region *){PyCapsule_GetPointer(capsule, HOLD_CAPSULE)});
}

static PyObject *hold_name(PyObject *, PyObject *bytes) {
    GB_SCOPED(gb_region_let_go) gb_region *region = nullptr;
    PyObject *capsule =
        hold(bytes, &region) < 0 ? nullptr : PyCapsule_New(region, HOLD_CAPSULE, end_hold);
    if (capsule) {
        region = nullptr;
    }
    return capsule;
}

static PyObject *receive_name(PyObject *module, PyObject *bytes) {
    PyObject *capsule = hold_name(module, bytes);
    if (capsule) {
        gb_region_receive(PyCapsule_GetPointer(capsule, HOLD_CAPSULE));
    }
    return capsule;
}

PyMethodDef gb_sharing_functions[] = {
    {"export_buffer", export_buffer, METH_O,
     "export_buffer(buffer, /)\n--\n\nThe name of a shareable Buffer's memory, and its view of "
     "that."},
    {"import_buffer", import_buffer, METH_VARARGS,
     "import_buffer(name, view, /)\n--\n\nThe Buffer that export_buffer described."},
    {"hold_name", hold_name, METH_O, "hold_name(name, /)\n--\n\nAn object that keeps the memory."},
    {"send_name", send_name, METH_O,
     "send_name(name, /)\n--\n\nKeep the memory until some process calls receive_name."},
    {"receive_name", receive_name, METH_O,
     "receive_name(name, /)\n--\n\nAn object that keeps the memory, in place of one send_name."},
    {},
};
