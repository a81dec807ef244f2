// What gpubuf's threads share: starting, the clock, and ways to wait.
#pragma once

#include "common/prelude.h"

#include <pthread.h>

#define GB_NEVER INT64_MAX
enum { GB_SECOND_NS = 1000000000 };

// Deadlines are on this clock.
int64_t gb_now_ns(void);

// The thread is detached, and takes no signals. `name` has at most 15 characters.
bool gb_start_thread(const char *name, void *(*run)(void *), void *argument);

// A mutex with its condition.
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} gb_monitor;

// Also for the child of a fork, in which a thread that is gone may hold the lock.
void gb_monitor_reset(gb_monitor *);

// Called with the lock held. It may return early.
void gb_monitor_wait(gb_monitor *, int64_t deadline);

// One turn of a polling loop. It spins at first, then yields the CPU, and in a long wait sleeps.
// `since` starts at 0, and is set back to 0 whenever the loop gets something done.
void gb_back_off(int64_t *since);

// Runs `reset` when the library is loaded, and again in the child of each fork.
#define GB_RESET_IN_EACH_PROCESS(reset)                                      \
    __attribute__((constructor)) static void reset##_in_each_process(void) { \
        reset();                                                             \
        pthread_atfork(NULL, NULL, reset);                                   \
    }
