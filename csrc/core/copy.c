#include "core/copy.h"

#include "core/gpu_copy.h"
#include "core/host_copy.h"
#include "core/imports.h"
#include "core/locate.h"
#include "core/overlap.h"
#include "core/paging.h"
#include "core/workers.h"

static constexpr int64_t RELAY_BYTES = 16 * GB_MIB;
// What is handed to the copy engine cannot be interrupted, and this takes it some 20 to 80 ms.
static constexpr int64_t MAX_LINK_BYTES = GB_GIB;

gb_status gb_copy_create(const gb_array arrays[2], gb_allocation *const allocations[2],
                         gb_copy *out) {
    out->allocations[GB_DST] = allocations[GB_DST];
    out->allocations[GB_SRC] = allocations[GB_SRC];
    out->places[GB_DST] = out->places[GB_SRC] = (gb_place){GB_PAGEABLE, nullptr};
    GB_TRY(gb_loop_create(&arrays[GB_DST], &arrays[GB_SRC], &out->loop));
    const gb_layout *dst = &arrays[GB_DST].layout;
    if (gb_loop_items(&out->loop) > 0 &&
        (gb_layout_repeats(dst) || gb_dst_overlaps_itself(&out->loop))) {
        return GB_FAIL(GB_BAD_VALUE, "dst overlaps itself: it has shape %s and strides %s",
                       gb_shape_to_text(dst->ndim, dst->shape).text,
                       gb_shape_to_text(dst->ndim, dst->strides).text);
    }
    return GB_OK;
}

void gb_copy_plan_unconnected(const gb_copy *copy, gb_plan *out) {
    gb_plan_copy(&copy->loop, copy->places, gb_thread_count(), out);
}

gb_status gb_copy_plan(const gb_copy *copy, gb_plan *out) {
    const gb_place *places = copy->places;
    gb_copy_plan_unconnected(copy, out);
    // CUDA maps an import for the GPU that opened it, and promises nothing to that one's peers.
    if (out->route == GB_ROUTE_RELAY && !gb_is_import(copy->allocations[GB_SRC])) {
        bool connected = false;
        GB_TRY(gb_gpu_connect(places[GB_DST].gpu, places[GB_SRC].gpu, &connected));
        out->route = connected ? GB_ROUTE_PEER : GB_ROUTE_RELAY;
    }
    return GB_OK;
}

gb_status gb_copy_split(const gb_copy *copy, const gb_device *gpu, gb_copy out_halves[2],
                        gb_allocation **out_temporary) {
    const gb_type type = gb_wire_type(&copy->loop, GB_SRC);
    static gb_label label = GB_STATIC_LABEL("gpubuf temporary");
    gb_loop staged;
    gb_loop_copy(&staged, &copy->loop);
    const gb_allocation_request request = {
        .device = gpu ? gpu : gb_cpu(),
        .kind = gpu ? GB_DEVICE : GB_HOST,
        .nbytes = gb_loop_stage(&staged, GB_DST, 0, type, true),
        .align = GB_BLOCK_ALIGNMENT,
        .label = &label,
    };
    GB_TRY(gb_allocation_create(&request, out_temporary));
    for (gb_side side = GB_DST; side <= GB_SRC; side++) {
        gb_copy *half = &out_halves[side == GB_SRC];
        *half = *copy;
        half->places[side] = (gb_place){gpu ? GB_ON_GPU : GB_PAGEABLE, gpu};
        gb_loop_stage(&half->loop, side, gb_first_address(*out_temporary), type, true);
        gb_loop_arrange(&half->loop, GB_DST);
    }
    return GB_OK;
}

// NOLINTBEGIN(misc-no-recursion): no half of a copy needs another temporary, and no part more parts

static gb_status copy_through_temporary(const gb_copy *copy, const gb_device *gpu) {
    gb_copy halves[2];
    GB_SCOPED(gb_allocation_drop) gb_allocation *temporary = nullptr;
    GB_TRY(gb_copy_split(copy, gpu, halves, &temporary));
    GB_TRY(gb_copy_execute(&halves[0]));
    return gb_copy_execute(&halves[1]);
}

