// The lock of a container. A thread may take it again to read, as a signal's handler might, but not
// to make a second change. No forked child inherits it held.
#pragma once

#include "python/api.h"

#include <semaphore.h>

// The GIL guards its fields.
typedef struct {
    const char *container; // names it in errors
    sem_t available;
    unsigned long owner;
    int depth;
    bool changing;
    unsigned process;
} gb_py_lock;

void gb_py_lock_start(gb_py_lock *, const char *container);

// Signals' handlers run while it waits.
int gb_py_lock_take(gb_py_lock *, bool to_change);
void gb_py_lock_give_back(gb_py_lock *, bool after_change);

// The lock as a context manager, which keeps alive the `owner` in which it lies.
PyObject *gb_py_lock_guard(gb_py_lock *, PyObject *owner, bool to_change);
