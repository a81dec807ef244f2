#include "common/status.h"

#include <stdarg.h>
#include <stdio.h>

static thread_local char message[GB_MESSAGE_BYTES];

void gb_set_message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

const char *gb_message(void) {
    return message;
}
