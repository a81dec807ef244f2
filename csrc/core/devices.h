// Naming devices, and choosing one when the caller does not.
#pragma once

#include "backend/backend.h"

gb_status gb_device_by_ordinal(int64_t ordinal, const gb_device **out);

// "cpu", "cuda:1" or "1". `what` names the text's origin in an error.
gb_status gb_device_by_name(const char *name, const char *what, const gb_device **out);

// The first of: this thread's choice, GPUBUF_DEVICE, the current context, GPU 0, and the CPU.
gb_status gb_default_device(const gb_device **out);

// nullptr withdraws this thread's choice.
void gb_choose_device(const gb_device *);

// Fails for a GPU that cannot be used, as in a forked child.
gb_status gb_device_check(const gb_device *);
