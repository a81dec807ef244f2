// The cuda backend's memory in other processes.
#include "backend/cuda_driver.h"

typedef union {
    gb_ipc_handle ours;
    CUipcMemHandle drivers;
} either_handle;

static_assert(sizeof(gb_ipc_handle) == sizeof(CUipcMemHandle), "one stands for the other");

gb_status gb_gpu_export(const gb_device *device, uintptr_t start, gb_ipc_handle *out_handle) {
    GB_ENTER(device);
    either_handle handle = {};
    GB_TRY(GB_CUDA(cuIpcGetMemHandle, &handle.drivers, start));
    *out_handle = handle.ours;
    return GB_OK;
}

gb_status gb_gpu_import(const gb_device *device, const gb_ipc_handle *handle,
                        uintptr_t *out_start) {
    GB_ENTER(device);
    CUdeviceptr start = 0;
    GB_TRY(GB_CUDA(cuIpcOpenMemHandle, &start, (either_handle){*handle}.drivers,
                   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    *out_start = start;
    return GB_OK;
}

gb_status gb_gpu_close_import(const gb_device *device, uintptr_t start) {
    GB_ENTER(device);
    return GB_CUDA(cuIpcCloseMemHandle, start);
}
