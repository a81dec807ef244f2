// The accounts of gpubuf's own memory: what is live, under which label, and within which limits.
//
// A block is listed by address for as long as it exists, so reusing one from a cache only changes
// some counters.
#pragma once

#include "core/records.h"

extern const char *const gb_limit_names[GB_LIMIT_COUNT + 1];

// GB_LIMIT_COUNT for a kind that has none.
gb_limit gb_limit_on(gb_kind);
int64_t gb_limit_bytes(gb_limit);
void gb_set_limit(gb_limit, int64_t bytes);

// Keeping the accounts

gb_status gb_ledger_list(gb_allocation *);
// Does nothing to a block that is not listed.
void gb_ledger_unlist(gb_allocation *);

// Whether a new block for the request would be within its limit.
bool gb_ledger_has_room(const gb_allocation_request *);

// Held around gb_ledger_open and gb_ledger_close, and never across a driver call. It also guards
// the caches, so that a block passes between those and the accounts under one lock.
void gb_ledger_lock(void);
void gb_ledger_unlock(void);
// Makes a listed block live, unless that is past a limit.
bool gb_ledger_open(gb_allocation *, const gb_allocation_request *);
// Does nothing to a block that is not live.
void gb_ledger_close(gb_allocation *);

// Reading them

typedef struct {
    int64_t live_bytes, cached_bytes, peak_bytes, live_count;
} gb_memory_stats;

gb_memory_stats gb_stats_of(const gb_device *, gb_kind);

// Whether a live allocation holds the address.
bool gb_ledger_find(uintptr_t address, gb_record *out);

// The live allocations of some kinds, a bit for each, on a device or with nullptr on any.
gb_status gb_ledger_read(unsigned kinds, const gb_device *, gb_records *out);
