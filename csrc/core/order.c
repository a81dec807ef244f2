#include "core/order.h"

#include "core/devices.h"
#include "core/foreign.h"
#include "core/locate.h"
#include "core/marks.h"
#include "core/threads.h"

// What a call has to follow. It fails if one of the first `required` does.
typedef struct {
    gb_work_list list;
    int64_t required;
    int64_t as_of;
} earlier_work;

const gb_order gb_default_order;

bool gb_order_follows(const gb_order *order, gb_stream stream) {
    return !order->has_stream || gb_order_handle(order) == gb_explicit_stream(stream);
}

bool gb_order_may_wait(const gb_order *order) {
    return order->has_stream || order->after.count > 0 || gb_any_work_is_pending();
}

// The GPUs that the order's stream is on. A default stream is on each that has an operand.
static gb_gpu_set stream_gpus(const gb_order *order, const gb_claim *claim) {
    if (!order->has_stream || order->stream.device) {
        return gb_set_of(order->stream.device);
    }
    return claim->owners != 0 ? claim->owners : gb_set_of(gb_gpu(gb_gpu_current()));
}

static gb_status mark_home(const gb_queue *home, gb_work_list *out) {
    GB_SCOPED(gb_work_drop) gb_work *mark = nullptr;
    GB_TRY(gb_queue_mark(*home, false, &mark));
    return gb_work_list_append(out, mark);
}

static void clear_earlier(earlier_work *earlier) {
    gb_work_list_clear(&earlier->list);
}

// The host can still read page-locked and managed memory, but queued writes to it never happened.
static gb_status refuse_lost_memory(const gb_claim *claim) {
    for (int64_t i = 0; gb_gpus_are_lost() && i < claim->count; i++) {
        GB_TRY(claim->items[i].pageable ? GB_OK : gb_fail_as_lost());
    }
    return GB_OK;
}

// `out` may already hold required work.
static gb_status find_earlier(const gb_order *order, const gb_claim *claim, earlier_work *out) {
    for (int64_t i = 0; i < order->after.count; i++) {
        GB_TRY(gb_work_list_append(&out->list, order->after.items[i]));
    }
    for (int64_t i = 0; i < claim->count; i++) {
        const gb_queue *home = gb_home_of(claim->items[i].access.allocation);
        GB_TRY(home ? mark_home(home, &out->list) : GB_OK);
    }
    out->required = out->list.count;
    out->as_of = gb_work_latest();
    for (int64_t i = 0; i < claim->count && gb_any_work_is_pending(); i++) {
        GB_TRY(gb_find_conflicts(claim->items[i].access, &out->list));
    }
    for (int64_t i = out->required; i < out->list.count; i++) {
        GB_TRY(gb_work_is_inherited(out->list.items[i]) ? gb_work_outcome(out->list.items[i])
                                                        : GB_OK);
    }
    return refuse_lost_memory(claim); // last, since work that has failed is no longer found
}

// Makes a stream wait for what is queued on a GPU, and the host for the rest. With no stream, the
// host waits for all.
static gb_status follow(const earlier_work *earlier, const gb_queue *stream) {
    uint64_t id = 0;
    GB_TRY(stream && earlier->list.count > 0 ? gb_stream_id(stream->handle, &id) : GB_OK);
    for (int64_t i = 0; i < earlier->list.count; i++) {
        gb_work *work = earlier->list.items[i];
        if (!stream || !gb_is_mark(work) || gb_work_is_done(work)) {
            GB_TRY(gb_work_await(work, GB_NEVER));
            GB_TRY(gb_work_outcome_for_follower(work, i < earlier->required));
        } else if (!gb_is_mark_on(work, stream->device, id)) {
            GB_TRY(gb_mark_hold_back(work, stream->handle));
        }
    }
    return GB_OK;
}

static gb_status wait_for_earlier(const gb_order *order, const gb_claim *claim) {
    GB_SCOPED(clear_earlier) earlier_work earlier = {};
    GB_TRY(find_earlier(order, claim, &earlier));
    return follow(&earlier, nullptr);
}

