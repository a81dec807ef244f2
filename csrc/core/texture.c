#include "core/texture.h"

#include "common/unraisable.h"
#include "core/aside.h"
#include "core/order.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_CHANNELS = 4, MAX_ELEMENT_BYTES = 16 };

#define REQUIRE(condition, ...) \
    GB_TRY((condition) ? GB_OK : GB_FAIL(GB_BAD_VALUE, "cannot make a texture: " __VA_ARGS__))

// What the hardware cannot read as numbers, it reads as unsigned words.
static gb_number channel_number(const gb_array *array) {
    const gb_number number = array->type.number;
    const int64_t itemsize = array->layout.itemsize;
    if (number == GB_COMPLEX64) {
        return GB_FLOAT32;
    }
    if (gb_number_size(number) == itemsize && itemsize <= 4 && number != GB_BOOL &&
        number != GB_BFLOAT16) {
        return number;
    }
    if (itemsize >= 4) {
        return GB_UINT32;
    }
    return itemsize == 2 ? GB_UINT16 : GB_UINT8;
}

static gb_status describe(const gb_array *array, gb_texture_shape *out) {
    const gb_layout *layout = &array->layout;
    REQUIRE(layout->ndim >= 1 && layout->ndim <= 3,
            "it takes 1 or 2 axes, or 3 with channels last, not %d", layout->ndim);
    REQUIRE(gb_layout_size(layout) > 0, "the Buffer is empty");
    REQUIRE(!array->type.swapped, "its dtype has a foreign byte order");
    const bool has_rows = layout->ndim > 1;
    const gb_layout row = {layout->ndim - has_rows, layout->itemsize, layout->shape + has_rows,
                           layout->strides + has_rows};
    REQUIRE(gb_layout_is_contiguous(&row, false), "%s dense, with strides %s",
            has_rows ? "its rows are not" : "it is not",
            gb_shape_to_text(layout->ndim, layout->strides).text);

    const int64_t items = layout->ndim == 3 ? layout->shape[2] : 1;
    REQUIRE(items <= MAX_CHANNELS && items != 3, "an element has 1, 2 or 4 channels, not %" PRId64,
            items);
    const int64_t element_bytes = items * layout->itemsize;
    REQUIRE(gb_alignment_of(element_bytes, MAX_ELEMENT_BYTES) == element_bytes,
            "an element's size is 1, 2, 4, 8 or 16 bytes, not %" PRId64, element_bytes);
    const gb_number number = channel_number(array);
    *out = (gb_texture_shape){
        .address = array->address,
        .number = number,
        .channels = (int)element_bytes / gb_number_size(number),
        .width = row.shape[0],
        .height = has_rows ? layout->shape[0] : 0,
        .pitch = layout->strides[0],
    };
    return GB_OK;
}

static gb_status fit_to_device(const gb_device *device, gb_texture_shape *shape) {
    gb_texture_limits limits;
    GB_TRY(gb_gpu_texture_limits(device, shape, &limits));
    REQUIRE(shape->width <= limits.width, "its width is %" PRId64 ", but %s allows %" PRId64,
            shape->width, device->id, limits.width);
    REQUIRE(shape->address % limits.alignment == 0,
            "its address lacks the alignment of %" PRId64
            " bytes that %s needs; allocate with that `align`, and start a view at such an address",
            limits.alignment, device->id);
    if (shape->height == 0) {
        return GB_OK;
    }
    const int64_t row_bytes = shape->width * shape->channels * gb_number_size(shape->number);
    // The stride of a single row is never used.
    shape->pitch =
        shape->height > 1 ? shape->pitch : gb_round_up(row_bytes, limits.pitch_alignment);
    REQUIRE(shape->height <= limits.height, "its height is %" PRId64 ", but %s allows %" PRId64,
            shape->height, device->id, limits.height);
    REQUIRE(shape->pitch >= row_bytes && shape->pitch <= limits.pitch,
            "its pitch is %" PRId64 ", but %s needs one from %" PRId64 " to %" PRId64, shape->pitch,
            device->id, row_bytes, limits.pitch);
    REQUIRE(shape->pitch % limits.pitch_alignment == 0,
            "its pitch of %" PRId64 " lacks the alignment of %" PRId64
            " bytes that %s needs; allocate with pitched=True",
            shape->pitch, limits.pitch_alignment, device->id);
    return GB_OK;
}

static void destroy(gb_foreign *foreign) {
    gb_texture *self = (gb_texture *)foreign;
    GB_DO_OR_REPORT(gb_gpu_texture_destroy(self->memory->device, self->handle));
    gb_allocation_drop(&self->memory);
    free(self);
}

gb_status gb_texture_create(gb_allocation *memory, const gb_array *array, gb_texture **out) {
    if (!gb_is_gpu(memory->device)) {
        return GB_FAIL(GB_DEVICE_FAILED,
                       "cannot make a texture: the Buffer is on the cpu, and textures need a GPU");
    }
    gb_texture_shape shape;
    GB_TRY(describe(array, &shape));
    GB_TRY(fit_to_device(memory->device, &shape));
    GB_TRY(gb_aside_keep_up());
    gb_texture *self = malloc(sizeof *self);
    const gb_status status = self ? gb_gpu_texture_create(memory->device, &shape, &self->handle)
                                  : GB_FAIL_NO_HOST_MEMORY();
    if (status != GB_OK) {
        free(self);
        return status;
    }
    self->memory = gb_allocation_retain(memory);
    gb_allocation *allocation = gb_foreign_start(&self->foreign, destroy);
    allocation->device = memory->device;
    allocation->heap = GB_HEAP_DEVICE; // only that GPU can use the handle
    allocation->block = memory->block;
    gb_expose(allocation);
    *out = self;
    return GB_OK;
}
