// The names of errors, and the two ways in which the stand-in complains.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

typedef struct {
    CUresult code;
    const char *name, *text;
} known_error;

#define KNOWN(code, text) {code, #code, text}
static const known_error known_errors[] = {
    KNOWN(CUDA_SUCCESS, "no error"),
    KNOWN(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    KNOWN(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    KNOWN(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    KNOWN(CUDA_ERROR_STUB_LIBRARY, "the driver is a stub"),
    KNOWN(CUDA_ERROR_NO_DEVICE, "no device was found"),
    KNOWN(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    KNOWN(CUDA_ERROR_INVALID_IMAGE, "invalid kernel image"),
    KNOWN(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    KNOWN(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image suits the device"),
    KNOWN(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported"),
    KNOWN(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "there is no PTX compiler"),
    KNOWN(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    KNOWN(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    KNOWN(CUDA_ERROR_NOT_FOUND, "symbol not found"),
    KNOWN(CUDA_ERROR_NOT_READY, "not ready"),
    KNOWN(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    KNOWN(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    KNOWN(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the range is already registered"),
    KNOWN(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the range is not registered"),
    KNOWN(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    KNOWN(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the library does not match the kernel module"),
    KNOWN(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    KNOWN(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was spoilt"),
    KNOWN(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static known_error describe(CUresult code) {
    for (int i = 0; i < GB_COUNT_OF(known_errors); i++) {
        if (known_errors[i].code == code) {
            return known_errors[i];
        }
    }
    return (known_error){code, nullptr, nullptr};
}

CUresult fake_cuGetErrorName(CUresult error, const char **name) {
    *name = describe(error).name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult fake_cuGetErrorString(CUresult error, const char **text) {
    *text = describe(error).text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void explain_refusal(const char *call, const char *condition) {
    (void)fprintf(stderr, "fake driver: %s requires %s\n", call, condition);
}

void violation(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("fake driver: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void *zeroed(size_t size) {
    void *block = calloc(1, size);
    if (!block) {
        violation("no memory for %zu bytes of its own", size);
    }
    return block;
}
