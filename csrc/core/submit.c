#include "core/submit.h"

#include "core/bundle.h"
#include "core/copy_many.h"
#include "core/gpu_copy.h"
#include "core/host_copy.h"
#include "core/interruption.h"
#include "core/locate.h"
#include "core/overlap.h"
#include "core/tuning.h"

enum { FEW_COPIES = 8 }; // more are faster in a batch than with a launch each
enum { COPIES_BETWEEN_CHECKS = 4096 };

typedef struct {
    const gb_copy_list *list;
    int64_t begin, end;
} copies;

static gb_status claim_all(const copies *all, gb_claim *claim) {
    for (int64_t index = all->begin; index < all->end; index++) {
        GB_TRY((index + 1) % COPIES_BETWEEN_CHECKS == 0 ? gb_check_interruption() : GB_OK);
        GB_TRY(gb_claim_add_copy(claim, gb_copy_list_at(all->list, index)));
    }
    return GB_OK;
}

// A launch carries one word with it, so on a stream even a lone item goes as a fill.
static void plan_for_stream(const gb_copy *copy, gb_plan *out) {
    gb_copy_plan_unconnected(copy, out);
    if (out->route == GB_ROUTE_UPLOAD && !copy->places[GB_SRC].gpu &&
        gb_loop_is_one_word(&copy->loop)) {
        gb_loop_copy(&out->loop, &copy->loop);
        out->route = GB_ROUTE_FILL;
    }
}

// Whether the copy needs no staging, and is finished with the host's memory once it is queued or
// may go on using it.
static bool can_queue(const gb_copy *copy, bool may_keep_host) {
    bool on_gpu = true;
    for (int side = 0; side < 2; side++) {
        // A NumPy array is the host's, even in managed memory.
        on_gpu &= copy->places[side].space == GB_ON_GPU && copy->allocations[side];
    }
    if (on_gpu) {
        return true;
    }
    gb_plan plan;
    plan_for_stream(copy, &plan);
    if (plan.route == GB_ROUTE_FILL) {
        // The host reads the value now, so no GPU may be about to write it.
        return copy->allocations[GB_DST] && !copy->places[GB_SRC].gpu;
    }
    return may_keep_host && gb_crosses_unstaged(&plan);
}

// NOLINTNEXTLINE(misc-no-recursion): neither half of a copy through a temporary needs another
static gb_status enqueue_one(const gb_copy *copy, gb_queue stream, gb_work *mark) {
    gb_plan plan;
    plan_for_stream(copy, &plan);
    if (plan.route != GB_ROUTE_OVERLAP) {
        return plan.route == GB_ROUTE_NOTHING
                   ? GB_OK
                   : gb_enqueue_unstaged(stream.device, stream.handle, &plan);
    }
    gb_copy halves[2];
    GB_SCOPED(gb_allocation_drop) gb_allocation *temporary = nullptr;
    GB_TRY(gb_copy_split(copy, stream.device, halves, &temporary));
    GB_TRY(gb_work_add(mark, (gb_access){.allocation = temporary}));
    GB_TRY(enqueue_one(&halves[0], stream, mark));
    return enqueue_one(&halves[1], stream, mark);
}

static gb_status enqueue_all(const void *context, gb_queue stream, gb_work *mark) {
    const copies *all = context;
    for (int64_t next = all->begin, bundled = 0; next < all->end; next += gb_max(bundled, 1)) {
        GB_TRY(gb_bundle_enqueue(all->list, next, all->end, stream.handle, &bundled));
        GB_TRY(bundled > 0 ? GB_OK : enqueue_one(gb_copy_list_at(all->list, next), stream, mark));
    }
    return GB_OK;
}

// Leaves `out` nullptr if the copies are complete.
static gb_status queue_or_run(const copies *all, const gb_order *order, const gb_claim *claim,
                              bool may_keep_host, gb_work **out) {
    bool queues = gb_order_gpu(order, claim) != nullptr;
    for (int64_t index = all->begin; index < all->end && queues; index++) {
        queues = can_queue(gb_copy_list_at(all->list, index), may_keep_host);
    }
    bool batch_can_start = false;
    if (queues && all->end - all->begin > FEW_COPIES) {
        GB_TRY(gb_order_is_clear(order, claim, &batch_can_start));
    }
    if (queues && !batch_can_start) {
        return gb_order_queue(order, claim, enqueue_all, all, out);
    }
    GB_TRY(gb_order_wait(order, claim));
    return gb_copy_many(all->list, all->begin, all->end);
}

