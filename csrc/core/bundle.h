// Runs a batch that stays on a GPU. Kernels carry its copies in their arguments, a few dozen each,
// so it needs no staging. The copies must be independent.
#pragma once

#include "core/batch.h"

gb_status gb_bundles_enqueue(const gb_batch *, gb_stream);
gb_status gb_bundles_run(const gb_batch *);