gb_status gb_order_wait(const gb_order *order, const gb_claim *claim) {
    GB_TRY(wait_for_earlier(order, claim));
    gb_gpu_set gpus = stream_gpus(order, claim);
    if (gpus == 0) {
        return gb_wait_for_gpus(claim->users);
    }
    while (gpus != 0) {
        const gb_device *gpu = gb_take_gpu(&gpus);
        GB_TRY(gb_wait_for_stream(gpu, order->stream.handle));
    }
    return GB_OK;
}

gb_status gb_wait_to_access(gb_access access) {
    GB_SCOPED(gb_claim_clear) gb_claim one = {};
    GB_TRY(gb_claim_add(&one, access));
    return gb_order_wait(&gb_default_order, &one);
}

const gb_device *gb_order_gpu(const gb_order *order, const gb_claim *claim) {
    gb_gpu_set gpus = stream_gpus(order, claim);
    return __builtin_popcountll(gpus) == 1 && (claim->owners & ~gpus) == 0 ? gb_take_gpu(&gpus)
                                                                           : nullptr;
}

gb_status gb_order_is_clear(const gb_order *order, const gb_claim *claim, bool *out_clear) {
    GB_ENTER(gb_order_gpu(order, claim));
    GB_SCOPED(clear_earlier) earlier_work earlier = {};
    GB_TRY(gb_stream_poll(order->stream.handle, out_clear));
    GB_TRY(*out_clear ? find_earlier(order, claim, &earlier) : GB_OK);
    for (int64_t i = 0; i < earlier.list.count && *out_clear; i++) {
        *out_clear = gb_work_wait(earlier.list.items[i], 0);
    }
    return GB_OK;
}

// The array interface has a consumer hold the owner's stream back until it has finished.
static gb_status hold_back_home(const gb_queue *home, const gb_work *mark) {
    GB_ENTER(home->device);
    return gb_mark_hold_back(mark, home->handle);
}

gb_status gb_order_queue(const gb_order *order, const gb_claim *claim, gb_enqueuer enqueue,
                         const void *context, gb_work **out) {
    const gb_queue stream = {gb_order_gpu(order, claim), order->stream.handle};
    GB_ENTER(stream.device);
    GB_SCOPED(clear_earlier) earlier_work earlier = {};
    GB_TRY(find_earlier(order, claim, &earlier));
    GB_TRY(follow(&earlier, &stream));
    GB_TRY(gb_mark_create(stream.device, false, out));
    for (int64_t i = 0; i < claim->count; i++) {
        GB_TRY(claim->items[i].pageable ? GB_OK : gb_work_add(*out, claim->items[i].access));
    }
    const gb_status queued = enqueue(context, stream, *out);
    const gb_status marked = queued == GB_OK || queued == GB_INTERRUPTED
                                 ? gb_mark_record(*out, stream.handle, earlier.as_of)
                                 : queued;
    if (marked != GB_OK) {
        (void)gb_stream_wait(stream.handle); // what was queued has no mark to keep its memory
        return queued != GB_OK ? queued : marked;
    }
    for (int64_t i = 0; i < claim->count; i++) {
        const gb_queue *home = gb_home_of(claim->items[i].access.allocation);
        GB_TRY(home ? hold_back_home(home, *out) : GB_OK);
    }
    return queued;
}

gb_status gb_order_defer(const gb_order *order, const gb_claim *claim,
                         const gb_task_request *request, gb_work **out) {
    GB_SCOPED(clear_earlier) earlier_work earlier = {};
    GB_TRY(gb_fence_gpus(claim->users, &earlier.list));
    for (int64_t i = 0; i < earlier.list.count && request->length == GB_TASK_SHORT; i++) {
        gb_work_wait(earlier.list.items[i], 0); // on an idle GPU it is over, and needs no watcher
    }
    GB_TRY(find_earlier(order, claim, &earlier));
    GB_TRY(gb_task_create(request, out));
    for (int64_t i = 0; i < claim->count; i++) {
        const gb_access access = claim->items[i].access;
        (*out)->gpus |= access.allocation ? gb_set_of(access.allocation->device) : 0;
        GB_TRY(gb_work_add(*out, access));
    }
    return gb_task_start(*out, &earlier.list, earlier.required, earlier.as_of);
}

