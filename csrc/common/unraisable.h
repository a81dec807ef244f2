// Failures that no caller is waiting to hear of: those of releases, and of clearing up after
// another failure.
#pragma once

#include "common/status.h"

// Called on any thread, perhaps under a lock, with the failure in gb_message. It must not block. If
// it returns false, or there is none, the message goes to standard error.
typedef bool (*gb_unraisable_handler)(gb_status);
void gb_set_unraisable_handler(gb_unraisable_handler);

// Makes a call, reports it if it fails, and says whether it succeeded. This thread's message stays
// as it was.
#define GB_DO_OR_REPORT(call)                             \
    __extension__({                                       \
        const gb_kept_message before = gb_keep_message(); \
        gb_report_if_failed((call), &before);             \
    })

typedef struct {
    char text[GB_MESSAGE_BYTES];
} gb_kept_message;

gb_kept_message gb_keep_message(void);
bool gb_report_if_failed(gb_status, const gb_kept_message *to_restore);
