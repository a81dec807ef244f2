#include "core/tasks.h"

#include "core/interruption.h"
#include "core/threads.h"
#include "core/tuning.h"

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
    gb_task_length length;
    bool is_ready; // and not yet taken
    gb_work_list earlier;
    int64_t required;
    dependency *dependencies;
    _Atomic int64_t unfinished; // of `earlier`
    TAILQ_ENTRY(task) link;
    max_align_t context[];
};

static gb_monitor monitor; // guards all below; wakes a runner
static TAILQ_HEAD(, task) ready;
static int64_t runners, demand; // the tasks that are ready or running
// For a while after a short task, one idle runner looks for the next at intervals, and need not be
// woken.
static int64_t doze_until;
static bool dozing;
static thread_local bool inside_task;

static void forget_runners(void) {
    gb_monitor_reset(&monitor);
    TAILQ_INIT(&ready);
    runners = demand = 0;
    dozing = false;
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
    const bool was_inside = inside_task;
    inside_task = true;
    status = self->run(self->context, status);
    inside_task = was_inside;
    return status;
}

static void *run_alone(void *argument) {
    task *self = argument;
    gb_work_finish(&self->work, run(self));
    return nullptr;
}

// These two are called with the lock held, and let go of it meanwhile.

static void run_ready(task *self) {
    TAILQ_REMOVE(&ready, self, link);
    self->is_ready = false;
    if (!TAILQ_EMPTY(&ready)) {
        pthread_cond_signal(&monitor.changed); // the next may have been left to this runner
    }
    pthread_mutex_unlock(&monitor.lock);
    const gb_status status = run(self);
    pthread_mutex_lock(&monitor.lock);
    demand--; // first, so that what the end sets off finds this runner free
    pthread_mutex_unlock(&monitor.lock);
    gb_work_finish(&self->work, status);
    pthread_mutex_lock(&monitor.lock);
}

static void rest(void) {
    const int64_t now = gb_now_ns();
    if (dozing || now >= doze_until) {
        gb_monitor_wait(&monitor, GB_NEVER);
        return;
    }
    dozing = true;
    gb_monitor_wait(&monitor, now + GB_DOZE_NS);
    dozing = false;
}

static void *run_ready_tasks(void *) {
    pthread_mutex_lock(&monitor.lock);
    for (;;) {
        if (TAILQ_EMPTY(&ready)) {
            rest();
        } else {
            run_ready(TAILQ_FIRST(&ready));
        }
    }
    return nullptr;
}

static void take_over(gb_work *work) {
    task *self = (task *)work;
    GB_UNINTERRUPTED(); // Ctrl-C ends a wait, but not what is waited for
    pthread_mutex_lock(&monitor.lock);
    if (self->length == GB_TASK_SHORT && self->is_ready) {
        run_ready(self);
    }
    pthread_mutex_unlock(&monitor.lock);
}

static const gb_work_kind task_kind = {.take_over = take_over};

// Called with the lock held.
static void hire_runners(int64_t wanted) {
    while (runners < gb_min(wanted, MAX_RUNNERS) &&
           gb_start_thread("gpubuf-runner", run_ready_tasks, nullptr)) {
        runners++;
    }
}

static void count_down(task *self) {
    if (--self->unfinished > 0 ||
        (self->length == GB_TASK_BLOCKING && gb_start_thread("gpubuf-waiter", run_alone, self))) {
        return;
    }
    pthread_mutex_lock(&monitor.lock);
    TAILQ_INSERT_TAIL(&ready, self, link);
    self->is_ready = true;
    hire_runners(++demand);
    const bool is_short = self->length == GB_TASK_SHORT;
    const bool wakes = !is_short || !dozing || demand > 1;
    doze_until = is_short ? gb_now_ns() + GB_DOZE_FOR_NS : doze_until;
    pthread_mutex_unlock(&monitor.lock);
    if (wakes) {
        pthread_cond_signal(&monitor.changed);
    }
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
    self->length = request->length;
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
    *earlier = (gb_work_list){};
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
    GB_SCOPED(gb_work_list_clear) gb_work_list pending = {};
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
