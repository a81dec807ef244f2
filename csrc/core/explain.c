#include "core/explain.h"

#include "core/claim.h"
#include "core/launch.h"

#include <inttypes.h>
#include <stdio.h>

// The kernel of the first launch. The loop is arranged for dst.
static const char *kernel_for(const gb_loop *loop, gb_route route) {
    static const char *const names[GB_KERNEL_COUNT] = {
        [gb_copy_rows_id] = "row kernel",
        [gb_fill_rows_id] = "row kernel",
        [gb_copy_words_id] = "strided kernel",
        [gb_convert_items_id] = "converting kernel",
        [gb_convert_runs_id] = "vectorised converting kernel",
        [gb_copy_tiles_id] = "transposing kernel",
        [gb_convert_tiles_id] = "transposing, converting kernel",
    };
    gb_tiling launches;
    gb_launch launch;
    gb_launches_create(loop, &launches);
    gb_launches_get(&launches, loop, 0, route, &launch);
    return names[launch.kernel];
}

static void explain_crossing(const gb_plan *plan, gb_explanation *out) {
    const gb_crossing *crossing = &plan->crossing;
    const bool upload = crossing->host == GB_SRC;
    gb_loop transfer;
    gb_loop kernel;
    gb_plan_gpu_legs(plan, &(gb_chunk){}, &transfer, &kernel);

    const char *on_host = "";
    if (crossing->packs) {
        static const char *const verbs[2][2] = {{"unpack", "unpack and convert"},
                                                {"pack", "convert and pack"}};
        on_host = verbs[upload][!gb_same_type(crossing->wire, plan->loop.type[crossing->host])];
    }
    const char *on_gpu = crossing->reorders ? kernel_for(&kernel, GB_ROUTE_DEVICE) : "";
    const char *link = gb_loop_run(&transfer) == gb_loop_items(&transfer) ? "DMA" : "pitched DMA";
    if (gb_skips_transfer(crossing)) {
        link = on_gpu;
        on_gpu = "";
    }
    const char *before = upload ? on_host : on_gpu;
    const char *after = upload ? on_gpu : on_host;
    const int64_t chunks = crossing->chunks.count;
    (void)snprintf(out->text, sizeof out->text,
                   "%s: %s%s%s%s%s (%" PRId64 " bytes in %" PRId64 " chunk%s)",
                   upload ? "upload" : "download", before, *before ? " -> " : "", link,
                   *after ? " -> " : "", after, crossing->bytes, chunks, chunks == 1 ? "" : "s");
}

gb_status gb_explain(gb_copy *copy, gb_explanation *out) {
    gb_plan plan;
    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_TRY(gb_loop_items(&copy->loop) > 0 ? gb_claim_add_copy(&claim, copy) : GB_OK);
    GB_TRY(gb_copy_plan(copy, &plan));
    const gb_loop *loop = &plan.loop;
    const char *route = nullptr;
    const char *how = nullptr;
    switch (plan.route) {
    case GB_ROUTE_UPLOAD:
    case GB_ROUTE_DOWNLOAD: explain_crossing(&plan, out); return GB_OK;
    case GB_ROUTE_NOTHING:
        route = "nothing";
        how = gb_loop_items(loop) == 0 ? "dst is empty" : "dst is src";
        break;
    case GB_ROUTE_OVERLAP:
        route = "overlap";
        how = "two copies through a temporary";
        break;
    case GB_ROUTE_HOST:
        route = "host";
        how = gb_loop_converts(loop) ? "convert" : "copy";
        break;
    case GB_ROUTE_FILL:
        route = "fill";
        how = kernel_for(loop, plan.route);
        break;
    case GB_ROUTE_RELAY:
        route = "relay";
        how = "download -> upload";
        break;
    default:
        route = plan.route == GB_ROUTE_PEER ? "peer" : "device";
        how = gb_is_plain_device_copy(loop) ? "DMA" : kernel_for(loop, plan.route);
    }
    (void)snprintf(out->text, sizeof out->text, "%s: %s", route, how);
    return GB_OK;
}
