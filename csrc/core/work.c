#include "core/work.h"

#include "core/growing.h"
#include "core/interruption.h"
#include "core/range_index.h"
#include "core/threads.h"

enum { PENDING, FINISHING, DONE };

typedef struct gb_use {
    gb_indexed entry;
    gb_work *work;
    gb_allocation *allocation;
    struct gb_use *next_superseded;
    bool writes, indexed;
} gb_use;

static gb_monitor monitor; // guards all below and each work's listeners; signals each end
static TAILQ_HEAD(, gb_work) pending;
static gb_range_index uses[2]; // by whether they write
static _Atomic int64_t pending_count, latest;
static unsigned process;

static void lock_work(void) {
    pthread_mutex_lock(&monitor.lock);
}

static void unlock_work(void) {
    pthread_mutex_unlock(&monitor.lock);
}

// What the parent was still writing stays in the index for good, so that the child cannot read it.
static void disown_work(void) {
    gb_monitor_reset(&monitor);
    TAILQ_INIT(&pending);
    uses[false] = (gb_range_index){};
    pending_count = uses[true].root != nullptr;
    process++;
}

[[gnu::constructor]] static void keep_work_whole_across_fork(void) {
    disown_work();
    pthread_atfork(lock_work, unlock_work, disown_work);
}

gb_status gb_work_list_append(gb_work_list *list, gb_work *work) {
    if (list->count == 0 || list->items[list->count - 1] != work) {
        GB_TRY(GB_RESERVE(list->items, list->capacity, list->count + 1));
        list->items[list->count++] = gb_work_retain(work);
    }
    return GB_OK;
}

void gb_work_list_clear(gb_work_list *list) {
    for (int64_t i = 0; i < list->count; i++) {
        gb_work_drop(&list->items[i]);
    }
    free((void *)list->items);
    *list = (gb_work_list){};
}

static void let_go_of_memory(gb_work *work) {
    for (; work->use_count > 0; work->use_count--) {
        gb_allocation_drop(&work->uses[work->use_count - 1].allocation);
    }
    free(work->uses);
    work->uses = nullptr;
}

void gb_work_drop(gb_work **variable) {
    gb_work *work = *variable;
    *variable = nullptr;
    if (work && --work->references == 0) {
        let_go_of_memory(work);
        if (work->kind->destroy) {
            work->kind->destroy(work);
        }
        free(work->message);
        free(work);
    }
}

gb_status gb_work_create(const gb_work_kind *kind, size_t bytes, gb_work **out) {
    gb_work *work = *out = calloc(1, bytes);
    if (!work) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    work->kind = kind;
    work->references = 1;
    work->process = process;
    STAILQ_INIT(&work->listeners);
    return GB_OK;
}

gb_status gb_work_create_done(gb_work **out) {
    static const gb_work_kind done = {};
    GB_TRY(gb_work_create(&done, sizeof **out, out));
    (*out)->state = DONE;
    return GB_OK;
}

gb_status gb_work_add(gb_work *work, gb_access access) {
    GB_TRY(GB_RESERVE(work->uses, work->use_capacity, work->use_count + 1));
    work->uses[work->use_count++] = (gb_use){
        .entry.range = access.range,
        .work = work,
        .allocation = access.allocation ? gb_allocation_retain(access.allocation) : nullptr,
        .writes = access.writes,
    };
    return GB_OK;
}

static void remove_from_index(gb_use *use) {
    if (use->indexed) {
        gb_index_remove(&uses[use->writes], &use->entry);
        use->indexed = false;
    }
}

// What is left of a range without the end, or the whole, that `written` covers.
static gb_range trimmed(gb_range range, gb_range written) {
    uintptr_t start = range.start;
    uintptr_t end = range.start + range.size;
    if (written.start <= start) {
        start = written.start + written.size;
    } else if (written.start + written.size >= end) {
        end = written.start;
    }
    return (gb_range){start, (int64_t)(end - start)};
}

static void add_to_index(gb_use *use) {
    use->indexed = use->entry.range.size > 0;
    if (use->indexed) {
        gb_index_insert(&uses[use->writes], &use->entry);
    }
}

// A write stands in for the earlier uses of its bytes. Without that, n writes to one array, or to
// its columns, would each wait for all those before them.
static void supersede(gb_range written, int64_t follows) {
    gb_use *superseded = nullptr;
    for (int writes = 0; writes < 2; writes++) {
        GB_FOR_EACH_MEETING (entry, &uses[writes], written) {
            gb_use *use = (gb_use *)entry;
            if (use->work->serial <= follows &&
                trimmed(entry->range, written).size < entry->range.size) {
                use->next_superseded = superseded;
                superseded = use;
            }
        }
    }
    for (gb_use *use = superseded; use; use = use->next_superseded) {
        remove_from_index(use);
        use->entry.range = trimmed(use->entry.range, written);
        add_to_index(use);
    }
}

void gb_work_publish(gb_work *work, int64_t follows) {
    pthread_mutex_lock(&monitor.lock);
    work->serial = ++latest;
    work->references++; // until it is finished
    pending_count++;
    TAILQ_INSERT_TAIL(&pending, work, link);
    for (int64_t i = 0; i < work->use_count && follows > 0; i++) {
        if (work->uses[i].writes) {
            supersede(work->uses[i].entry.range, follows);
        }
    }
    for (int64_t i = 0; i < work->use_count; i++) {
        add_to_index(&work->uses[i]);
    }
    pthread_mutex_unlock(&monitor.lock);
}

