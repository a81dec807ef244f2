// Every driver function that gpubuf calls, with the API version whose signature it expects.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#define GB_CUDA_SYMBOLS(X)                       \
    X(cuGetErrorName, 6000)                      \
    X(cuGetErrorString, 6000)                    \
    X(cuInit, 2000)                              \
    X(cuDriverGetVersion, 2020)                  \
    X(cuDeviceGetCount, 2000)                    \
    X(cuDeviceGet, 2000)                         \
    X(cuDeviceGetName, 2000)                     \
    X(cuDeviceGetUuid, 11040)                    \
    X(cuDeviceTotalMem, 3020)                    \
    X(cuDeviceGetAttribute, 2000)                \
    X(cuDeviceCanAccessPeer, 4000)               \
    X(cuDevicePrimaryCtxRetain, 7000)            \
    X(cuDevicePrimaryCtxGetState, 7000)          \
    X(cuCtxPushCurrent, 4000)                    \
    X(cuCtxPopCurrent, 4000)                     \
    X(cuCtxGetDevice, 2000)                      \
    X(cuCtxSynchronize, 2000)                    \
    X(cuCtxEnablePeerAccess, 4000)               \
    X(cuThreadExchangeStreamCaptureMode, 10010)  \
    X(cuMemGetInfo, 3020)                        \
    X(cuMemAlloc, 3020)                          \
    X(cuMemAllocManaged, 6000)                   \
    X(cuMemFree, 3020)                           \
    X(cuMemHostAlloc, 2020)                      \
    X(cuMemFreeHost, 2000)                       \
    X(cuMemHostRegister, 6050)                   \
    X(cuMemHostUnregister, 4000)                 \
    X(cuMemHostGetDevicePointer, 3020)           \
    X(cuMemPoolCreate, 11020)                    \
    X(cuMemPoolSetAttribute, 11020)              \
    X(cuMemPoolGetAttribute, 11020)              \
    X(cuMemPoolSetAccess, 11020)                 \
    X(cuMemPoolTrimTo, 11020)                    \
    X(cuMemAllocFromPoolAsync, 11020)            \
    X(cuMemFreeAsync, 11020)                     \
    X(cuMemPrefetchAsync, 8000)                  \
    X(cuMemAdvise, 8000)                         \
    X(cuPointerGetAttributes, 7000)              \
    X(cuIpcGetMemHandle, 4010)                   \
    X(cuIpcOpenMemHandle, 11000)                 \
    X(cuIpcCloseMemHandle, 4010)                 \
    X(cuMemcpyHtoDAsync, 3020)                   \
    X(cuMemcpyDtoHAsync, 3020)                   \
    X(cuMemcpyDtoDAsync, 3020)                   \
    X(cuMemcpy3DAsync, 3020)                     \
    X(cuStreamCreateWithPriority, 5050)          \
    X(cuStreamDestroy, 4000)                     \
    X(cuStreamGetCtx, 9020)                      \
    X(cuStreamGetId, 12000)                      \
    X(cuStreamIsCapturing, 10000)                \
    X(cuStreamQuery, 2000)                       \
    X(cuStreamWaitEvent, 3020)                   \
    X(cuStreamSynchronize, 2000)                 \
    X(cuEventCreate, 2000)                       \
    X(cuEventRecord, 2000)                       \
    X(cuEventQuery, 2000)                        \
    X(cuEventElapsedTime, 2000)                  \
    X(cuDeviceGetTexture1DLinearMaxWidth, 11010) \
    X(cuTexObjectCreate, 5000)                   \
    X(cuTexObjectDestroy, 5000)                  \
    X(cuModuleLoadData, 2000)                    \
    X(cuModuleGetFunction, 2000)                 \
    X(cuLaunchKernel, 4000)

// Those that gpubuf does without, where the driver is older than they are.
#define GB_CUDA_NEWER_SYMBOLS(X) X(cuCtxRecordEvent, 12050)

#if CUDA_VERSION < 12050
typedef CUresult (*PFN_cuCtxRecordEvent_v12050)(CUcontext, CUevent);
#endif
