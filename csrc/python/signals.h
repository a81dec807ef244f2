// Keeps a signal's exception, such as Ctrl-C's, from being lost in a consumer of the buffer
// protocol.
//
// Such code often discards the error of a request, and then gives up or tries another way.
#pragma once

#include "python/api.h"

// How many of this thread's calls a signal's handler has ended.
uint64_t gb_count_interruptions(void);

// Has the current exception, which is such a handler's, raised again when Python code next runs,
// unless it has reached some by then.
void gb_guard_interruption(void);

// Raises that exception at once, if the same Python instruction is still at work.
int gb_repeat_interruption(void);
