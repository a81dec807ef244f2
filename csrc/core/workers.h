// The threads that help with large copies. They start at first need and sleep when idle.
//
// A caller always works on its own job as well, so it never depends on getting a worker.
#pragma once

#include "common/prelude.h"
#include "common/status.h"

#include <sys/queue.h>

typedef enum {
    GB_WORKED,
    GB_BLOCKED,   // there will be more to do later
    GB_EXHAUSTED, // all the work has been claimed
} gb_progress;

typedef struct gb_job {
    gb_progress (*step)(void *context); // claims and does one piece; called from many threads
    void *context;
    int helpers; // the most workers that are of use
    TAILQ_ENTRY(gb_job) link;
} gb_job;

// Concurrent jobs share the workers evenly.
void gb_job_post(gb_job *);
// Returns once no worker is inside the job.
void gb_job_withdraw(gb_job *);

// Calls `task` once for each index below `count`, and returns when all have finished. It
// only fails if it is interrupted.
gb_status gb_parallel_for(int64_t count, int helpers, void (*task)(void *context, int64_t index),
                          void *context);

enum { GB_MOST_THREADS = 32 };

// The threads that work on jobs, their callers included. Setting 0 restores the default.
int gb_thread_count(void);
void gb_set_thread_count(int);

// How many workers a job that moves this much should have. Ask once for each job: a small one gets
// them only if jobs have been frequent.
int gb_request_helpers(int64_t bytes);
// How much of that each should claim at a time.
int64_t gb_piece_bytes(int64_t bytes);
