// Texture objects. Each is an exposed allocation that holds its memory, so a released one is set
// aside until no kernel can be using it.
#pragma once

#include "core/foreign.h"

typedef struct {
    gb_foreign foreign;
    gb_allocation *memory;
    uint64_t handle;
} gb_texture;

// `array` is in `memory`, at the address that kernels use; items that are no number have the type
// GB_BYTES. The result has one reference.
gb_status gb_texture_create(gb_allocation *memory, const gb_array *array, gb_texture **out);
