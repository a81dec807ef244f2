// Workers take no lock: a job must reach a dozen of them within a microsecond or two. Whoever posts
// or withdraws a job deals the jobs out to the workers' mailboxes and advances the epoch.
#include "core/workers.h"

#include "core/cpus.h"
#include "core/interruption.h"
#include "core/threads.h"
#include "core/tuning.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { MAX_WORKERS = GB_MOST_THREADS - 1 };

typedef struct {
    alignas(GB_CACHE_LINE) _Atomic(gb_job *) assigned;
    _Atomic(gb_job *) inside; // keeps the job's owner from returning
    atomic_bool asleep;
    sem_t alarm;
} worker;

static worker workers[MAX_WORKERS];
static alignas(GB_CACHE_LINE) atomic_uint epoch;

static alignas(GB_CACHE_LINE)
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // for `jobs` and `started`
static TAILQ_HEAD(, gb_job) jobs = TAILQ_HEAD_INITIALIZER(jobs);
static atomic_int started;
static atomic_int chosen_threads;

static void wake(size_t index) {
    if (index < MAX_WORKERS && workers[index].assigned && workers[index].asleep &&
        atomic_exchange(&workers[index].asleep, false)) {
        sem_post(&workers[index].alarm);
    }
}

static void sleep_unless_changed(worker *self, unsigned seen) {
    self->asleep = true;
    // If a waker has already cleared the flag, its post has to be consumed.
    if (epoch == seen || !atomic_exchange(&self->asleep, false)) {
        while (sem_wait(&self->alarm) != 0) {
        }
    }
}

// Returns whether there was a job.
static bool help(worker *self, unsigned seen) {
    gb_job *job = self->assigned;
    self->inside = job;
    // Still assigned now that we are marked as inside, so it cannot have been withdrawn.
    if (job && self->assigned == job) {
        gb_progress progress = GB_WORKED;
        for (int64_t blocked_since = 0; progress != GB_EXHAUSTED && epoch == seen;) {
            progress = job->step(job->context);
            if (progress == GB_BLOCKED) {
                gb_back_off(&blocked_since);
            } else {
                blocked_since = 0;
            }
        }
    }
    self->inside = nullptr;
    return job != nullptr;
}

static void *work(void *argument) {
    worker *self = argument;
    const size_t index = self - workers;
    for (int64_t idle_since = 0;;) {
        const unsigned seen = epoch;
        // A wake-up costs microseconds, so each worker passes it on to two more.
        wake(2 * index + 1);
        wake(2 * index + 2);
        if (help(self, seen)) {
            idle_since = 0;
        }
        while (epoch == seen) {
            if (idle_since && gb_now_ns() - idle_since > GB_WORKER_SPIN_NS) {
                sleep_unless_changed(self, seen);
                break;
            }
            gb_back_off(&idle_since);
        }
    }
    return nullptr;
}

static bool start_worker(worker *fresh) {
    sem_init(&fresh->alarm, 0, 0);
    return gb_start_thread("gpubuf-worker", work, fresh);
}

// Deals the workers out in turn, from the first on, which is what the chain of wake-ups relies on.
static void deal_jobs(void) {
    int callers = 0;
    gb_job *job = nullptr;
    TAILQ_FOREACH (job, &jobs, link) {
        callers++;
    }
    const int available = (int)gb_min(gb_thread_count() - callers, MAX_WORKERS);
    int dealt = 0;
    for (int round = 0; round < available; round++) {
        TAILQ_FOREACH (job, &jobs, link) {
            if (round < job->helpers && dealt < available) {
                started += dealt == started && start_worker(&workers[dealt]);
                if (dealt < started) {
                    workers[dealt++].assigned = job;
                }
            }
        }
    }
    for (; dealt < started; dealt++) {
        workers[dealt].assigned = nullptr;
    }
    epoch++;
    wake(0);
}

// The child of a fork has none of the threads, and perhaps a lock that one of them held.
static void forget_workers(void) {
    pthread_mutex_init(&lock, nullptr);
    TAILQ_INIT(&jobs);
    memset(workers, 0, sizeof workers);
    started = 0;
}
GB_RESET_IN_EACH_PROCESS(forget_workers)

int gb_thread_count(void) {
    const int chosen = chosen_threads;
    return chosen > 0 ? chosen : (int)gb_min(gb_usable_cpus(), GB_MAX_THREADS);
}

void gb_set_thread_count(int threads) {
    chosen_threads = threads;
}

void gb_job_post(gb_job *job) {
    if (job->helpers > 0) {
        pthread_mutex_lock(&lock);
        TAILQ_INSERT_TAIL(&jobs, job, link);
        deal_jobs();
        pthread_mutex_unlock(&lock);
    }
}

void gb_job_withdraw(gb_job *job) {
    if (job->helpers > 0) {
        pthread_mutex_lock(&lock);
        TAILQ_REMOVE(&jobs, job, link);
        deal_jobs();
        pthread_mutex_unlock(&lock);
        for (int index = 0; index < started; index++) {
            for (int64_t since = 0; workers[index].inside == job;) {
                gb_back_off(&since);
            }
        }
    }
}

typedef struct {
    _Atomic int64_t next;
    int64_t count;
    void (*task)(void *, int64_t);
    void *context;
} task_list;

static gb_progress run_next_task(void *context) {
    task_list *tasks = context;
    const int64_t index = tasks->next++;
    if (index >= tasks->count) {
        return GB_EXHAUSTED;
    }
    tasks->task(tasks->context, index);
    return GB_WORKED;
}

gb_status gb_parallel_for(int64_t count, int helpers, void (*task)(void *, int64_t),
                          void *context) {
    task_list tasks = {.count = count, .task = task, .context = context};
    gb_job job = {
        .step = run_next_task, .context = &tasks, .helpers = (int)gb_min(helpers, count - 1)};
    while (tasks.next < count) {
        GB_TRY(gb_check_interruption());
        const int64_t due = gb_interruption_due_ns();
        gb_job_post(&job);
        while (run_next_task(&tasks) == GB_WORKED && gb_now_ns() < due) {
        }
        gb_job_withdraw(&job);
    }
    return GB_OK;
}

int gb_request_helpers(int64_t bytes) {
    static _Atomic int64_t last_wanted_ns;
    const int helpers = (int)gb_clamp(bytes / GB_BYTES_PER_THREAD - 1, 0, MAX_WORKERS);
    if (helpers == 0) {
        return 0;
    }
    const int64_t now = gb_now_ns();
    const bool frequent = now - atomic_exchange(&last_wanted_ns, now) < GB_FREQUENT_NS;
    return frequent || bytes >= GB_WAKE_FROM ? helpers : 0;
}

int64_t gb_piece_bytes(int64_t bytes) {
    // Fewer threads need fewer pieces to finish together.
    int64_t piece = gb_min(bytes / GB_PIECES_PER_CHUNK, GB_MAX_PIECE);
    for (int threads = 2 * gb_thread_count(); threads <= GB_MAX_THREADS + 1; threads *= 2) {
        piece *= 2;
    }
    return gb_clamp(piece, GB_MIN_PIECE, GB_MAX_PIECE_OF_FEW);
}
