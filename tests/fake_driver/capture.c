// Graph capture in global mode, by one stream at a time, and the calls that spoil it. A graph
// takes copies and launches, and can be launched once.
#include <pthread.h>

#include "queue.h"

struct CUgraph_st {
    queue captured;
};

static struct {
    const queue *line; // nullptr outside a capture
    pthread_t thread;
    CUgraph graph;
    const char *spoiler; // the first, which outlasts the capture
} capture;

static thread_local CUstreamCaptureMode thread_mode;

// The documentation gives no list, so this has all that allocates, frees, loads or waits.
static const char *const unsafe_prefixes[] = {
    "cuMemAlloc",     "cuMemFree",           "cuMemHostAlloc", "cuMemHostRegister",
    "cuMemHostUnreg", "cuMemPool",           "cuModule",       "cuStreamQuery",
    "cuEventQuery",   "cuStreamSynchronize", "cuEventElapsed", "cuIpc",
};

static CUresult spoil(const char *function) {
    if (!capture.spoiler) {
        capture.spoiler = name_of(function);
    }
    explain_refusal(function, "that no graph is being captured");
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult check_safe_during_capture(const char *function) {
    const bool restricted = capture.line && (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
                                             (thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                              pthread_equal(capture.thread, pthread_self())));
    for (int i = 0; restricted && i < GB_COUNT_OF(unsafe_prefixes); i++) {
        if (strncmp(name_of(function), unsafe_prefixes[i], strlen(unsafe_prefixes[i])) == 0) {
            return spoil(function);
        }
    }
    return CUDA_SUCCESS;
}

bool is_capturing(const queue *line) {
    return line == capture.line;
}

queue *destination_for(queue *line) {
    return is_capturing(line) ? &capture.graph->captured : line;
}

CUresult check_not_captured(milestone goal, const char *function) {
    const bool captured =
        goal.only ? is_capturing(goal.only) : capture.line && capture.line->context == goal.context;
    return captured ? spoil(function) : CUDA_SUCCESS;
}

CUresult fake_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER();
    REQUIRE(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    const CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER();
    TRY(check_stream(stream));
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (is_capturing(queue_of(stream))) {
        *status = capture.spoiler ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER();
    TRY(check_stream(stream));
    REQUIRE(stream && stream != CU_STREAM_LEGACY);
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL && !capture.line);
    capture.line = queue_of(stream);
    capture.thread = pthread_self();
    capture.graph = zeroed(sizeof *capture.graph);
    capture.spoiler = nullptr;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER();
    TRY(check_stream(stream));
    REQUIRE(is_capturing(queue_of(stream)) && pthread_equal(capture.thread, pthread_self()));
    capture.line = nullptr;
    *graph = capture.spoiler ? nullptr : capture.graph;
    return capture.spoiler ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult fake_cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                          unsigned long long flags) {
    ENTER();
    REQUIRE(graph && flags == 0);
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult fake_cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    queue *captured = &((CUgraph)executable)->captured;
    while (captured->first) {
        work *item = captured->first;
        captured->first = item->next;
        enqueue(stream, item);
    }
    return CUDA_SUCCESS;
}

EXPORT const char *fake_capture_spoiler(void) {
    LOCK_SCOPE();
    return capture.spoiler;
}
