// The cuda backend's texture objects, over linear and pitched memory.
#include "backend/cuda_driver.h"

static CUarray_format format_of(const gb_texture_shape *shape) {
    switch (shape->number) {
    case GB_UINT8: return CU_AD_FORMAT_UNSIGNED_INT8;
    case GB_INT8: return CU_AD_FORMAT_SIGNED_INT8;
    case GB_UINT16: return CU_AD_FORMAT_UNSIGNED_INT16;
    case GB_INT16: return CU_AD_FORMAT_SIGNED_INT16;
    case GB_INT32: return CU_AD_FORMAT_SIGNED_INT32;
    case GB_FLOAT16: return CU_AD_FORMAT_HALF;
    case GB_FLOAT32: return CU_AD_FORMAT_FLOAT;
    default: return CU_AD_FORMAT_UNSIGNED_INT32;
    }
}

gb_status gb_gpu_texture_limits(const gb_device *device, const gb_texture_shape *shape,
                                gb_texture_limits *out) {
    const struct {
        CUdevice_attribute attribute;
        int64_t *limit;
    } questions[] = {
        {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, &out->alignment},
        {CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, &out->pitch_alignment},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH, &out->width},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT, &out->height},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH, &out->pitch},
    };
    const CUdevice handle = gb_cuda_gpu_of(device)->handle;
    GB_ENTER(device);
    for (int i = 0; i < GB_COUNT_OF(questions); i++) {
        int answer = 0;
        GB_TRY(GB_CUDA(cuDeviceGetAttribute, &answer, questions[i].attribute, handle));
        *questions[i].limit = answer;
    }
    if (shape->height == 0) {
        size_t width = 0;
        GB_TRY(GB_CUDA(cuDeviceGetTexture1DLinearMaxWidth, &width, format_of(shape),
                       shape->channels, handle));
        out->width = (int64_t)width;
    }
    return GB_OK;
}

gb_status gb_gpu_texture_create(const gb_device *device, const gb_texture_shape *shape,
                                uint64_t *out_handle) {
    CUDA_RESOURCE_DESC resource;
    memset(&resource, 0, sizeof resource); // an initialiser need not clear all of a union
    if (shape->height == 0) {
        resource.resType = CU_RESOURCE_TYPE_LINEAR;
        resource.res.linear.devPtr = shape->address;
        resource.res.linear.format = format_of(shape);
        resource.res.linear.numChannels = shape->channels;
        resource.res.linear.sizeInBytes =
            shape->width * shape->channels * gb_number_size(shape->number);
    } else {
        resource.resType = CU_RESOURCE_TYPE_PITCH2D;
        resource.res.pitch2D.devPtr = shape->address;
        resource.res.pitch2D.format = format_of(shape);
        resource.res.pitch2D.numChannels = shape->channels;
        resource.res.pitch2D.width = shape->width;
        resource.res.pitch2D.height = shape->height;
        resource.res.pitch2D.pitchInBytes = shape->pitch;
    }
    const bool is_float = shape->number == GB_FLOAT16 || shape->number == GB_FLOAT32;
    const CUDA_TEXTURE_DESC sampling = {
        .addressMode = {CU_TR_ADDRESS_MODE_CLAMP, CU_TR_ADDRESS_MODE_CLAMP,
                        CU_TR_ADDRESS_MODE_CLAMP},
        .filterMode = CU_TR_FILTER_MODE_POINT,
        .flags = is_float ? 0 : CU_TRSF_READ_AS_INTEGER,
    };
    GB_ENTER(device);
    CUtexObject handle = 0;
    GB_TRY(GB_CUDA(cuTexObjectCreate, &handle, &resource, &sampling, nullptr));
    *out_handle = handle;
    return GB_OK;
}

gb_status gb_gpu_texture_destroy(const gb_device *device, uint64_t handle) {
    GB_ENTER(device);
    return GB_CUDA(cuTexObjectDestroy, handle);
}
