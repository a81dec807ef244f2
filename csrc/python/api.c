#include "python/api.h"

PyObject *gb_device_error, *gb_out_of_memory_error;

int gb_py_add_errors(PyObject *module) {
    gb_device_error = PyErr_NewExceptionWithDoc("gpubuf.DeviceError",
                                                "A GPU is missing, or a call to its driver failed.",
                                                PyExc_RuntimeError, nullptr);
    if (PyModule_AddObjectRef(module, "DeviceError", gb_device_error) < 0) {
        return -1;
    }
    gb_out_of_memory_error = PyErr_NewExceptionWithDoc(
        "gpubuf.OutOfMemoryError", "A request does not fit, even with gpubuf's caches given up.",
        PyExc_MemoryError, nullptr);
    return PyModule_AddObjectRef(module, "OutOfMemoryError", gb_out_of_memory_error);
}

int gb_py_raise(gb_status status, const char *message) {
    PyObject *type = gb_device_error;
    switch (status) {
    case GB_OK: return 0;
    case GB_INTERRUPTED: return -1;
    case GB_BAD_VALUE: type = PyExc_ValueError; break;
    case GB_OUT_OF_MEMORY: type = gb_out_of_memory_error; break;
    case GB_DEVICE_FAILED: break;
    }
    // "%s" replaces what is not UTF-8, such as a name that was cut short.
    PyErr_Format(type, "%s", message);
    return -1;
}

int gb_py_check(gb_status status) {
    return status == GB_OK ? 0 : gb_py_raise(status, gb_message());
}

int gb_py_wrong_type(PyObject *type, const char *expected, PyObject *object) {
    GB_OWNED PyObject *name = PyType_GetName(Py_TYPE(object));
    if (name) {
        PyErr_Format(type, "%s, not %U", expected, name);
    }
    return -1;
}

PyObject *gb_py_import(const char *module, const char *name) {
    GB_OWNED PyObject *imported = PyImport_ImportModule(module);
    return imported ? PyObject_GetAttrString(imported, name) : nullptr;
}

PyTypeObject *gb_py_create_type(PyObject *module, PyType_Spec spec) {
    spec.flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE;
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&spec);
    return type && module && PyModule_AddType(module, type) < 0 ? nullptr : type;
}

PyTypeObject *gb_py_add_tuple_type(PyObject *module, const char *name, const char *doc,
                                   PyStructSequence_Field *fields) {
    PyStructSequence_Desc description = {name, doc, fields, 0};
    while (fields[description.n_in_sequence].name) {
        description.n_in_sequence++;
    }
    PyTypeObject *type = PyStructSequence_NewType(&description);
    return type && PyModule_AddType(module, type) == 0 ? type : nullptr;
}

PyObject *gb_py_named_tuple(PyTypeObject *type, int count, PyObject *const *values) {
    PyObject *tuple = PyErr_Occurred() ? nullptr : PyStructSequence_New(type);
    for (int i = 0; i < count; i++) {
        if (tuple) {
            PyStructSequence_SetItem(tuple, i, values[i]);
        } else {
            Py_XDECREF(values[i]);
        }
    }
    return tuple;
}

// Given a default, getattr spares itself the exception, which costs more than a small import.
int gb_py_find_attribute(PyObject *object, PyObject *name, PyObject **out) {
    static PyObject *getattr;
    *out = nullptr;
    if (!name || (!getattr && !(getattr = gb_py_import("builtins", "getattr")))) {
        return -1;
    }
    PyObject *missing = getattr; // no protocol's attribute is that
    *out = PyObject_CallFunctionObjArgs(getattr, object, name, missing, nullptr);
    if (*out == missing) {
        Py_CLEAR(*out);
        return 0;
    }
    return *out ? 1 : -1;
}

gb_py_exception gb_py_take_exception(void) {
    gb_py_exception taken;
    PyErr_Fetch(&taken.type, &taken.value, &taken.traceback);
    if (taken.type) {
        PyErr_NormalizeException(&taken.type, &taken.value, &taken.traceback);
    }
    return taken;
}

void gb_py_restore_exception(gb_py_exception *exception) {
    PyErr_Restore(exception->type, exception->value, exception->traceback);
}

PyObject *gb_py_take_error(void) {
    const gb_py_exception taken = gb_py_take_exception();
    if (taken.traceback) {
        PyException_SetTraceback(taken.value, taken.traceback);
    }
    Py_XDECREF(taken.type);
    Py_XDECREF(taken.traceback);
    return taken.value;
}
