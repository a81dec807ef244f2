// Decides whether running work may touch an address.
#include "memory.h"

direction route_to(const block *memory, CUcontext context, bool writes) {
    if (!memory || is_page_locked(memory)) {
        return writes ? DOWNLOAD : UPLOAD;
    }
    return is_on_device(memory) && memory->device != context->device ? PEER : LOCAL;
}

const block *live_block(const char *user, uint64_t address, size_t size) {
    const block *memory = find_block(address, 1);
    if (!holds_device_range(memory, address, size) && !holds_host_range(memory, address, size)) {
        violation("%s touches %zu bytes at %#lx, which are out of bounds or freed", user, size,
                  address);
    }
    if (memory->awaits_allocation) {
        violation("%s touches %#lx before the stream that allocates it got there", user, address);
    }
    if (is_imported(memory)) {
        check_exporter_lives(user, memory);
    }
    return memory;
}

void check_access(const char *user, const block *memory, bool writes) {
    if (writes && memory && (memory->flags & CU_MEMHOSTREGISTER_READ_ONLY)) {
        violation("%s writes to %p, which is registered read-only", user, (void *)memory->bytes);
    }
}

static bool can_kernel_reach(const block *memory, CUcontext context) {
    const bool own = memory->device == context->device;
    switch (memory->kind) {
    case PLAIN: return own || (context->reaches[memory->device] && !is_imported(memory));
    case POOLED: return is_pool_accessible(memory->pool, context->device);
    case REGISTERED:
        return (memory->flags & CU_MEMHOSTREGISTER_DEVICEMAP) &&
               (own || (memory->flags & CU_MEMHOSTREGISTER_PORTABLE));
    default: return true;
    }
}

void attach_operand(operand *side, uint64_t address, size_t size) {
    const block *memory = live_block(side->user, address, size);
    if (!holds_device_range(memory, address, size)) {
        violation("%s uses the host address %#lx of registered memory", side->user, address);
    }
    if (!can_kernel_reach(memory, side->context)) {
        violation("%s on device %d has no access to %#lx", side->user, side->context->device,
                  address);
    }
    check_access(side->user, memory, side->writes);
    side->memory = memory;
    side->route = route_to(memory, side->context, side->writes);
}

void misaligned(const operand *side, uint64_t address, size_t alignment) {
    violation("%s makes a misaligned access of %zu bytes at %#lx", side->user, alignment, address);
}
