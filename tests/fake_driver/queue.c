// Queued work runs as late as it may: inside a call that waits for it.
#include <stdlib.h>

#include "queue.h"

static queue *newest_queue;
static uint64_t latest_serial;
static int blocked_threads;

queue *create_queue(CUcontext context) {
    queue *line = zeroed(sizeof *line);
    *line = (queue){.context = context, .id = ++latest_serial, .older = newest_queue};
    newest_queue = line;
    return line;
}

void append(queue *line, work *item) {
    item->serial = ++latest_serial;
    item->next = nullptr;
    *(line->first ? &line->last->next : &line->first) = item;
    line->last = item;
    line->queried = false;
}

milestone end_of_queue(queue *line) {
    return (milestone){line->context, line, latest_serial};
}

milestone end_of_context(CUcontext context) {
    return (milestone){context, nullptr, latest_serial};
}

static bool has_work_up_to(const queue *line, uint64_t serial) {
    return line->first && line->first->serial <= serial;
}

// Of the queues with work for the goal, the one whose next item is the latest before `limit`.
static queue *latest_unfinished(milestone goal, uint64_t limit) {
    queue *chosen = nullptr;
    for (queue *line = goal.only ? goal.only : newest_queue; line;
         line = goal.only ? nullptr : line->older) {
        if ((!goal.context || line->context == goal.context) && has_work_up_to(line, goal.serial) &&
            line->first->serial < limit &&
            (!chosen || line->first->serial > chosen->first->serial)) {
            chosen = line;
        }
    }
    return chosen;
}

bool is_reached(milestone goal) {
    return !latest_unfinished(goal, UINT64_MAX);
}

static void run_up_to(queue *line, uint64_t serial) {
    while (has_work_up_to(line, serial)) {
        work *item = line->first;
        if (item->is_ready && !item->is_ready(item)) {
            return;
        }
        line->first = item->next;
        if (item->run) {
            item->run(item, line->context);
        }
        free(item);
    }
}

// Streams are not ordered with each other, so the one that was given its work last goes first.
bool advance(milestone goal) {
    uint64_t limit = UINT64_MAX;
    for (queue *line = latest_unfinished(goal, limit); line;
         line = latest_unfinished(goal, limit)) {
        limit = line->first->serial;
        run_up_to(line, goal.serial);
    }
    return is_reached(goal);
}

void run_unstalled_work(void) {
    advance(end_of_context(nullptr));
}

CUresult finish(milestone goal) {
    while (!sticky_error && !advance(goal)) {
        blocked_threads++;
        pause_unlocked();
        blocked_threads--;
    }
    return sticky_error;
}

CUresult query(milestone goal, bool *queried) {
    const bool done = *queried ? advance(goal) : is_reached(goal);
    *queried = true;
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

EXPORT void fake_await_blocked_thread(void) {
    LOCK_SCOPE();
    while (blocked_threads == 0) {
        pause_unlocked();
    }
}
