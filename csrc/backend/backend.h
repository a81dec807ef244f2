// All that the core knows about devices. Every call is thread-safe.
#pragma once

#include "backend/kernel_args.h"
#include "common/status.h"

enum {
    GB_MAX_GPUS = 64,
    GB_MAX_DEVICES = GB_MAX_GPUS + 1, // the last one is the CPU
    GB_BLOCK_ALIGNMENT = 256,         // of all that a backend allocates
};
constexpr int64_t GB_HUGE_PAGE = 2 * GB_MIB;

typedef enum {
    GB_HEAP_DEVICE,
    GB_HEAP_SHAREABLE, // device memory from outside any pool, which IPC and MPI can use
    GB_HEAP_PINNED,
    GB_HEAP_MANAGED,
    GB_HEAP_HOST,
    GB_HEAP_COUNT,
} gb_heap;

typedef enum { GB_READ_MOSTLY, GB_PREFERRED_LOCATION, GB_ACCESSED_BY } gb_advice;

// A range of addresses, on the host or on a device: they share one address space.
typedef struct {
    uintptr_t start;
    int64_t size;
} gb_range;

GB_INLINE bool gb_ranges_meet(gb_range a, gb_range b) {
    return a.start < b.start + b.size && b.start < a.start + a.size;
}

GB_INLINE bool gb_range_covers(gb_range outer, gb_range inner) {
    return outer.start <= inner.start && inner.start + inner.size <= outer.start + outer.size;
}

typedef struct {
    char bytes[16];
} gb_uuid;

typedef struct gb_device gb_device;

typedef struct {
    gb_status (*allocate)(const gb_device *, gb_heap, int64_t size, uintptr_t *out_start);
    // Nothing may be using the block.
    gb_status (*release)(const gb_device *, gb_heap, gb_range block);
    // Hands back what the backend itself holds on to.
    gb_status (*trim)(const gb_device *);
    // Only hands back what is beyond its bound.
    gb_status (*settle)(const gb_device *);
    // Waits for all work on the device, whoever queued it.
    gb_status (*wait)(const gb_device *);
    gb_status (*free_bytes)(const gb_device *, int64_t *out_bytes);
    // What `trim` would hand back, or nearly.
    gb_status (*idle_bytes)(const gb_device *, int64_t *out_bytes);
    gb_status (*prefetch)(const gb_device *, gb_range managed, const gb_device *to);
    gb_status (*advise)(const gb_device *, gb_range managed, gb_advice, const gb_device *about,
                        bool enable);
} gb_backend;

struct gb_device {
    const gb_backend *backend;
    int index; // a GPU's ordinal; below GB_MAX_DEVICES
    char id[16];
    char name[256];
    gb_uuid uuid; // unlike the index, the same in every process
    int64_t memory_bytes;
    bool has_pool;  // so releasing from GB_HEAP_DEVICE never blocks
    bool maps_host; // kernels can address pinned memory
    bool has_managed;
    bool concurrent_managed; // the host may touch managed memory while kernels run
    bool records_all_work;   // gb_event_record_all is available
    int64_t max_pitch;
};

// Keeps every heap in ordinary memory. Blocks of a huge page or more are aligned to one.
const gb_device *gb_cpu(void);

GB_INLINE bool gb_is_gpu(const gb_device *device) {
    return device->index < GB_MAX_GPUS;
}

// Finding GPUs

// Starts the driver at the first call. No driver, or no visible GPU, is a count of 0.
gb_status gb_gpu_count(int *out_count);
// Whether that first call is over.
bool gb_driver_was_tried(void);
// The following need a successful gb_gpu_count.
const gb_device *gb_gpu(int ordinal);
// The ordinal of this thread's current context, or 0 without one.
int gb_gpu_current(void);
// Which driver was found, or why none is used.
const char *gb_gpu_summary(void);

// Whether any library in this process has started the driver, and a GPU can be used. It never
// starts the driver itself, so that a program which only has host arrays can still fork.
bool gb_cuda_is_running(void);

// Whether a call has met a sticky error, such as a kernel's illegal address. CUDA has then dropped
// the work that was queued, and is of no more use to this process. Neither asks the driver.
bool gb_gpus_are_lost(void);
gb_status gb_fail_as_lost(void);

// A bit for each GPU.
typedef uint64_t gb_gpu_set;
constexpr gb_gpu_set GB_ALL_GPUS = UINT64_MAX;

// Empty for nullptr and for the CPU.
GB_INLINE gb_gpu_set gb_set_of(const gb_device *device) {
    return device && gb_is_gpu(device) ? (gb_gpu_set)1 << device->index : 0;
}

// Removes the first GPU from a set that is not empty.
GB_INLINE const gb_device *gb_take_gpu(gb_gpu_set *set) {
    const int ordinal = __builtin_ctzll(*set);
    *set &= *set - 1;
    return gb_gpu(ordinal);
}

// The GPUs that any library in this process has started to use. Starts nothing.
gb_gpu_set gb_gpus_active(void);

// Memory

// No pool keeps idle memory while it is larger than this, from its next allocation or trim on.
void gb_gpu_limit_pools(int64_t bytes);

// Fails with GB_BAD_VALUE if part of the range is locked already.
gb_status gb_gpu_lock_pages(const gb_device *, gb_range, bool read_only);
gb_status gb_gpu_unlock_pages(const gb_device *, gb_range);
// The address at which kernels see pinned memory.
gb_status gb_gpu_mapped_address(const gb_device *, uintptr_t host, uintptr_t *out_address);
// Lets `reader` reach the memory of `owner`, if the hardware can.
gb_status gb_gpu_connect(const gb_device *reader, const gb_device *owner, bool *out_connected);

