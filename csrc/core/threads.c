#include "core/threads.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

enum { YIELD_AFTER_NS = 20000, SLEEP_AFTER_NS = 5000000, NAP_NS = 50000 };

int64_t gb_now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * GB_SECOND_NS + time.tv_nsec;
}

bool gb_start_thread(const char *name, void *(*run)(void *), void *argument) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    const bool created = pthread_create(&thread, nullptr, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (created) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return created;
}

void gb_monitor_reset(gb_monitor *monitor) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monitor->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&monitor->lock, nullptr);
}

void gb_monitor_wait(gb_monitor *monitor, int64_t deadline) {
    const struct timespec until = {deadline / GB_SECOND_NS, deadline % GB_SECOND_NS};
    pthread_cond_timedwait(&monitor->changed, &monitor->lock, &until);
}

void gb_back_off(int64_t *since) {
    const int64_t now = gb_now_ns();
    *since = *since ? *since : now;
    if (now - *since > SLEEP_AFTER_NS) {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, nullptr);
    } else if (now - *since > YIELD_AFTER_NS) {
        sched_yield();
    }
}
