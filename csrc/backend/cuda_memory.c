// The cuda backend's memory: allocation, page-locking, managed hints and peer access.
#include "backend/cuda_driver.h"

#include "common/unraisable.h"

static constexpr int64_t LARGE_GROWTH = 256 * GB_MIB;

static _Atomic int64_t pool_limit = INT64_MAX;

static CUmemLocation location_of(const gb_device *device) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->index};
}

static gb_status free_bytes(const gb_device *device, int64_t *out_bytes) {
    GB_ENTER(device);
    size_t available = 0;
    size_t total = 0;
    GB_TRY(GB_CUDA(cuMemGetInfo, &available, &total));
    *out_bytes = (int64_t)available;
    return GB_OK;
}

// The pool is private because the settings of the default one belong to the whole process.
static gb_status create_pool(gb_cuda_gpu *gpu) {
    if (!gpu->memory_stream) {
        GB_TRY(gb_stream_create(0, &gpu->memory_stream));
    }
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = location_of(&gpu->device)};
    return gpu->device.has_pool ? GB_CUDA(cuMemPoolCreate, &gpu->pool, &properties) : GB_OK;
}

static gb_status set_up_pool(gb_cuda_gpu *gpu) {
    return gb_cuda_set_up(gpu, &gpu->pool_ready, create_pool);
}

void gb_gpu_limit_pools(int64_t bytes) {
    pool_limit = bytes;
}

// While the pool is larger than this, each wait hands its idle memory back to the system.
static gb_status update_release_threshold(gb_cuda_gpu *gpu) {
    cuuint64_t wanted = gb_min(gpu->device.memory_bytes / 4, pool_limit);
    if (gpu->release_threshold != wanted) {
        GB_TRY(
            GB_CUDA(cuMemPoolSetAttribute, gpu->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &wanted));
        gpu->release_threshold = wanted;
    }
    return GB_OK;
}

static bool has_used_pool(const gb_device *device) {
    return !gb_cuda_forked() && device->has_pool && gb_cuda_gpu_of(device)->pool_ready;
}

// A block counts as used until the host has seen the stream run its free.
static gb_status settle(const gb_device *device) {
    if (!has_used_pool(device)) {
        return GB_OK;
    }
    GB_ENTER(device);
    return gb_stream_wait(gb_cuda_gpu_of(device)->memory_stream);
}

