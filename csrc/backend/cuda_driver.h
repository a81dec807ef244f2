// What the parts of the cuda backend share: the driver's functions, and the state of each GPU.
#pragma once

#include "backend/backend.h"
#include "backend/cuda_symbols.h"

#include <pthread.h>
#include <stdatomic.h>

// The suffix keeps cuda.h's renaming macros away from the fields.
#define GB_CUDA_FIELD(name, version) PFN_##name##_v##version name##_entry;
typedef struct {
    GB_CUDA_SYMBOLS(GB_CUDA_FIELD)
    GB_CUDA_NEWER_SYMBOLS(GB_CUDA_FIELD)
} gb_cuda_functions;

extern gb_cuda_functions gb_cuda;
extern const gb_backend gb_cuda_backend;

gb_status gb_cuda_failure(const char *call, CUresult result);

GB_INLINE gb_status gb_cuda_check(const char *call, CUresult result) {
    return result == CUDA_SUCCESS ? GB_OK : gb_cuda_failure(call, result);
}

// Calls the driver; a failure names the call.
#define GB_CUDA(name, ...) gb_cuda_check(#name, gb_cuda.name##_entry(__VA_ARGS__))

// One part of a GPU's state that is set up at first use. A failed attempt is repeated later.
typedef atomic_bool gb_cuda_ready;

typedef struct {
    gb_device device;
    CUdevice handle;
    int architecture; // 90 for compute capability 9.0
    pthread_mutex_t setup_lock;

    gb_cuda_ready context_ready;
    CUcontext context; // the primary one, retained for good

    gb_cuda_ready pool_ready;
    CUmemoryPool pool;
    _Atomic uint64_t release_threshold;
    CUstream memory_stream; // orders nothing but the pool's own calls

    gb_cuda_ready kernels_ready;
    CUmodule module;
    CUfunction kernels[GB_KERNEL_COUNT];

    _Atomic uint64_t readers_checked, readers_connected; // a bit for each other GPU
} gb_cuda_gpu;

gb_cuda_gpu *gb_cuda_gpu_of(const gb_device *);
gb_status gb_cuda_set_up(gb_cuda_gpu *, gb_cuda_ready *, gb_status (*set_up)(gb_cuda_gpu *));

// Whether this is a child that was forked after the driver started, and so cannot use it.
bool gb_cuda_forked(void);