static gb_status relay_part(const gb_copy *part) {
    return copy_through_temporary(part, nullptr);
}

static int64_t wire_size(const gb_plan *plan) {
    const gb_type wire =
        gb_route_crosses(plan->route) ? plan->crossing.wire : gb_wire_type(&plan->loop, GB_SRC);
    return gb_number_size(wire.number);
}

static gb_status run_in_parts(const gb_copy *copy, const gb_plan *plan, int64_t part_bytes,
                              gb_status (*run)(const gb_copy *part)) {
    const bool repeats_cross_once = plan->route == GB_ROUTE_UPLOAD || plan->route == GB_ROUTE_RELAY;
    gb_tiling parts;
    gb_tiling_create(&copy->loop, GB_SRC, part_bytes / wire_size(plan), repeats_cross_once, &parts);
    gb_copy part = *copy;
    for (int64_t index = 0; index < parts.count; index++) {
        gb_tiling_cut(&parts, &copy->loop, index, &part.loop);
        gb_loop_sort(&part.loop, GB_DST);
        GB_TRY(run(&part));
    }
    return GB_OK;
}

// Whether the GPU moves that much over a link, with no leg on the host to set the pace.
static bool keeps_link_busy_for_long(const gb_plan *plan) {
    if (gb_route_crosses(plan->route)) {
        return !plan->crossing.packs && plan->crossing.bytes > MAX_LINK_BYTES;
    }
    return plan->route == GB_ROUTE_PEER &&
           gb_loop_items(&plan->loop) * wire_size(plan) > MAX_LINK_BYTES;
}

static gb_status cross_link(const gb_copy *copy, gb_plan *plan) {
    const gb_device *gpu = copy->places[gb_other_side(plan->crossing.host)].gpu;
    const gb_status status = gb_copy_across_link(gpu, plan, &gb_plain_mover);
    if (status != GB_OUT_OF_MEMORY || !plan->crossing.spares_host) {
        return status;
    }
    // If the host converts after all, a full GPU may need no staging.
    gb_plan_copy(&copy->loop, copy->places, GB_MOST_THREADS, plan);
    return gb_copy_across_link(gpu, plan, &gb_plain_mover);
}

gb_status gb_copy_execute(const gb_copy *copy) {
    const gb_place *dst = &copy->places[GB_DST];
    const gb_place *src = &copy->places[GB_SRC];
    gb_plan plan;
    GB_TRY(gb_copy_plan(copy, &plan));
    if (keeps_link_busy_for_long(&plan)) {
        return run_in_parts(copy, &plan, MAX_LINK_BYTES, gb_copy_execute);
    }
    switch (plan.route) {
    case GB_ROUTE_NOTHING: return GB_OK;
    case GB_ROUTE_OVERLAP:
        return copy_through_temporary(copy, src->space == GB_ON_GPU ? src->gpu : nullptr);
    case GB_ROUTE_HOST:
        GB_TRY(dst->space == GB_PAGEABLE ? gb_touch(gb_untouched_dst(&plan.loop)) : GB_OK);
        return gb_host_copy(&plan.loop);
    case GB_ROUTE_RELAY: return run_in_parts(copy, &plan, RELAY_BYTES, relay_part);
    case GB_ROUTE_UPLOAD:
    case GB_ROUTE_DOWNLOAD: return cross_link(copy, &plan);
    default: return gb_copy_on_gpu(dst->gpu, &plan);
    }
}

// NOLINTEND(misc-no-recursion)

gb_status gb_copy_run_unordered(gb_copy *copy) {
    for (gb_side side = GB_DST; side <= GB_SRC && gb_loop_items(&copy->loop) > 0; side++) {
        gb_gpu_set users = 0;
        GB_TRY(gb_locate(copy->allocations[side], gb_loop_span(&copy->loop, side),
                         &copy->places[side], &users));
    }
    return gb_copy_execute(copy);
}
