// The cuda backend's work: streams, events, transfers and launches.
#include "backend/cuda_driver.h"
#include "backend/kernel_images.h"

static gb_status check_query(const char *call, CUresult result, bool *out_done) {
    *out_done = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? GB_OK : gb_cuda_check(call, result);
}

gb_status gb_stream_create(int priority, gb_stream *out_stream) {
    return GB_CUDA(cuStreamCreateWithPriority, out_stream, CU_STREAM_NON_BLOCKING, priority);
}

gb_status gb_stream_destroy(gb_stream stream) {
    return GB_CUDA(cuStreamDestroy, stream);
}

gb_status gb_stream_id(gb_stream stream, uint64_t *out_id) {
    unsigned long long id = 0;
    GB_TRY(GB_CUDA(cuStreamGetId, stream, &id));
    *out_id = id;
    return GB_OK;
}

gb_status gb_stream_refuse_capture(gb_stream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = gb_cuda.cuStreamIsCapturing_entry(stream, &capture);
    // The legacy stream is implicated in the capture of any blocking stream.
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return GB_FAIL(GB_BAD_VALUE, "the stream is capturing a CUDA graph, which cannot record "
                                     "gpubuf's calls: make this one outside the capture");
    }
    return gb_cuda_check("cuStreamIsCapturing", result);
}

gb_status gb_stream_follow(gb_stream stream, gb_event event) {
    return GB_CUDA(cuStreamWaitEvent, stream, event, CU_EVENT_WAIT_DEFAULT);
}

gb_status gb_stream_poll(gb_stream stream, bool *out_idle) {
    return check_query("cuStreamQuery", gb_cuda.cuStreamQuery_entry(stream), out_idle);
}

gb_status gb_stream_wait(gb_stream stream) {
    return GB_CUDA(cuStreamSynchronize, stream);
}

gb_status gb_event_create(bool timed, gb_event *out_event) {
    return GB_CUDA(cuEventCreate, out_event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
}

gb_status gb_event_record(gb_event event, gb_stream stream) {
    return GB_CUDA(cuEventRecord, event, stream);
}

gb_status gb_event_record_all(gb_event event, const gb_device *device) {
    return GB_CUDA(cuCtxRecordEvent, gb_cuda_gpu_of(device)->context, event);
}

gb_status gb_event_poll(gb_event event, bool *out_done) {
    return check_query("cuEventQuery", gb_cuda.cuEventQuery_entry(event), out_done);
}

gb_status gb_event_seconds(gb_event earlier, gb_event later, double *out_seconds) {
    float milliseconds = 0;
    GB_TRY(GB_CUDA(cuEventElapsedTime, &milliseconds, earlier, later));
    *out_seconds = milliseconds / 1e3;
    return GB_OK;
}

static gb_status transfer_run(gb_stream stream, const gb_dma_box *run) {
    const uintptr_t dst = run->dst.start;
    const uintptr_t src = run->src.start;
    switch (run->direction) {
    case GB_TO_DEVICE: return GB_CUDA(cuMemcpyHtoDAsync, dst, (void *)src, run->width, stream);
    case GB_TO_HOST: return GB_CUDA(cuMemcpyDtoHAsync, (void *)dst, src, run->width, stream);
    default: return GB_CUDA(cuMemcpyDtoDAsync, dst, src, run->width, stream);
    }
}

gb_status gb_stream_transfer(gb_stream stream, const gb_dma_box *box) {
    if (box->rows == 1 && box->planes == 1) {
        return transfer_run(stream, box);
    }
    // The driver reads the host or the device address, whichever the memory type names.
    const CUDA_MEMCPY3D copy = {
        .srcMemoryType = box->direction == GB_TO_DEVICE ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .srcHost = (void *)box->src.start,
        .srcDevice = box->src.start,
        .srcPitch = box->src.pitch,
        .srcHeight = box->src.height,
        .dstMemoryType = box->direction == GB_TO_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .dstHost = (void *)box->dst.start,
        .dstDevice = box->dst.start,
        .dstPitch = box->dst.pitch,
        .dstHeight = box->dst.height,
        .WidthInBytes = box->width,
        .Height = box->rows,
        .Depth = box->planes,
    };
    return GB_CUDA(cuMemcpy3DAsync, &copy, stream);
}

static bool runs_on(const gb_kernel_image *image, int architecture) {
    return image->architecture == 0 ||
           (image->architecture / 10 == architecture / 10 && image->architecture <= architecture);
}

static gb_status load_kernels(gb_cuda_gpu *gpu) {
#define NAME(name) #name,
    static const char *const names[] = {GB_KERNELS(NAME)};
    const gb_kernel_image *image = gb_kernel_images;
    while (!runs_on(image, gpu->architecture)) {
        image++;
    }
    if (!gpu->module) {
        GB_TRY(GB_CUDA(cuModuleLoadData, &gpu->module, image->bytes));
    }
    for (int kernel = 0; kernel < GB_KERNEL_COUNT; kernel++) {
        GB_TRY(GB_CUDA(cuModuleGetFunction, &gpu->kernels[kernel], gpu->module, names[kernel]));
    }
    return GB_OK;
}

gb_status gb_stream_launch(const gb_device *device, gb_stream stream, gb_launch *launch) {
    gb_cuda_gpu *gpu = gb_cuda_gpu_of(device);
    GB_TRY(gb_cuda_set_up(gpu, &gpu->kernels_ready, load_kernels));
    void *parameters[] = {&launch->args};
    return GB_CUDA(cuLaunchKernel, gpu->kernels[launch->kernel], launch->blocks, 1, 1,
                   GB_BLOCK_THREADS, 1, 1, launch->shared_bytes, stream, parameters, nullptr);
}
