#include "core/cpus.h"

#include "common/files.h"
#include "common/prelude.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

enum { UNLIMITED = CPU_SETSIZE };

static int usable_cpus;

// A number in one of a group's files, after `skipped` others. 0 if it is missing, or is "max".
static int64_t read_number(const char *mount, const char *group, const char *file, int skipped) {
    char path[PATH_MAX];
    char text[64] = "";
    if (snprintf(path, sizeof path, "%s%s/%s", mount, group, file) < PATH_MAX) {
        gb_read_text(path, text, sizeof text);
    }
    char *rest = text;
    int64_t number = 0;
    for (int i = 0; i <= skipped; i++) {
        number = strtoll(rest, &rest, 10);
    }
    return number;
}

static int64_t whole_cpus(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? gb_ceil_div(quota, period) : UNLIMITED;
}

static int64_t quota_in_version_1(const char *group) {
    return whole_cpus(read_number("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", 0),
                      read_number("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", 0));
}

static int64_t quota_in_version_2(const char *group) {
    return whole_cpus(read_number("/sys/fs/cgroup", group, "cpu.max", 0),
                      read_number("/sys/fs/cgroup", group, "cpu.max", 1));
}

// Every ancestor's quota applies too. A container may see its own group as the root, under a longer
// name that then leads nowhere.
static int64_t tightest_quota(char *group, int64_t (*quota_of)(const char *group)) {
    int64_t cpus = quota_of(group);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        cpus = gb_min(cpus, quota_of(group));
    }
    return cpus;
}

// A line is "id:controllers:group". Version 2 names no controllers.
static int64_t quota_for_line(char *line) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    while (line && controllers) {
        const char *name = strsep(&controllers, ",");
        if (*name == '\0' || strcmp(name, "cpu") == 0) {
            return tightest_quota(line, *name ? quota_in_version_1 : quota_in_version_2);
        }
    }
    return UNLIMITED;
}

// The main thread's mask, since a caller may well be bound to one core.
static void count_cpus(void) {
    cpu_set_t allowed;
    int64_t cpus = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                              : UNLIMITED;
    char groups[8 * GB_KIB];
    gb_read_text("/proc/self/cgroup", groups, sizeof groups);
    for (char *rest = groups; rest;) {
        cpus = gb_min(cpus, quota_for_line(strsep(&rest, "\n")));
    }
    usable_cpus = (int)cpus;
}

int gb_usable_cpus(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_cpus);
    return usable_cpus;
}
