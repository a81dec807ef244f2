// The driver's own copies. Each is a box of rows, which moves when its stream gets there. Only a
// pageable source is read at once, as the real driver stages it.
#include "memory.h"

typedef struct {
    size_t width, height, depth;
} box;

typedef struct {
    CUmemorytype type;
    uint64_t start;
    size_t pitch, slice_pitch;
    bool pageable;
} box_side;

typedef struct {
    work base;
    box extent;
    box_side dst, src;
    uint8_t staged[]; // a pageable source, packed
} copy_work;

static size_t row_count(box extent) {
    return extent.height * extent.depth;
}

static size_t row_offset(const box_side *side, box extent, size_t row) {
    return row / extent.height * side->slice_pitch + row % extent.height * side->pitch;
}

static size_t span_of(const box_side *side, box extent) {
    return row_offset(side, extent, row_count(extent) - 1) + extent.width;
}

static box_side packed_side(CUmemorytype type, uint64_t start, box extent) {
    return (box_side){type, start, extent.width, extent.width * extent.height, false};
}

static void move_rows(uint8_t *to, const box_side *dst, const uint8_t *from, const box_side *src,
                      box extent) {
    for (size_t row = 0; row < row_count(extent); row++) {
        memcpy(to + row_offset(dst, extent, row), from + row_offset(src, extent, row),
               extent.width);
    }
}

// The rows of each side are in ascending order, so one merging pass finds any overlap.
static bool rows_overlap(const box_side *dst, const box_side *src, box extent) {
    size_t dst_row = 0;
    size_t src_row = 0;
    while (dst_row < row_count(extent) && src_row < row_count(extent)) {
        const uint64_t to = dst->start + row_offset(dst, extent, dst_row);
        const uint64_t from = src->start + row_offset(src, extent, src_row);
        if (to + extent.width <= from) {
            dst_row++;
        } else if (from + extent.width <= to) {
            src_row++;
        } else {
            return true;
        }
    }
    return false;
}

static uint8_t *touch_side(const box_side *side, box extent, CUcontext context, bool writes) {
    const block *memory =
        side->pageable ? nullptr : live_block("a copy", side->start, span_of(side, extent));
    check_access("a copy", memory, writes);
    moved_bytes[route_to(memory, context, writes)] += (int64_t)(extent.width * row_count(extent));
    return holds_device_range(memory, side->start, 1)
               ? memory->bytes + (side->start - memory->device_address)
               : (uint8_t *)side->start;
}

static void run_copy(work *self, CUcontext context) {
    const copy_work *copy = (copy_work *)self;
    move_rows(touch_side(&copy->dst, copy->extent, context, true), &copy->dst,
              touch_side(&copy->src, copy->extent, context, false), &copy->src, copy->extent);
}

// Finds out whether the side is pageable. A range that is only partly registered is refused.
static CUresult classify(box_side *side, box extent) {
    const size_t span = span_of(side, extent);
    const block *memory = find_block(side->start, span);
    side->pageable = !memory;
    const bool is_host_range = side->pageable || holds_host_range(memory, side->start, span);
    const bool is_device_range = holds_device_range(memory, side->start, span);
    REQUIRE(side->start != 0);
    switch (side->type) {
    case CU_MEMORYTYPE_HOST: REQUIRE(is_host_range); break;
    case CU_MEMORYTYPE_DEVICE: REQUIRE(is_device_range); break;
    default: REQUIRE(side->type == CU_MEMORYTYPE_UNIFIED && (is_host_range || is_device_range));
    }
    return CUDA_SUCCESS;
}

static CUresult enqueue_copy(box_side dst, box_side src, box extent, CUstream stream) {
    TRY(check_stream(stream));
    REQUIRE(extent.width > 0 && extent.height > 0 && extent.depth > 0);
    TRY(classify(&dst, extent));
    TRY(classify(&src, extent));
    if (rows_overlap(&dst, &src, extent)) {
        violation("a copy to %#lx overlaps its source at %#lx", dst.start, src.start);
    }
    copy_work *copy = zeroed(sizeof *copy + (src.pageable ? extent.width * row_count(extent) : 0));
    *copy = (copy_work){{.run = run_copy}, extent, dst, src};
    if (src.pageable) {
        copy->src = packed_side(src.type, (uintptr_t)copy->staged, extent);
        copy->src.pageable = true;
        move_rows(copy->staged, &copy->src, (const uint8_t *)src.start, &src, extent);
    }
    enqueue(stream, &copy->base);
    return CUDA_SUCCESS;
}

static CUresult enqueue_run(CUmemorytype dst_type, uint64_t dst, CUmemorytype src_type,
                            uint64_t src, size_t size, CUstream stream) {
    const box extent = {size, 1, 1};
    return enqueue_copy(packed_side(dst_type, dst, extent), packed_side(src_type, src, extent),
                        extent, stream);
}

CUresult fake_cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
    ENTER();
    return enqueue_run(CU_MEMORYTYPE_DEVICE, dst, CU_MEMORYTYPE_HOST, (uintptr_t)src, size, stream);
}

CUresult fake_cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
    ENTER();
    return enqueue_run(CU_MEMORYTYPE_HOST, (uintptr_t)dst, CU_MEMORYTYPE_DEVICE, src, size, stream);
}

CUresult fake_cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
    ENTER();
    return enqueue_run(CU_MEMORYTYPE_DEVICE, dst, CU_MEMORYTYPE_DEVICE, src, size, stream);
}

CUresult fake_cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
    ENTER();
    return enqueue_run(CU_MEMORYTYPE_UNIFIED, dst, CU_MEMORYTYPE_UNIFIED, src, size, stream);
}

// The fields that CUDA_MEMCPY3D has once for each side.
typedef struct {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t x, y, z, level, pitch, rows;
} side_fields;

#define SIDE_FIELDS(copy, side)                                                                 \
    ((side_fields){(copy)->side##MemoryType, (copy)->side##Host, (copy)->side##Device,          \
                   (copy)->side##XInBytes, (copy)->side##Y, (copy)->side##Z, (copy)->side##LOD, \
                   (copy)->side##Pitch, (copy)->side##Height})

static CUresult parse_side(side_fields fields, box extent, box_side *side) {
    REQUIRE(fields.level == 0);
    REQUIRE(fields.pitch >= fields.x + extent.width && fields.pitch <= MAX_PITCH);
    REQUIRE(fields.rows >= fields.y + extent.height);
    const uint64_t base =
        fields.type == CU_MEMORYTYPE_HOST ? (uintptr_t)fields.host : fields.device;
    const uint64_t start = base + (fields.z * fields.rows + fields.y) * fields.pitch + fields.x;
    *side = (box_side){fields.type, start, fields.pitch, fields.pitch * fields.rows, false};
    return CUDA_SUCCESS;
}

CUresult fake_cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream stream) {
    ENTER();
    REQUIRE(!copy->reserved0 && !copy->reserved1);
    const box extent = {copy->WidthInBytes, copy->Height, copy->Depth};
    box_side dst;
    box_side src;
    TRY(parse_side(SIDE_FIELDS(copy, dst), extent, &dst));
    TRY(parse_side(SIDE_FIELDS(copy, src), extent, &src));
    return enqueue_copy(dst, src, extent, stream);
}
