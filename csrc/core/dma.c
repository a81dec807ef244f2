#include "core/dma.h"

#include "core/tuning.h"

static bool can_be_rows(const gb_axis *axis, int64_t width, int64_t max_pitch) {
    return gb_min(axis->stride[GB_DST], axis->stride[GB_SRC]) >= width &&
           gb_max(axis->stride[GB_DST], axis->stride[GB_SRC]) <= max_pitch;
}

// The driver takes the distance between planes as a number of rows.
static bool can_be_planes(int64_t stride, int64_t pitch, int64_t rows, int64_t max_pitch) {
    return stride % pitch == 0 && stride / pitch >= rows && stride <= max_pitch;
}

// Fills in the largest box that one transfer can move, and returns how many axes it covers.
static int first_box(const gb_loop *loop, int64_t max_pitch, gb_dma_box *box) {
    *box = (gb_dma_box){.width = gb_loop_run(loop), .rows = 1, .planes = 1};
    int axis = box->width > 1;
    if (axis == loop->ndim || !can_be_rows(&loop->axes[axis], box->width, max_pitch)) {
        return axis;
    }
    box->rows = box->dst.height = box->src.height = loop->axes[axis].extent;
    box->dst.pitch = loop->axes[axis].stride[GB_DST];
    box->src.pitch = loop->axes[axis].stride[GB_SRC];
    const gb_axis *planes = &loop->axes[++axis];
    if (axis == loop->ndim ||
        !can_be_planes(planes->stride[GB_DST], box->dst.pitch, box->rows, max_pitch) ||
        !can_be_planes(planes->stride[GB_SRC], box->src.pitch, box->rows, max_pitch)) {
        return axis;
    }
    box->planes = planes->extent;
    box->dst.height = planes->stride[GB_DST] / box->dst.pitch;
    box->src.height = planes->stride[GB_SRC] / box->src.pitch;
    return axis + 1;
}

bool gb_dma_suits(const gb_loop *loop, int64_t max_pitch) {
    if (gb_loop_converts(loop)) {
        return false;
    }
    gb_dma_box box;
    first_box(loop, max_pitch, &box);
    const int64_t bytes = gb_loop_items(loop);
    const int64_t plane_bytes = box.width * box.rows;
    const int64_t box_bytes = plane_bytes * box.planes;
    return (box_bytes == bytes || box_bytes >= GB_DMA_MIN_BOX) &&
           (box.planes == 1 || plane_bytes >= GB_DMA_MIN_PLANE) &&
           (box.width >= GB_DMA_MIN_ROW || bytes / box.width <= GB_DMA_FEW_ROWS);
}

gb_status gb_dma_enqueue(const gb_device *device, gb_stream stream, const gb_loop *loop,
                         gb_direction direction) {
    gb_dma_box box;
    const int box_axes = first_box(loop, device->max_pitch, &box);
    const int64_t boxes = gb_loop_items(loop) / (box.width * box.rows * box.planes);
    box.direction = direction;
    for (int64_t index = 0; index < boxes; index++) {
        box.dst.start = loop->address[GB_DST];
        box.src.start = loop->address[GB_SRC];
        int64_t rest = index;
        for (int i = box_axes; i < loop->ndim; i++) {
            const gb_axis *axis = &loop->axes[i];
            box.dst.start += rest % axis->extent * axis->stride[GB_DST];
            box.src.start += rest % axis->extent * axis->stride[GB_SRC];
            rest /= axis->extent;
        }
        GB_TRY(gb_stream_transfer(stream, &box));
    }
    return GB_OK;
}