// What the driver knows about an address.
typedef struct {
    const gb_device *device; // nullptr for ordinary memory, and then the rest is unset
    gb_heap heap;            // device, pinned or managed
    gb_range block;
    uintptr_t host_address; // another, if this is where kernels see page-locked memory
} gb_pointer_info;

gb_status gb_gpu_inspect(uintptr_t address, gb_pointer_info *out_info);

// Memory of other processes

typedef struct {
    char bytes[64];
} gb_ipc_handle;

// For a block of GB_HEAP_SHAREABLE, which must not be released while any process has it open.
gb_status gb_gpu_export(const gb_device *, uintptr_t start, gb_ipc_handle *out_handle);
// Maps a block of another process. Imports of one block are counted, and have the same address.
gb_status gb_gpu_import(const gb_device *, const gb_ipc_handle *, uintptr_t *out_start);
// Nothing may be using the import.
gb_status gb_gpu_close_import(const gb_device *, uintptr_t start);

// Textures

typedef struct {
    uintptr_t address; // for kernels
    gb_number number;  // of each channel: an integer of up to 32 bits, float16 or float32
    int channels;
    int64_t width, height, pitch; // a height of 0 makes it 1-D
} gb_texture_shape;

typedef struct {
    int64_t alignment, pitch_alignment;
    int64_t width, height, pitch; // at most
} gb_texture_limits;

gb_status gb_gpu_texture_limits(const gb_device *, const gb_texture_shape *,
                                gb_texture_limits *out);
gb_status gb_gpu_texture_create(const gb_device *, const gb_texture_shape *, uint64_t *out_handle);
// Nothing may be using it.
gb_status gb_gpu_texture_destroy(const gb_device *, uint64_t handle);

// Queuing work. These calls are made inside GB_ENTER, for the device that owns the stream.

typedef struct gb_gpu_scope {
    const gb_device *device; // nullptr unless it is entered
    int capture_mode;
    struct gb_gpu_scope *outer;
} gb_gpu_scope;

gb_status gb_gpu_enter(const gb_device *, gb_gpu_scope *scope);
void gb_gpu_leave(gb_gpu_scope *scope);

// Makes a call with the context and the capture mode that this thread had before any GB_ENTER.
gb_status gb_outside_gpus(gb_status (*call)(void *), void *context);

// Makes the device current until the end of the enclosing block.
#define GB_ENTER(device)                             \
    GB_SCOPED(gb_gpu_leave) gb_gpu_scope scope = {}; \
    GB_TRY(gb_gpu_enter(device, &scope))

typedef struct CUstream_st *gb_stream;
typedef struct CUevent_st *gb_event;

typedef enum { GB_TO_DEVICE, GB_TO_HOST, GB_ON_DEVICE } gb_direction;

// A box of bytes for the copy engine. Pitches are at least `width`; heights are at least `rows`.
typedef struct {
    gb_direction direction;
    int64_t width, rows, planes;
    struct {
        uintptr_t start;
        int64_t pitch, height;
    } dst, src;
} gb_dma_box;

typedef struct {
    gb_kernel kernel;
    uint32_t blocks, shared_bytes;
    union {
        gb_strided_args strided;
        gb_batch_args batch;
        gb_bundle_args bundle;
        gb_tile_args tiles;
    } args;
} gb_launch;

// The handles that mean a default stream of whichever device is current.
enum { GB_NULL_STREAM, GB_LEGACY_STREAM, GB_PER_THREAD_STREAM };

GB_INLINE bool gb_is_default_stream(gb_stream stream) {
    return (uintptr_t)stream <= GB_PER_THREAD_STREAM;
}

// The handle by which DLPack knows a stream.
GB_INLINE gb_stream gb_explicit_stream(gb_stream stream) {
    return stream ? stream : (gb_stream)GB_LEGACY_STREAM;
}

// For any stream but a default one. It needs no GB_ENTER.
gb_status gb_stream_device(gb_stream, const gb_device **out_device);

gb_status gb_stream_create(int priority, gb_stream *out_stream);
// Its queued work still runs.
gb_status gb_stream_destroy(gb_stream);
// A number that no other stream ever has, though handles are reused.
gb_status gb_stream_id(gb_stream, uint64_t *out_id);
// Fails with GB_BAD_VALUE if work queued now would go into a CUDA graph instead of running.
gb_status gb_stream_refuse_capture(gb_stream);
gb_status gb_stream_transfer(gb_stream, const gb_dma_box *);
gb_status gb_stream_launch(const gb_device *, gb_stream, gb_launch *);
// Holds back what is queued from now on. The event may be another device's.
gb_status gb_stream_follow(gb_stream, gb_event);
gb_status gb_stream_poll(gb_stream, bool *out_idle);
gb_status gb_stream_wait(gb_stream);

// Events last as long as the process.
gb_status gb_event_create(bool timed, gb_event *out_event);
gb_status gb_event_record(gb_event, gb_stream);
// Covers the work on every stream of the device, whoever queued it.
gb_status gb_event_record_all(gb_event, const gb_device *);
gb_status gb_event_poll(gb_event, bool *out_done);
// Both are timed, and done.
gb_status gb_event_seconds(gb_event earlier, gb_event later, double *out_seconds);
