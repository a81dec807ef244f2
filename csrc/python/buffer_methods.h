// The parts of the Buffer type, which buffer.c assembles.
#pragma once

#include "python/placement.h"

// attributes.c
extern PyGetSetDef gb_buffer_attributes[];
int gb_py_add_pitched_ptr_type(PyObject *module);
PyObject *gb_buffer_repr(gb_buffer *);
PyObject *gb_buffer_ptr_for(gb_buffer *, GB_CALL_PARAMETERS);

// views.c
PyObject *gb_buffer_subscript(gb_buffer *, PyObject *index);
PyObject *gb_buffer_row(gb_buffer *, Py_ssize_t index);
PyObject *gb_buffer_transpose(gb_buffer *, PyObject *axes); // a tuple, or nullptr
PyObject *gb_buffer_reshape(gb_buffer *, PyObject *shape);
PyObject *gb_buffer_view(gb_buffer *, GB_CALL_PARAMETERS);
PyObject *gb_buffer_device_view(gb_buffer *, PyObject *unused);

// buffer_protocol.c
int gb_buffer_export(gb_buffer *, Py_buffer *view, int flags);
void gb_buffer_end_export(gb_buffer *, Py_buffer *view);

// host_access.c
void gb_refuse_host_view(PyObject *exception_type);        // of device memory
PyObject *gb_buffer_as_array(gb_buffer *, bool writable);  // with no wait
PyObject *gb_buffer_host_view(gb_buffer *, bool writable); // of any kind but "device"
PyObject *gb_buffer_download(gb_buffer *, PyArray_Descr *dtype, const gb_order *);
PyObject *gb_buffer_array(gb_buffer *, GB_CALL_PARAMETERS);
PyObject *gb_buffer_to_numpy(gb_buffer *, GB_CALL_PARAMETERS);
PyObject *gb_buffer_item(gb_buffer *, PyObject *unused);
int gb_buffer_truth(gb_buffer *);
PyObject *gb_buffer_int(gb_buffer *);
PyObject *gb_buffer_float(gb_buffer *);
PyObject *gb_buffer_complex(gb_buffer *, PyObject *unused);

// dlpack_export.c
PyObject *gb_buffer_dlpack(gb_buffer *, GB_CALL_PARAMETERS);
PyObject *gb_buffer_dlpack_device(gb_buffer *, PyObject *unused);

// box.c
PyObject *gb_buffer_box(gb_buffer *);

// texture.c
int gb_py_add_texture_type(PyObject *module);
PyObject *gb_buffer_texture(gb_buffer *, PyObject *unused);

// array_interface.c
PyObject *gb_buffer_array_interface(gb_buffer *);

// mapping.c
int gb_py_create_mapping_type(void);
PyObject *gb_buffer_map(gb_buffer *, GB_CALL_PARAMETERS);

// managed.c
PyObject *gb_buffer_prefetch(gb_buffer *, GB_CALL_PARAMETERS);
PyObject *gb_buffer_advise(gb_buffer *, GB_CALL_PARAMETERS);

// copies.c
int gb_buffer_assign(gb_buffer *, PyObject *index, PyObject *value);
PyObject *gb_buffer_fill(gb_buffer *, GB_CALL_PARAMETERS);

// factories.c
gb_buffer *gb_buffer_duplicate(gb_buffer *, const gb_arguments *, gb_location, const gb_order *);
PyObject *gb_buffer_copy(gb_buffer *, GB_CALL_PARAMETERS);