static gb_status idle_bytes(const gb_device *device, int64_t *out_bytes) {
    const gb_cuda_gpu *gpu = gb_cuda_gpu_of(device);
    cuuint64_t reserved = 0;
    cuuint64_t used = 0;
    if (gpu->pool_ready && device->has_pool) {
        GB_ENTER(device);
        GB_TRY(settle(device));
        GB_TRY(GB_CUDA(cuMemPoolGetAttribute, gpu->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                       &reserved));
        GB_TRY(GB_CUDA(cuMemPoolGetAttribute, gpu->pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
    }
    *out_bytes = gb_max((int64_t)(reserved - used), 0);
    return GB_OK;
}

// A pool maps all the memory that there is before it gives up on a request. That takes seconds, and
// starves every other user of the GPU meanwhile.
static gb_status refuse_hopeless_request(const gb_cuda_gpu *gpu, int64_t size) {
    int64_t idle = 0;
    GB_TRY(idle_bytes(&gpu->device, &idle));
    const int64_t growth = size - idle;
    int64_t available = growth;
    GB_TRY(growth >= LARGE_GROWTH ? free_bytes(&gpu->device, &available) : GB_OK);
    return growth > available ? GB_FAIL(GB_OUT_OF_MEMORY, "%s is full", gpu->device.id) : GB_OK;
}

static gb_status allocate_from_pool(gb_cuda_gpu *gpu, int64_t size, CUdeviceptr *out_start) {
    GB_TRY(set_up_pool(gpu));
    GB_TRY(update_release_threshold(gpu));
    GB_TRY(size >= LARGE_GROWTH ? refuse_hopeless_request(gpu, size) : GB_OK);
    GB_TRY(GB_CUDA(cuMemAllocFromPoolAsync, out_start, size, gpu->pool, gpu->memory_stream));
    // Only after this wait may other streams use the block.
    const gb_status status = gb_stream_wait(gpu->memory_stream);
    if (status != GB_OK) {
        GB_DO_OR_REPORT(GB_CUDA(cuMemFreeAsync, *out_start, gpu->memory_stream));
    }
    return status;
}

static gb_status allocate(const gb_device *device, gb_heap heap, int64_t size,
                          uintptr_t *out_start) {
    GB_ENTER(device);
    if (heap == GB_HEAP_PINNED) {
        void *host = nullptr;
        const unsigned flags =
            CU_MEMHOSTALLOC_PORTABLE | (device->maps_host ? CU_MEMHOSTALLOC_DEVICEMAP : 0);
        GB_TRY(GB_CUDA(cuMemHostAlloc, &host, size, flags));
        *out_start = (uintptr_t)host;
        return GB_OK;
    }
    CUdeviceptr start = 0;
    if (heap == GB_HEAP_MANAGED) {
        GB_TRY(GB_CUDA(cuMemAllocManaged, &start, size, CU_MEM_ATTACH_GLOBAL));
    } else if (heap == GB_HEAP_DEVICE && device->has_pool) {
        GB_TRY(allocate_from_pool(gb_cuda_gpu_of(device), size, &start));
    } else {
        GB_TRY(GB_CUDA(cuMemAlloc, &start, size));
    }
    *out_start = start;
    return GB_OK;
}

static gb_status release(const gb_device *device, gb_heap heap, gb_range block) {
    if (gb_cuda_forked()) {
        return GB_OK; // the block is the parent's
    }
    GB_ENTER(device);
    if (heap == GB_HEAP_PINNED) {
        return GB_CUDA(cuMemFreeHost, (void *)block.start);
    }
    if (heap == GB_HEAP_DEVICE && device->has_pool) {
        return GB_CUDA(cuMemFreeAsync, block.start, gb_cuda_gpu_of(device)->memory_stream);
    }
    return GB_CUDA(cuMemFree, block.start);
}

static gb_status trim(const gb_device *device) {
    gb_cuda_gpu *gpu = gb_cuda_gpu_of(device);
    if (!has_used_pool(device)) {
        return GB_OK;
    }
    GB_ENTER(device);
    GB_TRY(update_release_threshold(gpu));
    GB_TRY(settle(device));
    return GB_CUDA(cuMemPoolTrimTo, gpu->pool, 0);
}

static gb_status wait_for_device(const gb_device *device) {
    GB_ENTER(device);
    return gb_cuda_check("cuCtxSynchronize", gb_cuda.cuCtxSynchronize_entry());
}

static CUdevice handle_of(const gb_device *device) {
    return gb_is_gpu(device) ? gb_cuda_gpu_of(device)->handle : CU_DEVICE_CPU;
}

// Without concurrent access the driver moves managed memory by itself, and refuses hints.
static bool takes_hints(const gb_device *device, const gb_device *target) {
    return device->concurrent_managed && target->concurrent_managed;
}

static gb_status prefetch(const gb_device *device, gb_range managed, const gb_device *to) {
    if (!takes_hints(device, to)) {
        return GB_OK;
    }
    gb_cuda_gpu *gpu = gb_cuda_gpu_of(device);
    GB_ENTER(device);
    GB_TRY(set_up_pool(gpu));
    GB_TRY(GB_CUDA(cuMemPrefetchAsync, managed.start, managed.size, handle_of(to),
                   gpu->memory_stream));
    return gb_stream_wait(gpu->memory_stream);
}

static gb_status advise(const gb_device *device, gb_range managed, gb_advice advice,
                        const gb_device *about, bool enable) {
    static const CUmem_advise codes[][2] = {
        [GB_READ_MOSTLY] = {CU_MEM_ADVISE_UNSET_READ_MOSTLY, CU_MEM_ADVISE_SET_READ_MOSTLY},
        [GB_PREFERRED_LOCATION] = {CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
                                   CU_MEM_ADVISE_SET_PREFERRED_LOCATION},
        [GB_ACCESSED_BY] = {CU_MEM_ADVISE_UNSET_ACCESSED_BY, CU_MEM_ADVISE_SET_ACCESSED_BY},
    };
    if (!takes_hints(device, about)) {
        return GB_OK;
    }
    GB_ENTER(device);
    return GB_CUDA(cuMemAdvise, managed.start, managed.size, codes[advice][enable],
                   handle_of(about));
}

const gb_backend gb_cuda_backend = {
    .allocate = allocate,
    .release = release,
    .trim = trim,
    .settle = settle,
    .wait = wait_for_device,
    .free_bytes = free_bytes,
    .idle_bytes = idle_bytes,
    .prefetch = prefetch,
    .advise = advise,
};

gb_status gb_gpu_lock_pages(const gb_device *device, gb_range pages, bool read_only) {
    GB_ENTER(device);
    const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE |
                           (device->maps_host ? CU_MEMHOSTREGISTER_DEVICEMAP : 0) |
                           (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0);
    const CUresult result = gb_cuda.cuMemHostRegister_entry((void *)pages.start, pages.size, flags);
    return result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
               ? GB_FAIL(GB_BAD_VALUE, "part of the array is page-locked already, and the driver "
                                       "refuses to lock the rest: pin the whole of it first")
               : gb_cuda_check("cuMemHostRegister", result);
}

gb_status gb_gpu_unlock_pages(const gb_device *device, gb_range pages) {
    if (gb_cuda_forked()) {
        return GB_OK; // only the parent's pages are locked
    }
    GB_ENTER(device);
    return GB_CUDA(cuMemHostUnregister, (void *)pages.start);
}

gb_status gb_gpu_mapped_address(const gb_device *device, uintptr_t host, uintptr_t *out_address) {
    GB_ENTER(device);
    CUdeviceptr address = 0;
    GB_TRY(GB_CUDA(cuMemHostGetDevicePointer, &address, (void *)host, 0));
    *out_address = address;
    return GB_OK;
}

static gb_status context_and_pool(gb_cuda_gpu *gpu) {
    GB_ENTER(&gpu->device);
    return set_up_pool(gpu);
}

// Safe to repeat, so threads that race here need no lock.
static gb_status enable_peer_access(const gb_device *reader, gb_cuda_gpu *owner) {
    GB_TRY(context_and_pool(owner));
    GB_ENTER(reader);
    const CUresult enabled = gb_cuda.cuCtxEnablePeerAccess_entry(owner->context, 0);
    if (enabled != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        GB_TRY(gb_cuda_check("cuCtxEnablePeerAccess", enabled));
    }
    const CUmemAccessDesc access = {location_of(reader), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return owner->device.has_pool ? GB_CUDA(cuMemPoolSetAccess, owner->pool, &access, 1) : GB_OK;
}

gb_status gb_gpu_connect(const gb_device *reader, const gb_device *owner, bool *out_connected) {
    gb_cuda_gpu *gpu = gb_cuda_gpu_of(owner);
    const uint64_t bit = (uint64_t)1 << reader->index;
    if (!(gpu->readers_checked & bit)) {
        int possible = 0;
        GB_TRY(GB_CUDA(cuDeviceCanAccessPeer, &possible, handle_of(reader), gpu->handle));
        // It can still be refused, as when a GPU has too many peers. Copies then go by the host.
        if (possible && enable_peer_access(reader, gpu) == GB_OK) {
            gpu->readers_connected |= bit;
        }
        gpu->readers_checked |= bit;
    }
    *out_connected = gpu->readers_connected & bit;
    return GB_OK;
}

gb_status gb_gpu_inspect(uintptr_t address, gb_pointer_info *out_info) {
    unsigned memory_type = 0;
    unsigned managed = 0;
    int ordinal = 0;
    CUdeviceptr start = 0;
    size_t size = 0;
    void *host = nullptr;
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_HOST_POINTER,
    };
    void *values[] = {&memory_type, &managed, &ordinal, &start, &size, (void *)&host};
    // Nearly all addresses are ordinary memory, which the first attribute alone shows.
    GB_TRY(GB_CUDA(cuPointerGetAttributes, 1, attributes, values, address));
    if (memory_type != 0) {
        GB_TRY(GB_CUDA(cuPointerGetAttributes, GB_COUNT_OF(values), attributes, values, address));
    }
    // The last answer counts: another thread may have unpinned the memory since the first.
    if (memory_type == 0) {
        out_info->device = nullptr;
        return GB_OK;
    }
    *out_info = (gb_pointer_info){
        .device = gb_gpu((int)gb_clamp(ordinal, 0, GB_MAX_GPUS - 1)),
        .heap = managed ? GB_HEAP_MANAGED : GB_HEAP_DEVICE,
        .block = {start, (int64_t)size},
        .host_address = address,
    };
    if (!managed && memory_type == CU_MEMORYTYPE_HOST) {
        out_info->heap = GB_HEAP_PINNED;
        out_info->host_address = host ? (uintptr_t)host : address;
    }
    return GB_OK;
}
