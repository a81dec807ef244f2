// The two ways in which the host can hold a stream up.
#include <pthread.h>
#include <stdatomic.h>

#include "memory.h"

typedef struct {
    work base;
    CUdeviceptr address;
    uint32_t value;
} flag_work;

typedef struct {
    work base;
    CUhostFn function;
    void *argument;
    bool started;
    atomic_bool returned;
} host_work;

static bool is_flag_raised(work *self) {
    const flag_work *item = (flag_work *)self;
    const block *memory = live_block("cuStreamWaitValue32", item->address, sizeof item->value);
    const _Atomic uint32_t *flag =
        (void *)(memory->bytes + (item->address - memory->device_address));
    return (int32_t)(*flag - item->value) >= 0;
}

CUresult fake_cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                  unsigned flags) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    REQUIRE(flags == CU_STREAM_WAIT_VALUE_GEQ && address % sizeof value == 0);
    REQUIRE(holds_device_range(find_block(address, 1), address, sizeof value));
    flag_work *item = zeroed(sizeof *item);
    *item = (flag_work){{.is_ready = is_flag_raised}, address, value};
    enqueue(stream, &item->base);
    return CUDA_SUCCESS;
}

static void *call_function(void *self) {
    host_work *item = self;
    item->function(item->argument);
    item->returned = true;
    return nullptr;
}

// The function gets a thread of its own, since it may wait for one that is calling the driver.
static bool has_function_returned(work *self) {
    host_work *item = (host_work *)self;
    if (!item->started) {
        item->started = true;
        pthread_t thread = 0;
        if (pthread_create(&thread, nullptr, call_function, item) != 0) {
            violation("no thread for a host function");
        }
        pthread_detach(thread);
    }
    return item->returned;
}

CUresult fake_cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    host_work *item = zeroed(sizeof *item);
    item->base.is_ready = has_function_returned;
    item->function = function;
    item->argument = argument;
    enqueue(stream, &item->base);
    return CUDA_SUCCESS;
}
