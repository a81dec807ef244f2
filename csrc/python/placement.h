// The keywords that say where and how a new Buffer is laid out.
#pragma once

#include "python/arguments.h"
#include "python/buffer.h"

extern const char *const gb_placement_keywords[GB_PLACEMENT_KEYWORDS];

// Where a Buffer is, or goes unless the keywords say otherwise.
typedef struct {
    gb_kind kind;
    const gb_device *device; // nullptr for the default device
} gb_location;

constexpr gb_location GB_DEFAULT_LOCATION = {GB_DEVICE, nullptr};

GB_INLINE gb_location gb_location_of(const gb_buffer *buffer) {
    return (gb_location){buffer->kind, buffer->allocation->device};
}

// Changes a location as those two keywords ask, and chooses a device if it has none.
int gb_parse_location(PyObject *kind, PyObject *device, gb_location *);

// A call that takes the placement keywords, with the order that its `stream` asks for.
typedef struct {
    gb_arguments given;
    gb_order order;
} gb_placed_call;

int gb_parse_placed_call(const gb_signature *, GB_CALL_PARAMETERS, gb_placed_call *out);

// Between a str and the core's form of it. nullptr becomes None.
gb_label *gb_label_of(PyObject *text);
PyObject *gb_label_to_python(const gb_label *);

// A new Buffer with undefined contents.
gb_buffer *gb_buffer_allocate(int ndim, const int64_t *shape, PyArray_Descr *, const gb_arguments *,
                              gb_location);
