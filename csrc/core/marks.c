#include "core/marks.h"

#include "core/growing.h"
#include "core/threads.h"

// While nothing depends on a mark, its memory is all that waits for the watcher.
enum { IDLE_POLL_NS = 1000000 };
enum { MARKS_PER_POLL = 16 };
enum { UNHURRIED, HURRIED, RETIRED };
static constexpr uint64_t WHOLE_DEVICE = UINT64_MAX; // in place of a stream's id

typedef struct mark {
    gb_work work;
    const gb_device *device;
    gb_event event;
    bool timed;
    uint64_t stream_id;
    int64_t covers; // the marks of its stream up to this serial were recorded before it
    atomic_int urgency;
    // The marks of one stream are reached in order, so the watcher polls few.
    struct mark *next_on_stream, *last_on_stream;
    STAILQ_ENTRY(mark) link;
} mark;

STAILQ_HEAD(mark_queue, mark);

typedef struct {
    gb_event *items;
    int64_t count, created, capacity;
} event_pool;

static gb_monitor monitor;                         // guards all below; wakes the watcher
static event_pool spare_events[GB_MAX_DEVICES][2]; // by whether they are timed
static struct mark_queue arrivals;                 // each with a reference for the watcher
static bool watcher_started, watcher_asleep;
static atomic_long hurried_marks;

// A forked child cannot use a GPU, so it only ever returns events to their pools.
static void forget_watcher(void) {
    gb_monitor_reset(&monitor);
    STAILQ_INIT(&arrivals);
}
GB_RESET_IN_EACH_PROCESS(forget_watcher)

static gb_status poll_event(const mark *self, bool *out_done) {
    GB_ENTER(self->device);
    return gb_event_poll(self->event, out_done);
}

static void poll(gb_work *work) {
    const mark *self = (mark *)work;
    bool done = false;
    const gb_status status = poll_event(self, &done);
    if (status != GB_OK) {
        // Unless the device is lost, it may still be using the memory.
        (void)self->device->backend->wait(self->device);
    }
    if (done || status != GB_OK) {
        gb_work_finish(work, status);
    }
}

static void hurry(gb_work *work) {
    int expected = UNHURRIED;
    if (atomic_compare_exchange_strong(&((mark *)work)->urgency, &expected, HURRIED)) {
        pthread_mutex_lock(&monitor.lock);
        hurried_marks++;
        pthread_mutex_unlock(&monitor.lock);
        pthread_cond_signal(&monitor.changed);
    }
}

static void return_event(gb_work *work) {
    const mark *self = (mark *)work;
    if (self->event) {
        event_pool *pool = &spare_events[self->device->index][self->timed];
        pthread_mutex_lock(&monitor.lock);
        pool->items[pool->count++] = self->event;
        pthread_mutex_unlock(&monitor.lock);
    }
}

static const gb_work_kind mark_kind = {.poll = poll, .hurry = hurry, .destroy = return_event};

bool gb_is_mark(const gb_work *work) {
    return work->kind == &mark_kind;
}

bool gb_is_mark_on(const gb_work *work, const gb_device *device, uint64_t stream_id) {
    const mark *self = (const mark *)work;
    return gb_is_mark(work) && self->device == device && self->stream_id == stream_id;
}

// `firsts` has the first mark of each stream.
static void file_by_stream(struct mark_queue *firsts, mark *arrival) {
    mark *first = STAILQ_FIRST(firsts);
    while (first && !gb_is_mark_on(&first->work, arrival->device, arrival->stream_id)) {
        first = STAILQ_NEXT(first, link);
    }
    if (first) {
        first->last_on_stream = first->last_on_stream->next_on_stream = arrival;
    } else {
        arrival->last_on_stream = arrival;
        STAILQ_INSERT_TAIL(firsts, arrival, link);
    }
}

// Polling an event holds up the driver's other calls, so a later mark answers for many if it can.
static void finish_many(mark *first) {
    mark *later = first;
    for (int skipped = 0; skipped < MARKS_PER_POLL && later; skipped++) {
        later = later->next_on_stream;
    }
    if (later && gb_work_wait(&later->work, 0) && later->work.status == GB_OK) {
        for (; first != later && first->work.serial <= later->covers;
             first = first->next_on_stream) {
            gb_work_finish(&first->work, GB_OK);
        }
    }
}

