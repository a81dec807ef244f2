// Allocation outside pools, registration, and the calls that describe or advise memory.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory.h"

static resource resource_of(block_kind kind) {
    switch (kind) {
    case PLAIN: return DEVICE_MEMORY;
    case MANAGED: return MANAGED_MEMORY;
    default: return PINNED_MEMORY;
    }
}

static CUresult allocate(block_kind kind, size_t size, CUdeviceptr *address) {
    REQUIRE_CONTEXT();
    REQUIRE(size > 0);
    const int device = current_context()->device;
    TRY(take_bytes(resource_of(kind), device, size));
    const block *memory = create_block(kind, device, size);
    if (!memory) {
        return_bytes(resource_of(kind), device, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *address = memory->device_address;
    return CUDA_SUCCESS;
}

// Waits for nothing, since no free promises to.
static CUresult release(block *memory) {
    return_bytes(resource_of(memory->kind), memory->device, memory->size);
    destroy_block(memory);
    return CUDA_SUCCESS;
}

CUresult fake_cuMemGetInfo(size_t *available, size_t *total) {
    ENTER();
    REQUIRE_CONTEXT();
    *available = (size_t)available_bytes(DEVICE_MEMORY, current_context()->device);
    *total = (size_t)settings.device_bytes;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemAlloc(CUdeviceptr *address, size_t size) {
    ENTER();
    return allocate(PLAIN, size, address);
}

CUresult fake_cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    ENTER();
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return allocate(MANAGED, size, address);
}

CUresult fake_cuMemFree(CUdeviceptr address) {
    ENTER();
    REQUIRE_CONTEXT();
    block *memory = find_block(address, 1);
    REQUIRE(memory && memory->device_address == address && !is_page_locked(memory));
    REQUIRE(!is_imported(memory));
    if (memory->kind != POOLED) {
        return release(memory);
    }
    REQUIRE(!memory->awaits_allocation && !memory->awaits_free);
    free_pooled(memory);
    return CUDA_SUCCESS;
}

CUresult fake_cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    ENTER();
    REQUIRE((flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) == 0);
    CUdeviceptr address = 0;
    TRY(allocate(PAGE_LOCKED, size, &address));
    *start = (void *)address;
    return CUDA_SUCCESS;
}

CUresult fake_cuMemFreeHost(void *start) {
    ENTER();
    REQUIRE_CONTEXT();
    block *memory = find_block((uintptr_t)start, 1);
    REQUIRE(memory && memory->kind == PAGE_LOCKED && memory->bytes == start);
    return release(memory);
}

static bool is_mapped(void *start, size_t size) {
    const size_t into_page = (uintptr_t)start % (size_t)getpagesize();
    return msync((uint8_t *)start - into_page, into_page + size, MS_ASYNC) == 0;
}

static bool is_writable(uintptr_t start, size_t size) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) {
        violation("cannot read /proc/self/maps");
    }
    bool writable = true;
    char *line = nullptr;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) { // "low-high rwxp ..."
        char *rest = nullptr;
        const uintptr_t low = strtoul(line, &rest, 16);
        const uintptr_t high = strtoul(rest + 1, &rest, 16);
        writable &= rest[2] == 'w' || high <= start || start + size <= low;
    }
    free(line);
    (void)fclose(maps);
    return writable;
}

CUresult fake_cuMemHostRegister(void *start, size_t size, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE(size > 0 && is_mapped(start, size));
    REQUIRE((flags & ~(unsigned)(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                                 CU_MEMHOSTREGISTER_READ_ONLY)) == 0);
    REQUIRE_OR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, !find_block((uintptr_t)start, size));
    if (!(flags & CU_MEMHOSTREGISTER_READ_ONLY) && !is_writable((uintptr_t)start, size)) {
        return CUDA_ERROR_INVALID_VALUE; // an answer, not a complaint
    }
    TRY(take_bytes(PINNED_MEMORY, current_context()->device, size));
    register_block(current_context()->device, start, size, flags);
    return CUDA_SUCCESS;
}

CUresult fake_cuMemHostUnregister(void *start) {
    ENTER();
    REQUIRE_CONTEXT();
    block *memory = find_block((uintptr_t)start, 1);
    REQUIRE_OR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
               memory && memory->kind == REGISTERED && memory->bytes == start);
    if (!is_mapped(start, memory->size)) {
        violation("%p was unmapped while registered", start);
    }
    return release(memory);
}

CUresult fake_cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE(flags == 0);
    const block *memory = find_block((uintptr_t)host, 1);
    REQUIRE(holds_host_range(memory, (uintptr_t)host, 1) && is_page_locked(memory));
    REQUIRE(memory->kind != REGISTERED || (memory->flags & CU_MEMHOSTREGISTER_DEVICEMAP));
    *address = memory->device_address + (CUdeviceptr)((uint8_t *)host - memory->bytes);
    return CUDA_SUCCESS;
}

static CUresult check_managed_range(CUdeviceptr address, size_t size) {
    const block *memory = find_block(address, 1);
    REQUIRE(size > 0 && holds_device_range(memory, address, size) && memory->kind == MANAGED);
    return CUDA_SUCCESS;
}

static CUresult check_managed_location(CUdevice device) {
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, device == CU_DEVICE_CPU || is_device(device));
    REQUIRE_OR(CUDA_ERROR_INVALID_DEVICE, settings.concurrent_managed_access);
    return CUDA_SUCCESS;
}

CUresult fake_cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice to, CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    TRY(check_managed_range(address, size));
    return check_managed_location(to);
}

CUresult fake_cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device) {
    ENTER();
    REQUIRE_CONTEXT();
    TRY(check_managed_range(address, size));
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: return CUDA_SUCCESS;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY: return check_managed_location(device);
    default: violation("advice %d is not modelled", advice);
    }
}

static CUmemorytype memory_type_of(const block *memory) {
    return is_page_locked(memory) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

// Memory that the driver does not know has null attributes.
static void describe_pointer(CUdeviceptr address, CUpointer_attribute attribute, void *value) {
    const block *memory = find_block(address, 1);
    const block none = {.device = CU_DEVICE_INVALID};
    const block *known = memory ? memory : &none;
    const uint64_t host = (uintptr_t)known->bytes;
    const uint64_t start = holds_host_range(memory, address, 1) ? host : known->device_address;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = memory ? memory_type_of(memory) : 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = memory ? known->device_address + (address - start) : 0;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(void **)value =
            memory && !is_on_device(memory) ? known->bytes + (address - start) : nullptr;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)value = known->kind == MANAGED; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = known->device; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = known->size; break;
    default: violation("pointer attribute %d is not modelled", attribute);
    }
}

CUresult fake_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr address) {
    ENTER();
    for (unsigned i = 0; i < count; i++) {
        describe_pointer(address, attributes[i], values[i]);
    }
    return CUDA_SUCCESS;
}
