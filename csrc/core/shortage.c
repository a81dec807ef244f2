#include "core/shortage.h"

#include "core/ledger.h"

#include <inttypes.h>
#include <stdio.h>

enum { NAMED_LABELS = 3 };

typedef struct {
    char text[GB_MESSAGE_BYTES / 2];
} clause;

gb_size_text gb_size_to_text(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    const int unit = (63 - __builtin_clzll(bytes | 1)) / 10;
    gb_size_text out;
    if (unit == 0) {
        (void)snprintf(out.text, sizeof out.text, "%" PRId64 " B", bytes);
    } else {
        (void)snprintf(out.text, sizeof out.text, "%.2f %s",
                       (double)bytes / (double)((int64_t)1 << 10 * unit), units[unit - 1]);
    }
    return out;
}

// The live allocations that compete with the request. Returns their bytes.
static int64_t find_rivals(const gb_allocation_request *request, gb_records *out) {
    const bool pinned = gb_limit_on(request->kind) == GB_PINNED_LIMIT;
    const unsigned kinds = pinned ? 1U << GB_PINNED | 1U << GB_MAPPED : 1U << request->kind;
    // Even a part is worth naming.
    (void)gb_ledger_read(kinds, pinned ? nullptr : request->device, out);
    gb_records_total(out);
    int64_t bytes = 0;
    for (int64_t i = 0; i < out->count; i++) {
        bytes += out->items[i].nbytes;
    }
    return bytes;
}

static clause name_largest(const gb_records *totals) {
    clause out = {""};
    for (int i = 0, length = 0; i < gb_min(totals->count, NAMED_LABELS); i++) {
        const gb_record *total = &totals->items[i];
        length +=
            snprintf(out.text + length, sizeof out.text - length, "%s%s (%s)",
                     i == 0 ? "; the largest are " : ", ", gb_label_to_text(total->label).text,
                     gb_size_to_text(total->nbytes).text);
    }
    return out;
}

static gb_status describe_room(const gb_allocation_request *request, const gb_device *holder,
                               clause *out) {
    const gb_limit limit = gb_limit_on(request->kind);
    if (!gb_ledger_has_room(request)) {
        (void)snprintf(out->text, sizeof out->text, "%s is %s", gb_limit_names[limit],
                       gb_size_to_text(gb_limit_bytes(limit)).text);
        return GB_OK;
    }
    int64_t free_bytes = 0;
    GB_TRY(holder->backend->free_bytes(holder, &free_bytes));
    (void)snprintf(out->text, sizeof out->text, "%s has %s free of %s",
                   gb_is_gpu(holder) ? "it" : "the host", gb_size_to_text(free_bytes).text,
                   gb_size_to_text(holder->memory_bytes).text);
    return GB_OK;
}

gb_status gb_refuse_request(const gb_allocation_request *request, const gb_device *holder) {
    clause room;
    GB_TRY(describe_room(request, holder, &room));
    GB_SCOPED(gb_records_clear) gb_records rivals = {};
    const int64_t live_bytes = find_rivals(request, &rivals);
    return GB_FAIL(
        GB_OUT_OF_MEMORY, "cannot allocate %s of %s memory on %s: %s; gpubuf has %s live%s",
        gb_size_to_text(request->nbytes).text, gb_kind_names[request->kind], request->device->id,
        room.text, gb_size_to_text(live_bytes).text, name_largest(&rivals).text);
}
