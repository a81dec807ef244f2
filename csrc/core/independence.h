// Whether copies can run in any order.
#pragma once

#include "core/batch.h"

// Whether no copy writes what another touches. The search is bounded, and a batch that defeats it
// counts as dependent.
gb_status gb_batch_is_independent(const gb_batch *, bool *out_independent);
