// The module's functions, by the file that defines them.
#pragma once

#include "python/api.h"

extern PyMethodDef gb_factory_functions[];
extern PyMethodDef gb_placement_functions[];
extern PyMethodDef gb_host_access_functions[];
extern PyMethodDef gb_stack_functions[];
extern PyMethodDef gb_copy_functions[];
extern PyMethodDef gb_device_functions[];
extern PyMethodDef gb_wrapping_functions[];
extern PyMethodDef gb_accounting_functions[];
extern PyMethodDef gb_sharing_functions[];
extern PyMethodDef gb_file_functions[];
extern PyMethodDef gb_settings_functions[];

int gb_py_add_device_info_type(PyObject *module);
int gb_py_add_accounting_types(PyObject *module);
int gb_py_create_guard_type(PyObject *module);
int gb_py_add_vector_storage_type(PyObject *module);
int gb_py_add_mirror_types(PyObject *module);
int gb_py_add_c_api(PyObject *module);
int gb_py_report_unraisable_failures(PyObject *module);
