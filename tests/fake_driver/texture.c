// Texture objects. Nothing reads them, but they are held to the conditions of their creation.
#include <stdlib.h>

#include "memory.h"

typedef struct {
    CUcontext context;
    CUdeviceptr address;
    size_t size;
} texture;

// 0 for what the hardware has no format for.
static size_t element_bytes(CUarray_format format, unsigned channels) {
    const size_t count = channels == 1 || channels == 2 || channels == 4 ? channels : 0;
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return count;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2 * count;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4 * count;
    default: return 0;
    }
}

CUresult fake_cuDeviceGetTexture1DLinearMaxWidth(size_t *width, CUarray_format format,
                                                 unsigned channels, CUdevice device) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    REQUIRE(element_bytes(format, channels) > 0);
    *width = MAX_TEXTURE_LENGTH;
    return CUDA_SUCCESS;
}

static CUresult measure_linear(const CUDA_RESOURCE_DESC *resource, texture *out) {
    const size_t element =
        element_bytes(resource->res.linear.format, resource->res.linear.numChannels);
    out->address = resource->res.linear.devPtr;
    out->size = resource->res.linear.sizeInBytes;
    REQUIRE(element > 0 && out->size > 0 && out->size / element <= MAX_TEXTURE_LENGTH);
    return CUDA_SUCCESS;
}

static CUresult measure_pitched(const CUDA_RESOURCE_DESC *resource, texture *out) {
    const __auto_type plane = &resource->res.pitch2D;
    const size_t row = plane->width * element_bytes(plane->format, plane->numChannels);
    REQUIRE(row > 0 && plane->width <= MAX_TEXTURE_WIDTH);
    REQUIRE(plane->height > 0 && plane->height <= MAX_TEXTURE_HEIGHT);
    REQUIRE(plane->pitchInBytes >= row && plane->pitchInBytes <= MAX_TEXTURE_PITCH);
    REQUIRE(plane->pitchInBytes % TEXTURE_PITCH_ALIGNMENT == 0);
    out->address = plane->devPtr;
    out->size = (plane->height - 1) * plane->pitchInBytes + row;
    return CUDA_SUCCESS;
}

CUresult fake_cuTexObjectCreate(CUtexObject *handle, const CUDA_RESOURCE_DESC *resource,
                                const CUDA_TEXTURE_DESC *sampling,
                                const CUDA_RESOURCE_VIEW_DESC *view) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE(sampling && !view && resource->flags == 0);
    const bool linear = resource->resType == CU_RESOURCE_TYPE_LINEAR;
    REQUIRE(linear || resource->resType == CU_RESOURCE_TYPE_PITCH2D);
    texture made = {.context = current_context()};
    TRY((linear ? measure_linear : measure_pitched)(resource, &made));
    REQUIRE(made.address % TEXTURE_ALIGNMENT == 0);
    REQUIRE(holds_device_range(find_block(made.address, 1), made.address, made.size));
    *handle = (uintptr_t)memcpy(zeroed(sizeof made), &made, sizeof made);
    held_handles++;
    return CUDA_SUCCESS;
}

CUresult fake_cuTexObjectDestroy(CUtexObject handle) {
    ENTER();
    texture *self = (texture *)(uintptr_t)handle;
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, self->context == current_context());
    live_block("cuTexObjectDestroy", self->address, self->size);
    free(self);
    held_handles--;
    return CUDA_SUCCESS;
}
