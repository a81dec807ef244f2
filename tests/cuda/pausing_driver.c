// A libcuda.so.1 that passes each call on to another, and then holds the caller until the
// test resumes it. So a test can act while another thread is inside any one of gpubuf's calls.
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/cuda_symbols.h"

// The test names the process that pauses, and raises `resumed` to `paused`.
// NOLINTBEGIN(misc-use-internal-linkage): it does so through ctypes
atomic_int pausing_process, paused, resumed;
const char *_Atomic paused_in;
// NOLINTEND(misc-use-internal-linkage)

int PyGILState_Check(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *thread);

// The test needs the GIL to act. Its own thread, the main one, is never held.
static void pause_in(const char *name) {
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    if (pausing_process != getpid() || gettid() == getpid()) {
        return;
    }
    const int has_gil = PyGILState_Check();
    // Other threads run beside any question about a pointer, so letting them changes nothing.
    if (has_gil && strcmp(name, "cuPointerGetAttributes") != 0) {
        return;
    }
    void *thread = has_gil ? PyEval_SaveThread() : nullptr;
    pthread_mutex_lock(&one_at_a_time);
    paused_in = name;
    paused++;
    while (resumed < paused && pausing_process != 0) {
        usleep(100);
    }
    pthread_mutex_unlock(&one_at_a_time);
    if (thread) {
        PyEval_RestoreThread(thread);
    }
}

// Every argument is an integer or a pointer, and no function has more than these.
typedef uintptr_t word;
#define PARAMETERS \
    word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k
typedef CUresult (*function)(PARAMETERS);

#define DEFINE_RELAY(name, version)                                           \
    static function real_##name;                                              \
    static CUresult relay_##name(PARAMETERS) {                                \
        const CUresult result = real_##name(a, b, c, d, e, f, g, h, i, j, k); \
        pause_in(#name);                                                      \
        return result;                                                        \
    }
GB_CUDA_SYMBOLS(DEFINE_RELAY)
GB_CUDA_NEWER_SYMBOLS(DEFINE_RELAY)

static const struct {
    const char *name;
    function *real, relay;
} relays[] = {
#define LIST_RELAY(name, version) {#name, &real_##name, relay_##name},
    GB_CUDA_SYMBOLS(LIST_RELAY) GB_CUDA_NEWER_SYMBOLS(LIST_RELAY)};

CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus) {
    PFN_cuGetProcAddress_v12000 look_up = nullptr;
    const char *target = getenv("PAUSING_DRIVER_TARGET"); // NOLINT(concurrency-mt-unsafe)
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the test sets it
    *(void **)&look_up = dlsym(dlopen(target, RTLD_NOW), "cuGetProcAddress_v2");
    const CUresult result = look_up(symbol, pfn, cudaVersion, flags, symbolStatus);
    for (size_t n = 0; n < sizeof relays / sizeof *relays && result == CUDA_SUCCESS; n++) {
        if (strcmp(relays[n].name, symbol) == 0) {
            *(void **)relays[n].real = *pfn;
            *pfn = (void *)relays[n].relay;
        }
    }
    pause_in("cuGetProcAddress");
    return result;
}
