// Opening the driver, finding the GPUs, and making one current.
#include "backend/cuda_driver.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

enum { OLDEST_DRIVER = 12010 }; // the first to load our kernels

#define LIBRARY "libcuda.so.1"

gb_cuda_functions gb_cuda;

static gb_cuda_gpu gpus[GB_MAX_GPUS];
static atomic_int gpu_count;
static gb_status start_status;
static char summary[GB_MESSAGE_BYTES]; // or the message of a failed start
static atomic_bool start_begun, start_tried;
static atomic_bool initialized; // by any library, or perhaps about to be
static bool forked;
static _Atomic CUresult sticky_error;
static thread_local gb_gpu_scope *innermost_scope;

// Those after which the driver abandons queued work, and refuses any more.
static bool is_sticky(CUresult result) {
    enum { CONTAINED = 226, TENSOR_MEMORY_LEAK = 721 }; // newer than the oldest cuda.h
    switch ((int)result) {
    case CONTAINED:
    case TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_EXTERNAL_DEVICE: return true;
    default: return false;
    }
}

gb_status gb_cuda_failure(const char *call, CUresult result) {
    if (is_sticky(result)) {
        sticky_error = result;
    }
    const char *name = nullptr;
    const char *meaning = nullptr;
    gb_cuda.cuGetErrorName_entry(result, &name);
    gb_cuda.cuGetErrorString_entry(result, &meaning);
    return GB_FAIL(result == CUDA_ERROR_OUT_OF_MEMORY ? GB_OUT_OF_MEMORY : GB_DEVICE_FAILED,
                   "%s failed with %s (%d): %s", call, name ? name : "an unknown error",
                   (int)result, meaning ? meaning : "no description");
}

bool gb_gpus_are_lost(void) {
    return sticky_error != CUDA_SUCCESS;
}

gb_status gb_fail_as_lost(void) {
    return gb_cuda_failure("earlier work on a GPU", sticky_error);
}

typedef struct {
    const char *name;
    int version;
    void **entry;
} symbol;

#define SYMBOL(name, version) {#name, version, (void **)&gb_cuda.name##_entry},
static const symbol symbols[] = {GB_CUDA_SYMBOLS(SYMBOL)};
static const symbol newer_symbols[] = {GB_CUDA_NEWER_SYMBOLS(SYMBOL)};

