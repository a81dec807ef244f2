// A stand-in libcuda.so.1 that takes every liberty the documentation allows the real one, so that
// code which only works by luck fails here every time.
//
// - Device addresses fault when the host touches them, are never reused, and start out poisoned.
// - A stream runs nothing until something waits for it.
// - A bad argument is refused with an error code, and the reason is printed.
// - What the real driver would not notice, or not survive, prints its cause and aborts.
//
// One lock guards all state. Entry points take it with ENTER, and everything else assumes it held.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "backend/cuda_symbols.h"
#include "common/prelude.h"

#define EXPORT [[gnu::visibility("default")]]

// What only the tests call, in the role of another library.
#define FOREIGN_SYMBOLS(X)                \
    X(cuMemcpyAsync, 4000)                \
    X(cuLaunchHostFunc, 10000)            \
    X(cuStreamWaitValue32, 11070)         \
    X(cuStreamBeginCapture, 10010)        \
    X(cuStreamEndCapture, 10000)          \
    X(cuGraphInstantiateWithFlags, 11040) \
    X(cuGraphLaunch, 10000)
#define ALL_SYMBOLS(X) GB_CUDA_SYMBOLS(X) GB_CUDA_NEWER_SYMBOLS(X) FOREIGN_SYMBOLS(X)

// Each entry point is declared from NVIDIA's type for the version that gpubuf asks for.
#define DECLARE_ENTRY_POINT(name, version) typeof(*(PFN_##name##_v##version)0) fake_##name;
ALL_SYMBOLS(DECLARE_ENTRY_POINT)

enum { MAX_DEVICES = 2, MAX_PITCH = INT32_MAX, MAX_SHARED_BYTES = 48 * GB_KIB };

enum {
    TEXTURE_ALIGNMENT = 512,
    TEXTURE_PITCH_ALIGNMENT = 32,
    MAX_TEXTURE_LENGTH = 1 << 28,
    MAX_TEXTURE_WIDTH = 131072,
    MAX_TEXTURE_HEIGHT = 65000,
    MAX_TEXTURE_PITCH = 2097120,
};

// settings.c

typedef struct {
    int version;
    CUresult init_result;
    int device_count;
    int physical_devices[MAX_DEVICES]; // by ordinal, as CUDA_VISIBLE_DEVICES lists them
    int architecture;                  // 90 for compute capability 9.0
    bool peer_access, memory_pools, concurrent_managed_access;
    bool alias_registered; // registered memory has a device address of its own
    int64_t device_bytes, pinned_bytes, managed_bytes;
} driver_settings;

extern driver_settings settings;

// errors.c

void explain_refusal(const char *call, const char *condition);
[[noreturn, gnu::format(printf, 1, 2)]] void violation(const char *format, ...);
void *zeroed(size_t size);

#define TRY(call)                      \
    do {                               \
        const CUresult tried = (call); \
        if (tried != CUDA_SUCCESS) {   \
            return tried;              \
        }                              \
    } while (0)
#define REQUIRE_OR(error, condition)               \
    do {                                           \
        if (!(condition)) {                        \
            explain_refusal(__func__, #condition); \
            return error;                          \
        }                                          \
    } while (0)
#define REQUIRE(condition) REQUIRE_OR(CUDA_ERROR_INVALID_VALUE, condition)

// entry.c

// Once it is set, calls fail with it and queued work never runs.
extern CUresult sticky_error;

int lock_driver(void);
void unlock_driver(const int *guard);
void pause_unlocked(void);
const char *name_of(const char *function); // the driver's, for the __func__ of an entry point
CUresult begin_call(const char *function);
void reset_call_counts(void);

#define LOCK_SCOPE() [[gnu::cleanup(unlock_driver)]] const int guard = lock_driver()
#define ENTER()   \
    LOCK_SCOPE(); \
    TRY(begin_call(__func__))

// context.c

// A device's primary context, the only sort there is.
struct CUctx_st {
    int device;
    bool retained;
    bool reaches[MAX_DEVICES]; // peer access to plain allocations
};

bool is_initialized(void);
bool is_device(int device);
CUcontext current_context(void); // nullptr if there is none

#define REQUIRE_CONTEXT() REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, current_context() != nullptr)

// stream.c and queue.c

// The head of a heap block that describes one piece of queued work. The stream frees it.
typedef struct work {
    bool (*is_ready)(struct work *self);               // nullptr if it waits for nothing
    void (*run)(struct work *self, CUcontext context); // nullptr if it only waits
    uint64_t serial; // its place in the order of submission, over all streams
    struct work *next;
} work;

CUresult check_stream(CUstream stream);
// For a call that a graph cannot record.
CUresult check_running_stream(CUstream stream, const char *function);
void enqueue(CUstream stream, work *item);
void run_unstalled_work(void);

// capture.c

CUresult check_safe_during_capture(const char *function);

// meter.c

typedef enum { UPLOAD, DOWNLOAD, PEER, LOCAL, DIRECTION_COUNT } direction;
typedef enum { DEVICE_MEMORY, PINNED_MEMORY, MANAGED_MEMORY, RESOURCE_COUNT } resource;

extern int64_t moved_bytes[DIRECTION_COUNT];
extern int64_t held_handles; // streams, events, textures and opened memory of other processes

// `device` only matters for device memory.
int64_t available_bytes(resource what, int device);
CUresult take_bytes(resource what, int device, size_t size);
void return_bytes(resource what, int device, size_t size);
