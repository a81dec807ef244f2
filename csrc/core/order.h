// The ordering rules, which docs/ordering.md numbers.
//
// gpubuf's own pending work is known by address. The work of others can only touch exposed memory,
// and without a stream it is waited for a whole device at a time.
#pragma once

#include "core/claim.h"
#include "core/streams.h"
#include "core/tasks.h"

// What the caller asks a call to follow. All zeros is the default.
typedef struct {
    bool has_stream;
    gb_queue stream;
    gb_work_list after;
} gb_order;

extern const gb_order gb_default_order;

GB_INLINE void gb_order_clear(gb_order *order) {
    gb_work_list_clear(&order->after);
}

// The stream on which an array's owner is asked to make it ready: the order's, or the legacy one.
GB_INLINE gb_stream gb_order_handle(const gb_order *order) {
    return gb_explicit_stream(order->stream.handle);
}

// Whether a call on exposed memory comes after the work on a stream of that memory's device.
bool gb_order_follows(const gb_order *, gb_stream);

// Whether a call on memory that no GPU knows could have anything to wait for.
bool gb_order_may_wait(const gb_order *);

// Rules 1 and 2, for a call that runs now and is complete on return.
gb_status gb_order_wait(const gb_order *, const gb_claim *);

// Rule 1, for a single range.
gb_status gb_wait_to_access(gb_access);

// Rule 2, for a call that only queues work. This is the GPU to do that on, or nullptr if the stream
// is not on the one that has the memory.
const gb_device *gb_order_gpu(const gb_order *, const gb_claim *);
// Whether work queued now would start at once.
gb_status gb_order_is_clear(const gb_order *, const gb_claim *, bool *out_clear);
// `enqueue` may add to the mark what else has to be kept. It finishes with pageable memory.
typedef gb_status (*gb_enqueuer)(const void *context, gb_queue, gb_work *mark);
gb_status gb_order_queue(const gb_order *, const gb_claim *, gb_enqueuer, const void *context,
                         gb_work **out);

// Makes the stream wait as a queued call would, without queuing one.
gb_status gb_order_hold_back(const gb_order *, const gb_claim *);

// Rule 3, for a call with no stream: starts a task that waits as in rule 1. Never blocks.
gb_status gb_order_defer(const gb_order *, const gb_claim *, const gb_task_request *,
                         gb_work **out);

// Rule 4. Call one of these before an address leaves gpubuf; each exposes the allocation.

// Does the job of the next two if that needs no wait and no driver, and says whether it did.
bool gb_try_to_lend(gb_allocation *, bool to_host);
gb_status gb_lend_to_host(gb_access);
// The order's stream waits, or without one the host.
gb_status gb_lend_address(gb_access, const gb_order *);
// For a borrower that has asked for no ordering.
void gb_expose(gb_allocation *);

// For memory that its owner has just made ready on a stream: later calls wait for that.
gb_status gb_order_adopt(gb_access, gb_stream);

// Rule 5 is in what these keep: work holds its allocations, and core/aside.h the exposed ones.

// Waits for all work on a device, or with nullptr on every one, and reclaims what was set aside.
gb_status gb_synchronize(const gb_device *);
