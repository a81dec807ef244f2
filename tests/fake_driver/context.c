// Initialisation, devices, and each thread's stack of contexts.
#include <stdio.h>

#include "driver.h"

enum { MAX_CONTEXT_DEPTH = 8 }; // more can only be pushes that lack their pop

static bool initialized;
static struct CUctx_st contexts[MAX_DEVICES];
static thread_local CUcontext stack[MAX_CONTEXT_DEPTH];
static thread_local int depth;

bool is_initialized(void) {
    return initialized;
}

bool is_device(int device) {
    return device >= 0 && device < settings.device_count;
}

CUcontext current_context(void) {
    return depth ? stack[depth - 1] : nullptr;
}

CUresult fake_cuInit(unsigned flags) {
    ENTER();
    REQUIRE(flags == 0);
    TRY(settings.init_result);
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult fake_cuDriverGetVersion(int *version) {
    ENTER();
    *version = settings.version;
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetCount(int *count) {
    ENTER();
    *count = settings.device_count;
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    REQUIRE(length > 0);
    (void)snprintf(name, (size_t)length, "Stand-in GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    memset(uuid, 'a' + settings.physical_devices[device], sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    *bytes = (size_t)settings.device_bytes;
    return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return settings.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return settings.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return MAX_PITCH;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return MAX_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: return TEXTURE_ALIGNMENT;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT: return TEXTURE_PITCH_ALIGNMENT;
    case CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH: return MAX_TEXTURE_WIDTH;
    case CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT: return MAX_TEXTURE_HEIGHT;
    case CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH: return MAX_TEXTURE_PITCH;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return settings.memory_pools;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: return settings.concurrent_managed_access;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
        return !settings.alias_registered;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
    default: violation("device attribute %d is not modelled", attribute);
    }
}

CUresult fake_cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    *value = attribute_value(attribute);
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device) && is_device(peer));
    *can_access = settings.peer_access && device != peer;
    return CUDA_SUCCESS;
}

CUresult fake_cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    contexts[device].device = device;
    contexts[device].retained = true;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult fake_cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, is_device(device));
    *flags = 0;
    *active = contexts[device].retained;
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxPushCurrent(CUcontext context) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, context && context->retained);
    if (depth == MAX_CONTEXT_DEPTH) {
        violation("contexts are pushed and not popped");
    }
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxPopCurrent(CUcontext *context) {
    ENTER();
    REQUIRE_CONTEXT();
    if (context) {
        *context = current_context();
    }
    depth--;
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxGetDevice(CUdevice *device) {
    ENTER();
    if (!current_context()) {
        return CUDA_ERROR_INVALID_CONTEXT; // an answer, not a complaint
    }
    *device = current_context()->device;
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE(flags == 0);
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, peer && peer != current_context());
    REQUIRE_OR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, settings.peer_access);
    bool *reaches = &current_context()->reaches[peer->device];
    if (*reaches) {
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    }
    *reaches = true;
    return CUDA_SUCCESS;
}
