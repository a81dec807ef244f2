// Stream handles, and waits on the host. The default streams lack the implicit waits that real ones
// have for each other, which could only hide a missing wait.
#include "memory.h"
#include "queue.h"

struct CUstream_st {
    queue *line; // nullptr once destroyed
};

static queue *legacy_queues[MAX_DEVICES];
static thread_local queue *per_thread_queues[MAX_DEVICES];
// A handle that was destroyed with work pending goes to the next new stream, where it can be
// mistaken for the old one. The others stay dead, so that their use is caught.
static CUstream recycled;

static bool is_default(CUstream stream) {
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

queue *queue_of(CUstream stream) {
    if (!is_default(stream)) {
        if (!stream->line) {
            violation("the stream %p is used after cuStreamDestroy", (void *)stream);
        }
        return stream->line;
    }
    queue **queues = stream == CU_STREAM_PER_THREAD ? per_thread_queues : legacy_queues;
    queue **line = &queues[current_context()->device];
    if (!*line) {
        *line = create_queue(current_context());
    }
    return *line;
}

CUresult check_stream(CUstream stream) {
    REQUIRE_CONTEXT();
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, queue_of(stream)->context == current_context());
    return CUDA_SUCCESS;
}

CUresult check_running_stream(CUstream stream, const char *function) {
    TRY(check_stream(stream));
    return check_not_captured(end_of_queue(queue_of(stream)), function);
}

void enqueue(CUstream stream, work *item) {
    append(destination_for(queue_of(stream)), item);
}

// Any priority will do: the real driver clamps it.
CUresult fake_cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
    ENTER();
    REQUIRE_CONTEXT();
    // Any other stream would wait for whatever a foreign library puts on the legacy stream.
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = recycled ? recycled : zeroed(sizeof **stream);
    recycled = nullptr;
    held_handles++;
    (*stream)->line = create_queue(current_context());
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamDestroy(CUstream stream) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, !is_default(stream));
    TRY(check_running_stream(stream, __func__));
    if (stream->line->first) {
        recycled = stream;
    }
    stream->line = nullptr;
    held_handles--;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER();
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, !is_default(stream) || current_context());
    *context = queue_of(stream)->context;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamGetId(CUstream stream, unsigned long long *id) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    *id = queue_of(stream)->id;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamQuery(CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    queue *line = queue_of(stream);
    return query(end_of_queue(line), &line->queried);
}

CUresult fake_cuStreamSynchronize(CUstream stream) {
    ENTER();
    TRY(check_running_stream(stream, __func__));
    TRY(finish(end_of_queue(queue_of(stream))));
    trim_pools_to_threshold();
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxSynchronize(void) {
    ENTER();
    REQUIRE_CONTEXT();
    const milestone everything = end_of_context(current_context());
    TRY(check_not_captured(everything, __func__));
    TRY(finish(everything));
    trim_pools_to_threshold();
    return CUDA_SUCCESS;
}

EXPORT bool fake_has_pending_work(CUstream stream) {
    LOCK_SCOPE();
    if (is_default(stream) && !current_context()) {
        violation("a default stream needs a current context");
    }
    return queue_of(stream)->first != nullptr;
}
