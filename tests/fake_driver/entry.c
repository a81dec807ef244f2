// What all entry points share: being looked up, locked, counted, and failed on request.
#include <pthread.h>
#include <time.h>

#include "driver.h"

typedef struct {
    const char *name;
    int version;
    void *function;
    int64_t calls;
} entry_point;

#define LIST_ENTRY_POINT(name, version) {#name, version, (void *)fake_##name, 0},
static entry_point entry_points[] = {ALL_SYMBOLS(LIST_ENTRY_POINT)};

static struct {
    bool armed, persistent;
    const entry_point *target; // nullptr for any
    int64_t calls_to_pass, failures;
    CUresult error;
} fault;

CUresult sticky_error;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool forked_after_init;

static void note_fork(void) {
    forked_after_init = is_initialized();
}

[[gnu::constructor]] static void watch_for_fork(void) {
    pthread_atfork(nullptr, nullptr, note_fork);
}

int lock_driver(void) {
    if (forked_after_init) {
        violation("called in a child that was forked after cuInit");
    }
    return pthread_mutex_lock(&mutex);
}

void unlock_driver(const int *) {
    pthread_mutex_unlock(&mutex);
}

// A stream can be held up by a flag in memory, which nothing announces, so waiting is polling.
void pause_unlocked(void) {
    pthread_mutex_unlock(&mutex);
    nanosleep(&(struct timespec){.tv_nsec = 200000}, nullptr);
    pthread_mutex_lock(&mutex);
}

const char *name_of(const char *function) {
    return function + strlen("fake_");
}

static entry_point *find_entry_point(const char *name) {
    for (int i = 0; i < GB_COUNT_OF(entry_points); i++) {
        if (strcmp(entry_points[i].name, name) == 0) {
            return &entry_points[i];
        }
    }
    return nullptr;
}

static entry_point *entry_point_named(const char *name) {
    entry_point *entry = find_entry_point(name);
    if (!entry) {
        violation("there is no function %s", name);
    }
    return entry;
}

EXPORT CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion,
                                    cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *symbolStatus) {
    REQUIRE(cudaVersion <= settings.version);
    REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    const entry_point *entry = find_entry_point(symbol);
    if (entry && entry->version != cudaVersion) {
        violation("%s has the signature of version %d, not %d", symbol, entry->version,
                  cudaVersion);
    }
    *pfn = entry ? entry->function : nullptr;
    if (symbolStatus) {
        *symbolStatus = entry ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return CUDA_SUCCESS;
}

#define IS(entry, name) ((entry)->function == (void *)fake_##name)

// These only change the calling thread's own state, and do not fail when used in pairs.
static bool is_infallible(const entry_point *entry) {
    return IS(entry, cuCtxPopCurrent) || IS(entry, cuThreadExchangeStreamCaptureMode);
}

static bool is_needed_to_wait(const entry_point *entry) {
    return IS(entry, cuCtxSynchronize) || IS(entry, cuStreamSynchronize) ||
           IS(entry, cuEventQuery) || IS(entry, cuStreamQuery) || IS(entry, cuCtxPushCurrent);
}

static CUresult inject_fault(const entry_point *entry) {
    const bool targeted = fault.target ? fault.target == entry : !is_infallible(entry);
    if (!fault.armed || !targeted || fault.calls_to_pass-- > 0) {
        return CUDA_SUCCESS;
    }
    fault.armed = fault.persistent;
    fault.failures++;
    if (fault.error == CUDA_ERROR_ILLEGAL_ADDRESS) {
        sticky_error = fault.error;
    } else if (is_needed_to_wait(entry)) {
        // A real context that cannot be waited for is dead, and touches no memory afterwards.
        run_unstalled_work();
    }
    return fault.error;
}

CUresult begin_call(const char *function) {
    entry_point *entry = entry_point_named(name_of(function));
    entry->calls++;
    REQUIRE_OR(CUDA_ERROR_NOT_INITIALIZED,
               is_initialized() || IS(entry, cuInit) || IS(entry, cuDriverGetVersion));
    TRY(check_safe_during_capture(function));
    TRY(is_infallible(entry) || IS(entry, cuCtxPushCurrent) ? CUDA_SUCCESS : sticky_error);
    return inject_fault(entry);
}

void reset_call_counts(void) {
    for (int i = 0; i < GB_COUNT_OF(entry_points); i++) {
        entry_points[i].calls = 0;
    }
}

EXPORT int64_t fake_calls(const char *name) {
    LOCK_SCOPE();
    if (name) {
        return entry_point_named(name)->calls;
    }
    int64_t total = 0;
    for (int i = 0; i < GB_COUNT_OF(entry_points); i++) {
        total += entry_points[i].calls;
    }
    return total;
}

EXPORT void fake_fail(const char *name, int64_t nth, bool persistent, CUresult error) {
    LOCK_SCOPE();
    fault.armed = true;
    fault.persistent = persistent;
    fault.target = name ? entry_point_named(name) : nullptr;
    fault.calls_to_pass = nth - 1;
    fault.failures = 0;
    fault.error = error;
}

EXPORT void fake_stop_failing(void) {
    LOCK_SCOPE();
    fault.armed = false;
}

EXPORT int64_t fake_failures(void) {
    LOCK_SCOPE();
    return fault.failures;
}
