// Small copies on one GPU that share a launch. The kernel's arguments carry them, so they need no
// staging.
#pragma once

#include "core/copy_list.h"

// Queues as many of the copies from `begin` to `end` as can run together, and counts them. That is
// none if the first would be alone. Those that stay on a GPU are all on the stream's.
gb_status gb_bundle_enqueue(const gb_copy_list *, int64_t begin, int64_t end, gb_stream,
                            int64_t *out_count);
