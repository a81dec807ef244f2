// The keywords that say where and how a new Buffer is laid out.
#pragma once

#include "python/arguments.h"
#include "python/buffer.h"

extern const char *const gb_placement_keywords[GB_PLACEMENT_KEYWORDS];

// A new Buffer with undefined contents. Its kind and device default to those of `like`, if not
// NULL.
gb_buffer *gb_buffer_allocate(int ndim, const int64_t *shape, PyArray_Descr *, const gb_arguments *,
                              const gb_buffer *like);
