#include "core/tasks.h"

#include "core/threads.h"

#include <stdlib.h>

// Two fill the link both ways, and more let a small copy pass large ones.
enum { MAX_RUNNERS = 4 };

typedef struct task task;

typedef struct {
    gb_listener listener;
    task *waiting;
} dependency;

struct task {
    gb_work work;
    gb_status (*run)(void *, gb_status);
    bool blocks;
    gb_work_list earlier;
    int64_t required;
    dependency *dependencies;
    _Atomic int64_t unfinished; // of `earlier`
    STAILQ_ENTRY(task) link;
    max_align_t context[];
};

static const gb_work_kind task_kind = {0};

static gb_monitor monitor; // guards all below; wakes a runner
static STAILQ_HEAD(, task) ready;
static int64_t runners, demand; // the tasks that are ready or running
static _Thread_local bool inside_task;

static void forget_runners(void) {
    gb_monitor_reset(&monitor);
    STAILQ_INIT(&ready);
    runners = demand = 0;
}
GB_RESET_IN_EACH_PROCESS(forget_runners)

bool gb_inside_task(void) {
    return inside_task;
}

static gb_status run(task *self) {
    gb_status status = GB_OK;
    for (int64_t i = 0; i < self->earlier.count && status == GB_OK; i++) {
        status = gb_work_outcome_for_follower(self->earlier.items[i], i < self->required);
    }
    gb_work_list_clear(&self->earlier);
    free(self->dependencies);
    inside_task = true;
    return self->run(self->context, status);
}

static void *run_alone(void *argument) {
    task *self = argument;
    gb_work_finish(&self->work, run(self));
    return NULL;
}

static void *run_ready_tasks(void *unused) {
    (void)unused;
    pthread_mutex_lock(&monitor.lock);
    for (;;) {
        task *next = STAILQ_FIRST(&ready);
        if (!next) {
            gb_monitor_wait(&monitor, GB_NEVER);
            continue;
        }
        STAILQ_REMOVE_HEAD(&ready, link);
        pthread_mutex_unlock(&monitor.lock);
        const gb_status status = run(next);
        pthread_mutex_lock(&monitor.lock);
        demand--; // first, so that what the end sets off finds this runner free
        pthread_mutex_unlock(&monitor.lock);
        gb_work_finish(&next->work, status);
        pthread_mutex_lock(&monitor.lock);
    }
    return NULL;
}

// Called with the lock held.
static void hire_runners(int64_t wanted) {
    while (runners < gb_min(wanted, MAX_RUNNERS) &&
           gb_start_thread("gpubuf-runner", run_ready_tasks, NULL)) {
        runners++;
    }
}

static void count_down(task *self) {
    if (--self->unfinished > 0 ||
        (self->blocks && gb_start_thread("gpubuf-waiter", run_alone, self))) {
        return;
    }
    pthread_mutex_lock(&monitor.lock);
    STAILQ_INSERT_TAIL(&ready, self, link);
    hire_runners(++demand);
    pthread_mutex_unlock(&monitor.lock);
    pthread_cond_signal(&monitor.changed);
}

static void notify(gb_listener *listener) {
    count_down(((dependency *)listener)->waiting);
}

gb_status gb_task_create(const gb_task_request *request, gb_work **out) {
    // With one runner, every task is sure to run.
    pthread_mutex_lock(&monitor.lock);
    hire_runners(1);
    const bool can_run = runners > 0;
    pthread_mutex_unlock(&monitor.lock);
    if (!can_run) {
        return GB_FAIL(GB_OUT_OF_MEMORY, "cannot start a thread to run the copy");
    }
    GB_TRY(gb_work_create(&task_kind, sizeof(task) + request->context_bytes, out));
    task *self = (task *)*out;
    self->run = request->run;
    self->blocks = request->blocks;
    memcpy(self->context, request->context, request->context_bytes);
    return GB_OK;
}

gb_status gb_task_start(gb_work *work, gb_work_list *earlier, int64_t required, int64_t follows) {
    task *self = (task *)work;
    if (earlier->count > 0 &&
        !(self->dependencies = calloc(earlier->count, sizeof *self->dependencies))) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    self->earlier = *earlier;
    *earlier = (gb_work_list){0};
    self->required = required;
    self->unfinished = self->earlier.count + 1; // the last is this call
    gb_work_publish(work, follows);
    for (int64_t i = 0; i < self->earlier.count; i++) {
        self->dependencies[i] = (dependency){.listener.notify = notify, .waiting = self};
        gb_work_listen(self->earlier.items[i], &self->dependencies[i].listener, true);
    }
    count_down(self);
    return GB_OK;
}

gb_status gb_wait_for_pending(gb_gpu_set gpus) {
    GB_SCOPED(gb_work_list_clear) gb_work_list pending = {0};
    GB_TRY(gb_find_pending_work(&pending));
    for (int64_t i = 0; i < pending.count; i++) {
        gb_work *work = pending.items[i];
        if ((work->gpus == 0 || (work->gpus & gpus) != 0) &&
            !(inside_task && work->kind == &task_kind)) {
            GB_TRY(gb_work_await(work, GB_NEVER));
        }
    }
    return GB_OK;
}
