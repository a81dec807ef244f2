// The memory that one call touches, located.
#pragma once

#include "core/copy.h"
#include "core/work.h"

typedef struct {
    gb_access access;
    bool pageable;
    gb_allocation *pin; // held, so that a bare array in it can be treated as page-locked
} gb_claimed;

// All zeros is an empty claim.
typedef struct {
    gb_claimed *items;
    int64_t count, capacity;
    gb_gpu_set owners; // the GPUs whose memory it includes
    gb_gpu_set users;  // those on which other code may be touching it
} gb_claim;

gb_status gb_claim_add(gb_claim *, gb_access);

// Adds both sides of a copy that is not empty, and sets its places.
gb_status gb_claim_add_copy(gb_claim *, gb_copy *);

void gb_claim_clear(gb_claim *);
