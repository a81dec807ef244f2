// What lets one header compile both as C23 and under NVRTC, which has no standard library.
#pragma once

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define GB_INLINE static __device__ __forceinline__
#else
#if __GNUC__ < 16 && !defined(__clang__) // which lints
#error "gpubuf needs GCC 16 or later"
#endif
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#define GB_INLINE [[gnu::always_inline]] static inline
#endif

enum { GB_CACHE_LINE = 64 };

constexpr int64_t GB_KIB = (int64_t)1 << 10;
constexpr int64_t GB_MIB = (int64_t)1 << 20;
constexpr int64_t GB_GIB = (int64_t)1 << 30;
#define GB_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

GB_INLINE int64_t gb_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

GB_INLINE int64_t gb_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

GB_INLINE int64_t gb_clamp(int64_t value, int64_t low, int64_t high) {
    return gb_min(gb_max(value, low), high);
}

GB_INLINE int64_t gb_abs(int64_t value) {
    return value < 0 ? -value : value;
}

GB_INLINE int64_t gb_ceil_div(int64_t value, int64_t unit) {
    return value / unit + (value % unit > 0);
}

GB_INLINE int64_t gb_round_up(int64_t value, int64_t unit) {
    return gb_ceil_div(value, unit) * unit;
}

// The largest power of two that divides `value`, up to `limit`, itself a power of two.
GB_INLINE int64_t gb_alignment_of(int64_t value, int64_t limit) {
    return (value | limit) & -(value | limit);
}