static gb_status resolve(void *library, const symbol *wanted) {
    PFN_cuGetProcAddress_v12000 look_up = nullptr;
    *(void **)&look_up = dlsym(library, "cuGetProcAddress_v2");
    if (!look_up) {
        return GB_FAIL(GB_DEVICE_FAILED,
                       "the NVIDIA driver predates CUDA 12; gpubuf needs 535 or later");
    }
    const CUresult result = look_up(wanted->name, wanted->entry, wanted->version,
                                    CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    return result == CUDA_SUCCESS && *wanted->entry
               ? GB_OK
               : GB_FAIL(GB_DEVICE_FAILED,
                         "cuGetProcAddress found no %s in the NVIDIA driver (error %d)",
                         wanted->name, (int)result);
}

static gb_status describe(gb_cuda_gpu *gpu, int ordinal) {
    enum { MAJOR, MINOR, POOLS, MAPS_HOST, MANAGED, CONCURRENT, MAX_PITCH, ATTRIBUTE_COUNT };
    static const CUdevice_attribute attributes[ATTRIBUTE_COUNT] = {
        [MAJOR] = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        [MINOR] = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        [POOLS] = CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        [MAPS_HOST] = CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY,
        [MANAGED] = CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
        [CONCURRENT] = CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        [MAX_PITCH] = CU_DEVICE_ATTRIBUTE_MAX_PITCH,
    };
    int values[ATTRIBUTE_COUNT];
    size_t memory_bytes = 0;
    CUuuid uuid;
    GB_TRY(GB_CUDA(cuDeviceGet, &gpu->handle, ordinal));
    GB_TRY(GB_CUDA(cuDeviceGetUuid, &uuid, gpu->handle));
    GB_TRY(GB_CUDA(cuDeviceTotalMem, &memory_bytes, gpu->handle));
    for (int i = 0; i < ATTRIBUTE_COUNT; i++) {
        GB_TRY(GB_CUDA(cuDeviceGetAttribute, &values[i], attributes[i], gpu->handle));
    }
    gpu->device = (gb_device){
        .backend = &gb_cuda_backend,
        .index = ordinal,
        .memory_bytes = (int64_t)memory_bytes,
        .has_pool = values[POOLS],
        .maps_host = values[MAPS_HOST],
        .has_managed = values[MANAGED],
        .concurrent_managed = values[CONCURRENT],
        .records_all_work = gb_cuda.cuCtxRecordEvent_entry != nullptr,
        .max_pitch = values[MAX_PITCH],
    };
    memcpy(&gpu->device.uuid, &uuid, sizeof uuid);
    gpu->architecture = values[MAJOR] * 10 + values[MINOR];
    pthread_mutex_init(&gpu->setup_lock, nullptr);
    (void)snprintf(gpu->device.id, sizeof gpu->device.id, "cuda:%d", ordinal);
    return GB_CUDA(cuDeviceGetName, gpu->device.name, sizeof gpu->device.name, gpu->handle);
}

// Leaves the summary in this thread's message, whether it succeeds or not.
static gb_status find_gpus(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        gb_set_message("no NVIDIA driver: %s", dlerror()); // NOLINT(concurrency-mt-unsafe)
        return GB_OK;
    }
    for (int i = 0; i < GB_COUNT_OF(symbols); i++) {
        GB_TRY(resolve(library, &symbols[i]));
    }
    initialized = true;
    const CUresult started = gb_cuda.cuInit_entry(0);
    initialized = started == CUDA_SUCCESS;
    if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) {
        gb_set_message(started == CUDA_ERROR_NO_DEVICE
                           ? "the NVIDIA driver sees no GPU"
                           : "no NVIDIA driver: libcuda.so.1 is a stub");
        return GB_OK;
    }
    GB_TRY(gb_cuda_check("cuInit", started));

    int version = 0;
    int count = 0;
    GB_TRY(GB_CUDA(cuDriverGetVersion, &version));
    const int major = version / 1000;
    const int minor = version % 1000 / 10;
    if (version < OLDEST_DRIVER) {
        return GB_FAIL(GB_DEVICE_FAILED,
                       "the NVIDIA driver is for CUDA %d.%d; gpubuf needs 535 or later", major,
                       minor);
    }
    for (int i = 0; i < GB_COUNT_OF(newer_symbols); i++) {
        if (newer_symbols[i].version <= version) {
            GB_TRY(resolve(library, &newer_symbols[i]));
        }
    }
    GB_TRY(GB_CUDA(cuDeviceGetCount, &count));
    count = (int)gb_min(count, GB_MAX_GPUS);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        GB_TRY(describe(&gpus[ordinal], ordinal));
    }
    gpu_count = count;
    gb_set_message("NVIDIA driver for CUDA %d.%d", major, minor);
    return GB_OK;
}

static void start(void) {
    start_begun = true;
    start_status = find_gpus();
    (void)snprintf(summary, sizeof summary, "%s", gb_message());
    start_tried = true;
}

static gb_status refuse_forked_child(void) {
    return forked ? GB_FAIL(GB_DEVICE_FAILED,
                            "CUDA cannot be used after fork once the parent has started it; "
                            "start child processes with the 'spawn' method")
                  : GB_OK;
}

gb_status gb_gpu_count(int *out_count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    GB_TRY(refuse_forked_child());
    pthread_once(&once, start);
    *out_count = gpu_count;
    return start_status == GB_OK ? GB_OK : GB_FAIL(GB_DEVICE_FAILED, "%s", summary);
}

bool gb_driver_was_tried(void) {
    return start_tried;
}

const gb_device *gb_gpu(int ordinal) {
    return &gpus[ordinal].device;
}

int gb_gpu_current(void) {
    CUdevice current = 0;
    if (gpu_count > 1 && gb_cuda.cuCtxGetDevice_entry(&current) == CUDA_SUCCESS) {
        for (int ordinal = 0; ordinal < gpu_count; ordinal++) {
            if (gpus[ordinal].handle == current) {
                return ordinal;
            }
        }
    }
    return 0;
}

const char *gb_gpu_summary(void) {
    return summary;
}

static int count_loads(struct dl_phdr_info *info, size_t, void *out_loads) {
    *(unsigned long long *)out_loads = info->dlpi_adds;
    return 1;
}

static bool another_library_has_started(void) {
    static _Atomic(PFN_cuDeviceGetCount_v2000) get_count;
    // Looking for the library searches the file system, so it is only done after something loads.
    static atomic_ullong loads_seen;
    unsigned long long loads = 0;
    if (!get_count && dl_iterate_phdr(count_loads, &loads) && loads != loads_seen) {
        void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
        PFN_cuDeviceGetCount_v2000 found = nullptr;
        if (library &&
            resolve(library, &(symbol){"cuDeviceGetCount", 2000, (void **)&found}) == GB_OK) {
            get_count = found;
        }
        loads_seen = loads;
    }
    int count = 0;
    return get_count && get_count(&count) == CUDA_SUCCESS;
}

