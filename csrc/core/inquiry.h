// Asking the driver whether many host ranges are all pageable, while the caller already reads them.
//
// A question takes as long as sending 4 KiB, and the answer is nearly always yes. If it is no, a
// GPU may still have been writing what was read, and the caller has to discard that.
#pragma once

#include "backend/backend.h"
#include "core/workers.h"

#include <stdatomic.h>

typedef struct {
    const uintptr_t *addresses;
    int64_t count;
    gb_range around; // each range, from its address
    _Atomic int64_t next;
    atomic_bool refuted;
    gb_job job;
} gb_inquiry;

// Its first three fields are set, and the rest zero. A worker goes on asking where that pays and is
// safe; otherwise all is asked now. Returns whether the ranges may be read, and gb_inquiry_finish
// has to follow.
bool gb_inquiry_start(gb_inquiry *);

// Whether all were pageable. A question that fails counts as a no.
bool gb_inquiry_finish(gb_inquiry *);
