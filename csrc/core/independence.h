// Whether copies can run in any order.
#pragma once

#include "core/batch.h"

// Whether no copy writes what another touches. Copies that interleave, such as the columns of one
// matrix, have to be compared pair by pair. After the time of `comparisons` simple ones,
// the answer is no.
gb_status gb_batch_is_independent(const gb_batch *, int64_t comparisons, bool *out_independent);
// With as many as it is worth, to spare each copy a launch or a transfer of its own.
gb_status gb_gpu_batch_is_independent(const gb_batch *, bool *out_independent);
