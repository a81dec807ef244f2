#define GB_IMPORTS_NUMPY
#include "python/module.h"

#include "python/buffer.h"
#include "python/courier.h"
#include "python/ordering.h"

// The core's state belongs to the process, so the module's does too: it has one instance.
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "gpubuf._core",
    .m_doc = "The compiled part of gpubuf. Import its names from the package.",
    .m_size = -1,
};

// NOLINTNEXTLINE(bugprone-reserved-identifier,misc-use-internal-linkage): Python finds it by name
PyMODINIT_FUNC PyInit__core(void) {
    if (PyArray_ImportNumPyAPI() < 0) {
        return NULL;
    }
    GB_OWNED PyObject *module = PyModule_Create(&definition);
    if (!module || gb_py_add_errors(module) < 0 || gb_py_add_buffer_type(module) < 0 ||
        gb_py_add_device_info_type(module) < 0 || gb_py_add_stream_types(module) < 0 ||
        gb_py_add_future_type(module) < 0 || gb_py_register_exit() < 0 ||
        PyModule_AddFunctions(module, gb_wrapping_functions) < 0 ||
        PyModule_AddFunctions(module, gb_factory_functions) < 0 ||
        PyModule_AddFunctions(module, gb_stack_functions) < 0 ||
        PyModule_AddFunctions(module, gb_copy_functions) < 0 ||
        PyModule_AddFunctions(module, gb_device_functions) < 0) {
        return NULL;
    }
    return Py_NewRef(module);
}
