// Work that outlasts the call that started it, and the addresses that it reads and writes.
//
// It is either a mark, which a GPU finishes, or a task, which a thread does.
#pragma once

#include "core/allocation.h"

typedef struct {
    gb_range range;
    bool writes;
    gb_allocation *allocation; // borrowed; nullptr for memory from outside that the host can reach
} gb_access;

typedef struct gb_work gb_work;

typedef struct gb_listener {
    void (*notify)(struct gb_listener *); // on any thread; it must not block
    STAILQ_ENTRY(gb_listener) link;
} gb_listener;

// Any of these may be nullptr.
typedef struct {
    void (*poll)(gb_work *);      // finishes the work if it is over; else it is awaited by sleeping
    void (*hurry)(gb_work *);     // something now depends on hearing of its end
    void (*take_over)(gb_work *); // this thread has nothing to do but wait for it
    void (*destroy)(gb_work *);
} gb_work_kind;

// The head of a mark or a task.
struct gb_work {
    const gb_work_kind *kind;
    gb_gpu_set gpus; // that it involves
    atomic_long references;
    atomic_int state;
    unsigned process; // tells a forked child that it is the parent's
    int64_t serial;   // its place in the order of publication
    gb_status status;
    char *message;
    struct gb_use *uses;
    int64_t use_count, use_capacity;
    STAILQ_HEAD(, gb_listener) listeners;
    TAILQ_ENTRY(gb_work) link;
};

// Holds a reference to each. All zeros is an empty list.
typedef struct {
    gb_work **items;
    int64_t count, capacity;
} gb_work_list;

gb_status gb_work_list_append(gb_work_list *, gb_work *);
void gb_work_list_clear(gb_work_list *);

GB_INLINE gb_work *gb_work_retain(gb_work *work) {
    work->references++;
    return work;
}

// Drops a reference, unless it is nullptr. It never calls the driver for published work.
void gb_work_drop(gb_work **);

// Making work

// A zeroed struct of `bytes` that starts with a gb_work, with one reference.
gb_status gb_work_create(const gb_work_kind *, size_t bytes, gb_work **out);

// Work that has already succeeded.
gb_status gb_work_create_done(gb_work **out);

// Before publication. The work keeps the allocation until it is finished.
gb_status gb_work_add(gb_work *, gb_access);

// Makes the work pending. It must come after all that conflicted with it when gb_work_latest gave
// `follows`, which lets it stand in for what it overwrites. With 0 it promises nothing.
void gb_work_publish(gb_work *, int64_t follows);
int64_t gb_work_latest(void);

// A failure takes its message from this thread. Only the first call counts.
void gb_work_finish(gb_work *, gb_status);

// Finding work

bool gb_any_work_is_pending(void);
gb_status gb_find_pending_work(gb_work_list *out);
// Adds what writes the range, and for a write also what reads it.
gb_status gb_find_conflicts(gb_access, gb_work_list *out);

// Waiting for work

// Whether it was done by the deadline. Once it is, it has let go of its memory.
bool gb_work_wait(gb_work *, int64_t deadline);
// The same, unless the caller interrupts it. With no deadline, this thread may do the work itself.
gb_status gb_work_await(gb_work *, int64_t deadline);
// As far as is known without asking the driver.
bool gb_work_is_done(const gb_work *);
// Whether it was pending in the parent when this process was forked. It then counts as failed.
bool gb_work_is_inherited(const gb_work *);
// How work that is done ended. A failure sets this thread's message.
gb_status gb_work_outcome(const gb_work *);
// The same for a call that follows it. Unless it is `required`, a failure is the work's own
// affair, as long as the GPUs are not lost.
gb_status gb_work_outcome_for_follower(const gb_work *, bool required);

// Notifies the listener once the outcome is settled, which may be now.
void gb_work_listen(gb_work *, gb_listener *, bool urgent);
