// The words for a request that cannot be met.
#pragma once

#include "core/allocation.h"

typedef struct {
    char text[24];
} gb_size_text;
gb_size_text gb_size_to_text(int64_t bytes);

// Fails with GB_OUT_OF_MEMORY, and says what is left and who has the rest. `holder` is the device
// whose memory the request would take.
gb_status gb_refuse_request(const gb_allocation_request *, const gb_device *holder);
