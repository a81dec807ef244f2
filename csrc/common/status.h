// How calls fail: a status that names the kind of error, and a message kept for each thread.
#pragma once

typedef enum [[nodiscard]] {
    GB_OK,
    GB_BAD_VALUE,
    GB_OUT_OF_MEMORY,
    GB_DEVICE_FAILED,
    GB_INTERRUPTED, // by the caller, who knows why, so there is no message
} gb_status;

enum { GB_MESSAGE_BYTES = 768 };

// Sets this thread's message. The arguments may not point into the current one.
[[gnu::format(printf, 1, 2), gnu::cold]] void gb_set_message(const char *format, ...);

// What this thread's last failure said.
const char *gb_message(void);

#define GB_FAIL(status, ...) (gb_set_message(__VA_ARGS__), (status))
#define GB_FAIL_NO_HOST_MEMORY() GB_FAIL(GB_OUT_OF_MEMORY, "out of host memory")

#define GB_TRY(call)                             \
    do {                                         \
        const gb_status status_of_call = (call); \
        if (status_of_call != GB_OK) {           \
            return status_of_call;               \
        }                                        \
    } while (0)

// Runs release(&variable) on every way out of the variable's scope.
#define GB_SCOPED(release) [[gnu::cleanup(release)]]