// Without concurrent access, any running kernel makes all managed memory fault on the host.
static bool needs_idle_device(const gb_allocation *allocation) {
    return allocation->heap == GB_HEAP_MANAGED && !allocation->device->concurrent_managed;
}

bool gb_try_to_lend(gb_allocation *allocation, bool to_host) {
    if (gb_any_work_is_pending() || gb_gpus_are_lost() || gb_home_of(allocation) ||
        gb_may_be_locked(allocation) ||
        (to_host && (allocation->exposed || needs_idle_device(allocation)))) {
        return false;
    }
    gb_expose(allocation);
    return true;
}

void gb_expose(gb_allocation *allocation) {
    if (!gb_is_gpu(allocation->device)) {
        return;
    }
    allocation->exposed = true;
    if (allocation->origin == GB_FOREIGN) {
        ((gb_foreign *)allocation)->lent = true;
    }
}

gb_status gb_lend_to_host(gb_access access) {
    gb_allocation *allocation = access.allocation;
    // A forked child has its own copy of pinned memory, but none of managed memory.
    GB_TRY(allocation->heap == GB_HEAP_MANAGED ? gb_device_check(allocation->device) : GB_OK);
    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_TRY(gb_claim_add(&claim, access));
    claim.users |= needs_idle_device(allocation) ? gb_set_of(allocation->device) : 0;
    GB_TRY(gb_order_wait(&gb_default_order, &claim));
    gb_expose(allocation);
    return GB_OK;
}

static gb_status make_stream_wait(const gb_order *order, const gb_claim *claim,
                                  const gb_device *gpu) {
    GB_ENTER(gpu);
    GB_SCOPED(clear_earlier) earlier_work earlier = {};
    GB_TRY(find_earlier(order, claim, &earlier));
    return follow(&earlier, &(gb_queue){gpu, order->stream.handle});
}

gb_status gb_order_hold_back(const gb_order *order, const gb_claim *claim) {
    gb_gpu_set gpus = stream_gpus(order, claim);
    return gpus != 0 ? make_stream_wait(order, claim, gb_take_gpu(&gpus))
                     : wait_for_earlier(order, claim);
}

gb_status gb_lend_address(gb_access access, const gb_order *order) {
    GB_SCOPED(gb_claim_clear) gb_claim claim = {};
    GB_TRY(gb_claim_add(&claim, access));
    GB_TRY(gb_order_hold_back(order, &claim));
    gb_expose(access.allocation);
    return GB_OK;
}

gb_status gb_order_adopt(gb_access access, gb_stream handle) {
    if (access.range.size == 0) {
        return GB_OK;
    }
    gb_queue stream;
    GB_TRY(gb_queue_find(handle, access.allocation->device, &stream));
    GB_ENTER(stream.device);
    bool idle = false;
    GB_TRY(gb_stream_poll(stream.handle, &idle));
    if (idle) {
        return GB_OK;
    }
    GB_SCOPED(gb_work_drop) gb_work *mark = nullptr;
    GB_TRY(gb_mark_create(stream.device, false, &mark));
    // The work is the owner's, and so is keeping the memory for it.
    GB_TRY(gb_work_add(mark, (gb_access){access.range, true, nullptr}));
    return gb_mark_record(mark, stream.handle, 0);
}

gb_status gb_synchronize(const gb_device *device) {
    const gb_gpu_set gpus = device ? gb_set_of(device) : GB_ALL_GPUS;
    GB_TRY(gb_wait_for_pending(gpus));
    GB_TRY(gpus != 0 && gb_cuda_is_running() ? gb_wait_for_gpus(gpus) : GB_OK);
    GB_TRY(gb_reclaim(gpus));
    for (gb_gpu_set rest = gpus & gb_gpus_active(); rest != 0;) {
        const gb_device *gpu = gb_take_gpu(&rest);
        GB_TRY(gpu->backend->settle(gpu));
    }
    return GB_OK;
}
