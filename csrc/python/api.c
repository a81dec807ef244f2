#include "python/api.h"

PyObject *gb_device_error, *gb_out_of_memory_error;

int gb_py_add_errors(PyObject *module) {
    gb_device_error = PyErr_NewExceptionWithDoc("gpubuf.DeviceError",
                                                "A GPU is missing, or a call to its driver failed.",
                                                PyExc_RuntimeError, NULL);
    if (PyModule_AddObjectRef(module, "DeviceError", gb_device_error) < 0) {
        return -1;
    }
    gb_out_of_memory_error = PyErr_NewExceptionWithDoc(
        "gpubuf.OutOfMemoryError", "A request does not fit, even with gpubuf's caches given up.",
        PyExc_MemoryError, NULL);
    return PyModule_AddObjectRef(module, "OutOfMemoryError", gb_out_of_memory_error);
}

int gb_py_check(gb_status status) {
    PyObject *type = gb_device_error;
    switch (status) {
    case GB_OK: return 0;
    case GB_BAD_VALUE: type = PyExc_ValueError; break;
    case GB_OUT_OF_MEMORY: type = gb_out_of_memory_error; break;
    case GB_DEVICE_FAILED: break;
    }
    // "%s" replaces what is not UTF-8, such as a name that was cut short.
    PyErr_Format(type, "%s", gb_message());
    return -1;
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
    return imported ? PyObject_GetAttrString(imported, name) : NULL;
}
