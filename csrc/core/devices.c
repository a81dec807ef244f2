#include "core/devices.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

static thread_local const gb_device *chosen;

gb_status gb_device_by_ordinal(int64_t ordinal, const gb_device **out) {
    if (ordinal < 0) {
        return GB_FAIL(GB_BAD_VALUE, "device must not be negative, but is %" PRId64, ordinal);
    }
    int count = 0;
    GB_TRY(gb_gpu_count(&count));
    if (count == 0) {
        return GB_FAIL(GB_DEVICE_FAILED, "there is no device cuda:%" PRId64 ": %s", ordinal,
                       gb_gpu_summary());
    }
    if (ordinal >= count) {
        return GB_FAIL(GB_DEVICE_FAILED,
                       "there is no device cuda:%" PRId64 ": the last visible GPU is cuda:%d",
                       ordinal, count - 1);
    }
    *out = gb_gpu((int)ordinal);
    return GB_OK;
}

gb_status gb_device_by_name(const char *name, const char *what, const gb_device **out) {
    static const char prefix[] = "cuda:";
    if (strcmp(name, gb_cpu()->id) == 0) {
        *out = gb_cpu();
        return GB_OK;
    }
    const char *digits = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
    char *end = nullptr;
    const int64_t ordinal = strtoll(digits, &end, 10);
    if (*digits < '0' || *digits > '9' || *end != '\0') {
        return GB_FAIL(GB_BAD_VALUE, "%s must be a GPU's number, 'cuda:N' or 'cpu', not '%.100s'",
                       what, name);
    }
    return gb_device_by_ordinal(ordinal, out);
}

// Read once: searching the environment would take longer than a warm allocation.
static gb_status device_from_environment(const gb_device **out) {
    static _Atomic(const gb_device *) device;
    static atomic_bool known;
    if (!known) {
        const char *name = getenv("GPUBUF_DEVICE"); // NOLINT(concurrency-mt-unsafe)
        if (name && *name) {
            GB_TRY(gb_device_by_name(name, "GPUBUF_DEVICE", out));
            device = *out;
        }
        known = true;
    }
    *out = device;
    return GB_OK;
}

gb_status gb_device_check(const gb_device *device) {
    int count = 0;
    return gb_is_gpu(device) ? gb_gpu_count(&count) : GB_OK;
}

gb_status gb_default_device(const gb_device **out) {
    *out = chosen;
    if (!*out) {
        GB_TRY(device_from_environment(out));
    }
    if (*out) {
        return gb_device_check(*out);
    }
    int count = 0;
    GB_TRY(gb_gpu_count(&count));
    *out = count > 0 ? gb_gpu(gb_gpu_current()) : gb_cpu();
    return GB_OK;
}

void gb_choose_device(const gb_device *device) {
    chosen = device;
}
