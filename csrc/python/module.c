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
        return nullptr;
    }
    static int (*const parts[])(PyObject *) = {
        gb_py_add_errors,
        gb_py_add_buffer_type,
        gb_py_add_device_info_type,
        gb_py_add_accounting_types,
        gb_py_add_stream_types,
        gb_py_add_future_type,
        gb_py_create_guard_type,
        gb_py_add_vector_storage_type,
        gb_py_add_mirror_types,
        gb_py_add_c_api,
        gb_py_report_unraisable_failures,
    };
    static PyMethodDef *const functions[] = {
        gb_factory_functions,  gb_stack_functions,     gb_wrapping_functions,
        gb_copy_functions,     gb_device_functions,    gb_accounting_functions,
        gb_settings_functions, gb_placement_functions, gb_host_access_functions,
        gb_sharing_functions,  gb_file_functions,
    };
    GB_OWNED PyObject *module = PyModule_Create(&definition);
    bool made = module != nullptr;
    for (int i = 0; made && i < GB_COUNT_OF(parts); i++) {
        made = parts[i](module) == 0;
    }
    for (int i = 0; made && i < GB_COUNT_OF(functions); i++) {
        made = PyModule_AddFunctions(module, functions[i]) == 0;
    }
    return made && gb_py_register_handlers() == 0 ? Py_NewRef(module) : nullptr;
}
