// Uploading many small arrays before it is known that they are pageable.
//
// Asking the driver about such an array takes as long as sending it, and it is hardly ever
// page-locked. So a worker asks while they are being sent. If one turns out to be, a GPU may still
// have been writing it, and the caller has to order and run all the copies again.
#pragma once

#include "core/copy_list.h"
#include "core/workers.h"

typedef struct {
    const gb_copy_list *copies;
    _Atomic int64_t next;
    int64_t end;
    atomic_bool refuted;
    gb_job job;
} gb_presumption;

// Whether it pays, and running a range of the list too early could spoil nothing for good. If so,
// the questions have started, and gb_presumption_settle has to follow.
bool gb_presume_pageable(const gb_copy_list *, int64_t begin, int64_t end, gb_presumption *out);

// Whether every source was pageable.
bool gb_presumption_settle(gb_presumption *);