// Returns the stream's first mark that has not been reached, or nullptr.
static mark *retire_reached(mark *first) {
    mark *last = first->last_on_stream;
    while (first && gb_work_wait(&first->work, 0)) {
        if (first->next_on_stream && !gb_work_is_done(&first->next_on_stream->work)) {
            finish_many(first->next_on_stream);
        }
        gb_work *reached = &first->work;
        hurried_marks -= atomic_exchange(&first->urgency, RETIRED) == HURRIED;
        first = first->next_on_stream;
        gb_work_drop(&reached);
    }
    if (first) {
        first->last_on_stream = last;
    }
    return first;
}

static void rest_and_take_arrivals(bool watching, struct mark_queue *out) {
    pthread_mutex_lock(&monitor.lock);
    while ((watcher_asleep = !watching && STAILQ_EMPTY(&arrivals))) {
        gb_monitor_wait(&monitor, GB_NEVER);
    }
    if (hurried_marks <= 0) {
        gb_monitor_wait(&monitor, gb_now_ns() + IDLE_POLL_NS);
    }
    STAILQ_CONCAT(out, &arrivals);
    pthread_mutex_unlock(&monitor.lock);
}

static void *watch(void *) {
    struct mark_queue firsts = STAILQ_HEAD_INITIALIZER(firsts);
    struct mark_queue round = STAILQ_HEAD_INITIALIZER(round);
    for (int64_t since = 0;;) {
        rest_and_take_arrivals(!STAILQ_EMPTY(&firsts), &round);
        for (mark *arrival; (arrival = STAILQ_FIRST(&round));) {
            STAILQ_REMOVE_HEAD(&round, link);
            file_by_stream(&firsts, arrival);
            since = 0;
        }
        STAILQ_CONCAT(&round, &firsts);
        for (mark *first; (first = STAILQ_FIRST(&round));) {
            STAILQ_REMOVE_HEAD(&round, link);
            if ((first = retire_reached(first))) {
                STAILQ_INSERT_TAIL(&firsts, first, link);
            }
        }
        if (hurried_marks > 0) {
            gb_back_off(&since);
        }
    }
    return nullptr;
}

// Leaves the mark without an event if it has to create one, for which the pool then has room.
static gb_status take_spare_event(mark *self) {
    event_pool *pool = &spare_events[self->device->index][self->timed];
    if (!watcher_started &&
        !(watcher_started = gb_start_thread("gpubuf-watcher", watch, nullptr))) {
        return GB_FAIL(GB_OUT_OF_MEMORY, "cannot start a thread to watch the stream");
    }
    if (pool->count == 0) {
        return GB_RESERVE(pool->items, pool->capacity, ++pool->created);
    }
    self->event = pool->items[--pool->count];
    return GB_OK;
}

gb_status gb_mark_create(const gb_device *device, bool timed, gb_work **out) {
    GB_TRY(gb_work_create(&mark_kind, sizeof(mark), out));
    mark *self = (mark *)*out;
    self->work.gpus = gb_set_of(device);
    self->device = device;
    self->timed = timed;
    pthread_mutex_lock(&monitor.lock);
    const gb_status status = take_spare_event(self);
    pthread_mutex_unlock(&monitor.lock);
    return status == GB_OK && !self->event ? gb_event_create(timed, &self->event) : status;
}

static void publish(mark *self, int64_t follows) {
    gb_work_retain(&self->work);
    gb_work_publish(&self->work, follows);
    pthread_mutex_lock(&monitor.lock);
    STAILQ_INSERT_TAIL(&arrivals, self, link);
    const bool asleep = watcher_asleep;
    watcher_asleep = false;
    pthread_mutex_unlock(&monitor.lock);
    if (asleep) {
        pthread_cond_signal(&monitor.changed);
    }
}

gb_status gb_mark_record(gb_work *work, gb_stream stream, int64_t follows) {
    mark *self = (mark *)work;
    GB_TRY(gb_stream_id(stream, &self->stream_id));
    self->covers = gb_work_latest();
    GB_TRY(gb_event_record(self->event, stream));
    publish(self, follows);
    return GB_OK;
}

gb_status gb_mark_record_all(gb_work *work) {
    mark *self = (mark *)work;
    self->stream_id = WHOLE_DEVICE;
    GB_TRY(gb_event_record_all(self->event, self->device));
    publish(self, 0);
    return GB_OK;
}

gb_status gb_mark_hold_back(const gb_work *work, gb_stream stream) {
    const mark *self = (const mark *)work;
    return gb_stream_follow(stream, self->event);
}

gb_status gb_marks_seconds(const gb_work *earlier, const gb_work *later, double *out_seconds) {
    GB_ENTER(((const mark *)earlier)->device);
    return gb_event_seconds(((const mark *)earlier)->event, ((const mark *)later)->event,
                            out_seconds);
}