// Only the parent can still ask the driver.
static void prepare_fork(void) {
    if (!forked && !start_begun && another_library_has_started()) {
        initialized = true;
    }
}

static void note_fork(void) {
    forked = initialized;
}

[[gnu::constructor]] static void watch_for_forks(void) {
    pthread_atfork(prepare_fork, nullptr, note_fork);
}

bool gb_cuda_is_running(void) {
    int count = 0;
    if (!forked && !start_tried && another_library_has_started()) {
        (void)gb_gpu_count(&count); // a failure is reported to whoever asks for a GPU
    }
    return gpu_count > 0 && !forked;
}

gb_gpu_set gb_gpus_active(void) {
    gb_gpu_set active = 0;
    for (int ordinal = 0; ordinal < gpu_count && !forked; ordinal++) {
        unsigned flags = 0;
        int has_context = 1; // if the question fails, so will the wait that follows
        if (!gpus[ordinal].context_ready) {
            gb_cuda.cuDevicePrimaryCtxGetState_entry(gpus[ordinal].handle, &flags, &has_context);
        }
        active |= has_context ? gb_set_of(&gpus[ordinal].device) : 0;
    }
    return active;
}

bool gb_cuda_forked(void) {
    return forked;
}

gb_cuda_gpu *gb_cuda_gpu_of(const gb_device *device) {
    return &gpus[device->index];
}

gb_status gb_cuda_set_up(gb_cuda_gpu *gpu, gb_cuda_ready *ready,
                         gb_status (*set_up)(gb_cuda_gpu *)) {
    if (*ready) {
        return GB_OK;
    }
    pthread_mutex_lock(&gpu->setup_lock);
    const gb_status status = *ready ? GB_OK : set_up(gpu);
    *ready = status == GB_OK;
    pthread_mutex_unlock(&gpu->setup_lock);
    return status;
}

static gb_status retain_context(gb_cuda_gpu *gpu) {
    return GB_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle);
}

gb_status gb_gpu_enter(const gb_device *device, gb_gpu_scope *scope) {
    gb_cuda_gpu *gpu = gb_cuda_gpu_of(device);
    GB_TRY(refuse_forked_child());
    GB_TRY(gb_cuda_set_up(gpu, &gpu->context_ready, retain_context));
    GB_TRY(GB_CUDA(cuCtxPushCurrent, gpu->context));
    // Our streams are never captured, so our calls need not spoil another library's capture.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const gb_status status = GB_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    *scope = (gb_gpu_scope){device, status == GB_OK ? (int)mode : -1, innermost_scope};
    innermost_scope = scope;
    return status;
}

gb_status gb_stream_device(gb_stream stream, const gb_device **out_device) {
    GB_TRY(refuse_forked_child());
    CUcontext context = nullptr;
    GB_TRY(GB_CUDA(cuStreamGetCtx, stream, &context));
    for (gb_gpu_set rest = gb_gpus_active(); rest != 0;) {
        gb_cuda_gpu *gpu = gb_cuda_gpu_of(gb_take_gpu(&rest));
        GB_TRY(gb_cuda_set_up(gpu, &gpu->context_ready, retain_context));
        if (gpu->context == context) {
            *out_device = &gpu->device;
            return GB_OK;
        }
    }
    return GB_FAIL(GB_BAD_VALUE, "the stream does not belong to the primary context of any GPU");
}

void gb_gpu_leave(gb_gpu_scope *scope) {
    if (!scope->device) {
        return;
    }
    scope->device = nullptr;
    innermost_scope = scope->outer;
    if (scope->capture_mode >= 0) {
        CUstreamCaptureMode mode = (CUstreamCaptureMode)scope->capture_mode;
        gb_cuda.cuThreadExchangeStreamCaptureMode_entry(&mode);
    }
    CUcontext ours = nullptr;
    gb_cuda.cuCtxPopCurrent_entry(&ours);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the scopes are
gb_status gb_outside_gpus(gb_status (*call)(void *), void *context) {
    gb_gpu_scope *scope = innermost_scope;
    if (!scope) {
        return call(context);
    }
    const gb_device *device = scope->device;
    gb_gpu_leave(scope);
    const gb_status status = gb_outside_gpus(call, context);
    const gb_status entered = gb_gpu_enter(device, scope);
    return status != GB_OK ? status : entered;
}
