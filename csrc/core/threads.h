// What gpubuf's threads share: starting, the clock, and ways to wait.
#pragma once

#include "common/prelude.h"

#include <pthread.h>

constexpr int64_t GB_NEVER = INT64_MAX;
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
#define GB_RESET_IN_EACH_PROCESS(reset)                              \
    [[gnu::constructor]] static void reset##_in_each_process(void) { \
        reset();                                                     \
        pthread_atfork(nullptr, nullptr, reset);                     \
    }

// Defines lock_`name` and unlock_`name`, for a lock that a fork waits for, so that the child finds
// what it guards whole. There, `in_child` is evaluated before it is unlocked.
#define GB_LOCK_KEPT_ACROSS_FORK(name, in_child)                              \
    static pthread_mutex_t name##_lock = PTHREAD_MUTEX_INITIALIZER;           \
    static void lock_##name(void) {                                           \
        pthread_mutex_lock(&name##_lock);                                     \
    }                                                                         \
    static void unlock_##name(void) {                                         \
        pthread_mutex_unlock(&name##_lock);                                   \
    }                                                                         \
    static void unlock_##name##_in_child(void) {                              \
        (in_child);                                                           \
        unlock_##name();                                                      \
    }                                                                         \
    [[gnu::constructor]] static void keep_##name##_across_fork(void) {        \
        pthread_atfork(lock_##name, unlock_##name, unlock_##name##_in_child); \
    }
