// The hardware that the stand-in pretends to have, chosen by environment variables.
#include <stdlib.h>

#include "driver.h"

driver_settings settings;

static int setting(const char *variable, int fallback) {
    const char *text = getenv(variable); // NOLINT(concurrency-mt-unsafe): read once, at load
    return text ? (int)strtol(text, nullptr, 10) : fallback;
}

// As with the real driver, the list ends at the first entry that is not a device.
static void choose_devices(const char *list) {
    const int installed = settings.device_count;
    settings.device_count = 0;
    for (char *end = nullptr; settings.device_count < installed; list = end + (*end == ',')) {
        const long device = strtol(list, &end, 10);
        if (end == list || device < 0 || device >= installed) {
            return;
        }
        settings.physical_devices[settings.device_count++] = (int)device;
    }
}

[[gnu::constructor]] static void read_settings(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"); // NOLINT(concurrency-mt-unsafe)
    const bool hidden = visible && !*visible;
    settings = (driver_settings){
        .version = setting("FAKE_CUDA_VERSION", 12080),
        .init_result = setting("FAKE_CUDA_INIT_RESULT", hidden ? CUDA_ERROR_NO_DEVICE : 0),
        .device_count = (int)gb_min(setting("FAKE_CUDA_DEVICES", MAX_DEVICES), MAX_DEVICES),
        .architecture = setting("FAKE_CUDA_ARCHITECTURE", 90),
        .peer_access = setting("FAKE_CUDA_PEER_ACCESS", true),
        .memory_pools = setting("FAKE_CUDA_MEMORY_POOLS", true),
        .concurrent_managed_access = setting("FAKE_CUDA_CONCURRENT_MANAGED_ACCESS", true),
        .alias_registered = setting("FAKE_CUDA_ALIAS_REGISTERED", false),
        .device_bytes = setting("FAKE_CUDA_DEVICE_MIB", 16384) * GB_MIB,
        .pinned_bytes = setting("FAKE_CUDA_PINNED_MIB", 16384) * GB_MIB,
        .managed_bytes = setting("FAKE_CUDA_MANAGED_MIB", 16384) * GB_MIB,
    };
    choose_devices(visible ? visible : "0,1");
}
