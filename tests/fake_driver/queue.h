// The work behind each stream, and what may be waited for.
#pragma once

#include "driver.h"

typedef struct queue {
    CUcontext context;
    uint64_t id;
    work *first, *last;
    bool queried; // since it was last given work
    struct queue *older;
} queue;

// Stands for the work up to `serial` on one queue, or without one on all those of the context.
typedef struct {
    CUcontext context;
    queue *only;
    uint64_t serial;
} milestone;

// queue.c

queue *create_queue(CUcontext context);
void append(queue *line, work *item);
milestone end_of_queue(queue *line);
milestone end_of_context(CUcontext context);
bool is_reached(milestone goal);
// Runs what it can of that work, and returns whether all of it is done.
bool advance(milestone goal);
// Releases the lock while it is held up.
CUresult finish(milestone goal);
// Pending work is "not ready" the first time, and runs the second.
CUresult query(milestone goal, bool *queried);

// stream.c

// For a stream that passed check_stream.
queue *queue_of(CUstream stream);

// capture.c

bool is_capturing(const queue *line);
// Where work goes that is given to `line`: there, or into the graph that it is capturing.
queue *destination_for(queue *line);
// Fails, and spoils the capture, if that work includes a stream that is capturing.
CUresult check_not_captured(milestone goal, const char *function);
