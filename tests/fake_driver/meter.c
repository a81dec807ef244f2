// Counts the bytes that are held and moved, and enforces the size of each memory.
#include "driver.h"

int64_t moved_bytes[DIRECTION_COUNT];
int64_t held_handles;

static int64_t held[RESOURCE_COUNT], peak[RESOURCE_COUNT], held_on_device[MAX_DEVICES];

int64_t available_bytes(resource what, int device) {
    switch (what) {
    case DEVICE_MEMORY: return settings.device_bytes - held_on_device[device];
    case PINNED_MEMORY: return settings.pinned_bytes - held[what];
    default: return settings.managed_bytes - held[what];
    }
}

static void add_held(resource what, int device, int64_t change) {
    held[what] += change;
    peak[what] = gb_max(peak[what], held[what]);
    if (what == DEVICE_MEMORY) {
        held_on_device[device] += change;
    }
}

CUresult take_bytes(resource what, int device, size_t size) {
    if (size > (size_t)available_bytes(what, device)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    add_held(what, device, (int64_t)size);
    return CUDA_SUCCESS;
}

void return_bytes(resource what, int device, size_t size) {
    add_held(what, device, -(int64_t)size);
}

EXPORT void fake_reset_counters(void) {
    LOCK_SCOPE();
    reset_call_counts();
    memset(moved_bytes, 0, sizeof moved_bytes);
    memcpy(peak, held, sizeof peak);
}

EXPORT int64_t fake_moved_bytes(direction way) {
    LOCK_SCOPE();
    return moved_bytes[way];
}

EXPORT int64_t fake_held_bytes(resource what) {
    LOCK_SCOPE();
    return held[what];
}

EXPORT int64_t fake_held_handles(void) {
    LOCK_SCOPE();
    return held_handles;
}

EXPORT int64_t fake_peak_bytes(resource what) {
    LOCK_SCOPE();
    return peak[what];
}
