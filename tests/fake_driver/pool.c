// Stream-ordered pools. A block exists only between the points where its streams allocate and
// free it, and a pool keeps freed memory from everyone else until it is trimmed.
#include "memory.h"

struct CUmemPoolHandle_st {
    int device;
    size_t used, reserved;
    uint64_t release_threshold;
    bool accessible[MAX_DEVICES];
    CUmemoryPool older;
};

typedef struct {
    work base;
    CUdeviceptr address;
} pool_work;

static CUmemoryPool newest_pool;

bool is_pool_accessible(CUmemoryPool pool, int device) {
    return pool->accessible[device];
}

void free_pooled(block *memory) {
    memory->pool->used -= memory->size;
    destroy_block(memory);
}

static void trim(CUmemoryPool pool, size_t keep) {
    keep = keep > pool->used ? keep : pool->used;
    if (pool->reserved > keep) {
        return_bytes(DEVICE_MEMORY, pool->device, pool->reserved - keep);
        pool->reserved = keep;
    }
}

void trim_pools_to_threshold(void) {
    for (CUmemoryPool pool = newest_pool; pool; pool = pool->older) {
        trim(pool, pool->release_threshold);
    }
}

static bool is_device_location(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && is_device(location.id);
}

CUresult fake_cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_NOT_SUPPORTED, settings.memory_pools);
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(is_device_location(properties->location));
    *pool = zeroed(sizeof **pool);
    (*pool)->device = properties->location.id;
    (*pool)->accessible[properties->location.id] = true;
    (*pool)->older = newest_pool;
    newest_pool = *pool;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    REQUIRE(pool != nullptr);
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
        violation("pool attribute %d is not modelled", attribute);
    }
    pool->release_threshold = *(const cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    REQUIRE(pool != nullptr);
    const bool used = attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    if (!used && attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) {
        violation("pool attribute %d is not modelled", attribute);
    }
    *(cuuint64_t *)value = used ? pool->used : pool->reserved;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count) {
    ENTER();
    REQUIRE(pool != nullptr);
    for (const CUmemAccessDesc *grant = grants; grant < grants + count; grant++) {
        REQUIRE(is_device_location(grant->location));
        REQUIRE(grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE,
                   grant->location.id == pool->device || settings.peer_access);
        pool->accessible[grant->location.id] = true;
    }
    return CUDA_SUCCESS;
}

CUresult fake_cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER();
    REQUIRE(pool != nullptr);
    trim(pool, keep);
    return CUDA_SUCCESS;
}

static void run_allocation(work *self, CUcontext) {
    find_block(((pool_work *)self)->address, 1)->awaits_allocation = false;
}

static void run_free(work *self, CUcontext) {
    free_pooled((block *)live_block("cuMemFreeAsync", ((pool_work *)self)->address, 1));
}

static void enqueue_pool_work(CUstream stream, void (*run)(work *, CUcontext),
                              CUdeviceptr address) {
    pool_work *item = zeroed(sizeof *item);
    *item = (pool_work){{.run = run}, address};
    enqueue(stream, &item->base);
}

CUresult fake_cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                      CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    REQUIRE(pool != nullptr && size > 0);
    const size_t idle = pool->reserved - pool->used;
    if (size > idle) {
        TRY(take_bytes(DEVICE_MEMORY, pool->device, size - idle));
        pool->reserved += size - idle;
    }
    block *memory = create_block(POOLED, pool->device, size);
    if (!memory) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pool->used += size;
    memory->pool = pool;
    memory->awaits_allocation = true;
    *address = memory->device_address;
    enqueue_pool_work(stream, run_allocation, *address);
    return CUDA_SUCCESS;
}

CUresult fake_cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    block *memory = find_block(address, 1);
    REQUIRE(memory && memory->kind == POOLED && memory->device_address == address);
    REQUIRE(!memory->awaits_free);
    memory->awaits_free = true;
    enqueue_pool_work(stream, run_free, address);
    return CUDA_SUCCESS;
}
