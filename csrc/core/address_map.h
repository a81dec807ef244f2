// A sorted map from addresses to pointers. It has no lock.
//
// The keys lie side by side in short runs, so a lookup among very many misses the processor's
// caches a few times, where a binary tree would at every level.
#pragma once

#include "common/prelude.h"
#include "common/status.h"

enum { GB_RUN_LENGTH = 256 };

typedef struct {
    int64_t count; // at least 1
    uintptr_t keys[GB_RUN_LENGTH];
    void *values[GB_RUN_LENGTH];
} gb_address_run;

// All zeros is an empty one.
typedef struct {
    gb_address_run **runs;
    uintptr_t *first_keys; // of each run
    int64_t count, runs_capacity, first_keys_capacity;
} gb_address_map;

// The key must be new.
gb_status gb_map_insert(gb_address_map *, uintptr_t key, void *value);
// The key must be there.
void gb_map_remove(gb_address_map *, uintptr_t key);

// The value of the highest key that is not above `address`, or nullptr.
void *gb_map_at_or_below(const gb_address_map *, uintptr_t address);
