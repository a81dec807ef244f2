// Streams, events and futures: their types, and the `stream` and `after` arguments that take them.
#pragma once

#include "python/api.h"

#include "core/order.h"

// The head of an Event and of a Future.
typedef struct {
    PyObject_HEAD
    gb_work *work;
} gb_work_object;

typedef struct {
    PyObject_HEAD
    gb_queue queue;
} gb_stream_object;

extern PyTypeObject *gb_stream_type, *gb_event_type, *gb_future_type;

// ordering.c

// The argument may be None, or left out.
int gb_parse_stream(PyObject *, gb_order *out);
// Afterwards the order needs gb_order_clear, even if this fails.
int gb_parse_after(PyObject *, gb_order *out);

// A stream as DLPack and the array interface number them, where 0 is not allowed. `assumed` is as
// in gb_queue_find.
int gb_find_numbered_stream(int64_t number, const gb_device *assumed, gb_queue *out);

// The done() method.
PyObject *gb_work_object_done(PyObject *, PyObject *unused);

// stream.c
int gb_py_add_stream_types(PyObject *module);

// future.c
int gb_py_add_future_type(PyObject *module);
// `errors` is nullptr, or a list to which the work adds the exception that made it fail.
PyObject *gb_future_create(gb_work *, PyObject *value, PyObject *errors);
