// Copies that need no staging and suit no batch, queued in order with one wait for all.
#pragma once

#include "core/copy_list.h"

typedef struct {
    const gb_copy_list *copies; // located, and none of them empty
    int64_t begin, end;
    const gb_device *device;
} gb_series;

// As many of the copies from `begin` to before `end` as can form one, which may be none.
gb_series gb_series_starting_at(const gb_copy_list *, int64_t begin, int64_t end);

// It is complete on return.
gb_status gb_series_run(const gb_series *);