int64_t gb_work_latest(void) {
    return latest;
}

// Settles the outcome, unless another thread has. From then on no listener joins the queue.
static bool begin_finishing(gb_work *work, gb_status status) {
    pthread_mutex_lock(&monitor.lock);
    const bool first = work->state == PENDING;
    if (first) {
        work->status = status;
        work->message = status == GB_OK ? nullptr : strdup(gb_message());
        work->state = FINISHING;
        for (int64_t i = 0; i < work->use_count; i++) {
            remove_from_index(&work->uses[i]);
        }
    }
    pthread_mutex_unlock(&monitor.lock);
    return first;
}

void gb_work_finish(gb_work *work, gb_status status) {
    if (!begin_finishing(work, status)) {
        return;
    }
    let_go_of_memory(work);
    for (gb_listener *listener; (listener = STAILQ_FIRST(&work->listeners));) {
        STAILQ_REMOVE_HEAD(&work->listeners, link);
        listener->notify(listener);
    }
    pthread_mutex_lock(&monitor.lock);
    work->state = DONE;
    TAILQ_REMOVE(&pending, work, link);
    pending_count--;
    pthread_mutex_unlock(&monitor.lock);
    pthread_cond_broadcast(&monitor.changed);
    gb_work_drop(&work);
}

bool gb_any_work_is_pending(void) {
    return pending_count > 0;
}

gb_status gb_find_pending_work(gb_work_list *out) {
    gb_status status = GB_OK;
    pthread_mutex_lock(&monitor.lock);
    for (gb_work *work = TAILQ_FIRST(&pending); work && status == GB_OK;
         work = TAILQ_NEXT(work, link)) {
        status = gb_work_list_append(out, work);
    }
    pthread_mutex_unlock(&monitor.lock);
    return status;
}

static gb_status find_uses(const gb_range_index *index, gb_range range, gb_work_list *out) {
    GB_FOR_EACH_MEETING (entry, index, range) {
        GB_TRY(gb_work_list_append(out, ((gb_use *)entry)->work));
    }
    return GB_OK;
}

gb_status gb_find_conflicts(gb_access access, gb_work_list *out) {
    pthread_mutex_lock(&monitor.lock);
    gb_status status = find_uses(&uses[true], access.range, out);
    if (status == GB_OK && access.writes) {
        status = find_uses(&uses[false], access.range, out);
    }
    pthread_mutex_unlock(&monitor.lock);
    return status;
}

bool gb_work_is_inherited(const gb_work *work) {
    return work->process != process && work->state == PENDING;
}

bool gb_work_is_done(const gb_work *work) {
    return work->state == DONE || work->process != process;
}

// Work that is finishing is waited for even past the deadline: it is over, and about to say so.
static bool is_worth_waiting(const gb_work *work, int64_t deadline) {
    return !gb_work_is_done(work) && (work->state == FINISHING || gb_now_ns() < deadline);
}

bool gb_work_wait(gb_work *work, int64_t deadline) {
    for (int64_t since = 0; work->kind->poll && !gb_work_is_done(work);) {
        work->kind->poll(work);
        if (!is_worth_waiting(work, deadline)) {
            break;
        }
        gb_back_off(&since);
    }
    if (!work->kind->poll && is_worth_waiting(work, deadline)) {
        pthread_mutex_lock(&monitor.lock);
        while (is_worth_waiting(work, deadline)) {
            gb_monitor_wait(&monitor, work->state == FINISHING ? GB_NEVER : deadline);
        }
        pthread_mutex_unlock(&monitor.lock);
    }
    return gb_work_is_done(work);
}

gb_status gb_work_await(gb_work *work, int64_t deadline) {
    if (deadline == GB_NEVER && work->kind->take_over && !gb_work_is_done(work)) {
        work->kind->take_over(work);
    }
    while (!gb_work_wait(work, gb_min(deadline, gb_interruption_due_ns())) &&
           gb_now_ns() < deadline) {
        GB_TRY(gb_check_interruption());
    }
    return GB_OK;
}

gb_status gb_work_outcome(const gb_work *work) {
    if (gb_work_is_inherited(work)) {
        return GB_FAIL(
            GB_DEVICE_FAILED,
            "a copy that this needs was still pending at a fork, and goes on only in the parent");
    }
    return work->status == GB_OK
               ? GB_OK
               : GB_FAIL(work->status, "%s", work->message ? work->message : "a copy failed");
}

gb_status gb_work_outcome_for_follower(const gb_work *work, bool required) {
    return required || gb_gpus_are_lost() ? gb_work_outcome(work) : GB_OK;
}

void gb_work_listen(gb_work *work, gb_listener *listener, bool urgent) {
    pthread_mutex_lock(&monitor.lock);
    const bool later = work->state == PENDING && work->process == process;
    if (later) {
        STAILQ_INSERT_TAIL(&work->listeners, listener, link);
    }
    pthread_mutex_unlock(&monitor.lock);
    if (!later) {
        listener->notify(listener);
    } else if (urgent && work->kind->hurry) {
        work->kind->hurry(work);
    }
}