gb_status gb_submit(const gb_copy_list *list, int64_t begin, int64_t end, const gb_order *order) {
    const copies all = {list, begin, end};
    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_SCOPED(gb_work_drop) gb_work *queued = nullptr;
    GB_TRY(claim_all(&all, &claim));
    return queue_or_run(&all, order, &claim, false, &queued);
}

// Whether other code could have a GPU touch it is left to is_unknown_to_gpus.
static bool is_on_host(const gb_allocation *allocation) {
    return !allocation || allocation->heap == GB_HEAP_HOST ||
           (allocation->heap == GB_HEAP_PINNED && !allocation->exposed && !gb_gpus_are_lost());
}

static bool is_unknown_to_gpus(const gb_copy *copy, gb_side side) {
    return !gb_may_be_locked(copy->allocations[side]) ||
           gb_no_gpu_knows(gb_loop_span(&copy->loop, side));
}

bool gb_try_at_once(const gb_copy_list *list, int64_t begin, int64_t end, const gb_order *order) {
    if (gb_order_may_wait(order)) {
        return false;
    }
    int64_t cost = 0;
    for (int64_t index = begin; index < end; index++) {
        const gb_copy *copy = gb_copy_list_at(list, index);
        const gb_loop *loop = &copy->loop;
        if (!is_on_host(copy->allocations[GB_DST]) || !is_on_host(copy->allocations[GB_SRC]) ||
            (cost += gb_host_cost(loop)) >= GB_MAX_BRIEF || !is_unknown_to_gpus(copy, GB_DST) ||
            !is_unknown_to_gpus(copy, GB_SRC) || gb_sides_overlap(loop, GB_DST, loop, GB_SRC)) {
            return false;
        }
    }
    for (int64_t index = begin; index < end; index++) {
        gb_host_move(&gb_copy_list_at(list, index)->loop, GB_IN_OWN_CACHE);
    }
    return true;
}

static gb_status run_task(void *copy, gb_status so_far) {
    return so_far == GB_OK ? gb_copy_execute(copy) : so_far;
}

static bool is_managed(const gb_allocation *allocation) {
    return allocation && allocation->heap == GB_HEAP_MANAGED;
}

// A short task cannot be interrupted, so it must not wait for a temporary, or take long over its
// bytes.
static gb_task_length length_of(const gb_copy *copy) {
    const gb_loop *loop = &copy->loop;
    const gb_route route = gb_plan_route(loop, copy->places);
    const int64_t bytes = gb_loop_items(loop) * gb_loop_widest_item(loop);
    const bool stays_on_gpu = (route == GB_ROUTE_DEVICE || route == GB_ROUTE_FILL) &&
                              !is_managed(copy->allocations[GB_DST]) &&
                              !is_managed(copy->allocations[GB_SRC]);
    const bool is_short = stays_on_gpu
                              ? bytes <= GB_MAX_SHORT_ON_DEVICE
                              : bytes <= GB_MAX_SHORT && gb_loop_steps(loop) <= GB_MAX_SHORT_STEPS;
    return is_short && route != GB_ROUTE_OVERLAP && route != GB_ROUTE_RELAY ? GB_TASK_SHORT
                                                                            : GB_TASK_ORDINARY;
}

gb_status gb_submit_async(gb_copy *copy, const gb_order *order, gb_work **out) {
    const gb_copy_list list = gb_copy_list_of(copy);
    const copies all = {&list, 0, list.count};
    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_TRY(claim_all(&all, &claim));
    if (order->has_stream) {
        GB_TRY(queue_or_run(&all, order, &claim, true, out));
    } else if (list.count > 0 || order->after.count > 0) {
        return gb_order_defer(
            order, &claim, &(gb_task_request){run_task, copy, sizeof *copy, length_of(copy)}, out);
    }
    return *out ? GB_OK : gb_work_create_done(out);
}
