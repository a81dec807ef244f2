// Small copies that go the same way, packed into few transfers and launches.
#pragma once

#include "core/copy_list.h"

typedef struct {
    const gb_copy_list *copies; // located, and none of them empty
    int64_t begin, end;
    gb_route route; // of all the copies, unless there is only one
    const gb_device *device;
} gb_batch;

// The copy at `begin`, and as many of those before `end` as could travel with it: across the link
// or on the host.
gb_batch gb_batch_starting_at(const gb_copy_list *, int64_t begin, int64_t end);

// Runs the copies of an upload or a download, in any order. It is complete on return.
gb_status gb_batch_run(const gb_batch *);
