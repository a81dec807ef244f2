// Arrays that grow at amortised cost.
#pragma once

#include "common/prelude.h"
#include "common/status.h"

#include <stdlib.h>

GB_INLINE gb_status gb_reserve_bytes(void **memory, int64_t *capacity, int64_t bytes) {
    if (bytes > *capacity) {
        void *grown = realloc(*memory, 2 * bytes);
        if (!grown) {
            return GB_FAIL_NO_HOST_MEMORY();
        }
        *memory = grown;
        *capacity = 2 * bytes;
    }
    return GB_OK;
}

// Makes room for `count` items. `capacity` is in bytes.
#define GB_RESERVE(items, capacity, count) \
    gb_reserve_bytes((void **)&(items), &(capacity), (count) * (int64_t)sizeof(typeof(*(items))))
