// Number types and the rules that convert between them, for host loops and kernels alike.
//
// Values are NumPy's wherever C defines them. Where it does not (a float outside the range of an
// integer type), every route still gives the same result. Given constant types, gb_convert folds
// to a few branch-free instructions that vectorise.
#pragma once

#include "common/prelude.h"

// In order of size.
#define GB_NUMBERS_WITH(X, argument) \
    X(argument, GB_BOOL)             \
    X(argument, GB_UINT8)            \
    X(argument, GB_INT8)             \
    X(argument, GB_UINT16)           \
    X(argument, GB_INT16)            \
    X(argument, GB_FLOAT16)          \
    X(argument, GB_BFLOAT16)         \
    X(argument, GB_UINT32)           \
    X(argument, GB_INT32)            \
    X(argument, GB_FLOAT32)          \
    X(argument, GB_UINT64)           \
    X(argument, GB_INT64)            \
    X(argument, GB_FLOAT64)          \
    X(argument, GB_COMPLEX64)        \
    X(argument, GB_COMPLEX128)
#define GB_APPLY(X, number) X(number)
#define GB_NUMBERS(X) GB_NUMBERS_WITH(GB_APPLY, X)

#define GB_ENUMERATOR(name) name,
typedef enum { GB_NUMBERS(GB_ENUMERATOR) } gb_number;

typedef struct {
    uint8_t number; // a gb_number
    bool swapped;   // stored in the foreign byte order
} gb_type;

// One item of up to 16 bytes as it lies in little-endian memory. Bits past its size are ignored.
typedef struct {
    uint64_t low, high;
} gb_bits;

// A number in the narrowest form that holds it exactly, so that no conversion rounds twice.
typedef enum { GB_AS_INT32, GB_AS_INT64, GB_AS_UINT64, GB_AS_FLOAT, GB_AS_DOUBLE } gb_form;
typedef struct {
    gb_form form;
    uint64_t integer;
    float single;
    double real, imaginary;
} gb_value;

GB_INLINE int gb_number_size(int number) {
    if (number <= GB_BFLOAT16) {
        return number <= GB_INT8 ? 1 : 2;
    }
    if (number <= GB_FLOAT32) {
        return 4;
    }
    return number == GB_COMPLEX128 ? 16 : 8;
}

#define GB_DEFINE_BIT_CAST(name, To, From) \
    GB_INLINE To name(From from) {         \
        To to;                             \
        memcpy(&to, &from, sizeof to);     \
        return to;                         \
    }
GB_DEFINE_BIT_CAST(gb_float_of, float, uint32_t)
GB_DEFINE_BIT_CAST(gb_double_of, double, uint64_t)
GB_DEFINE_BIT_CAST(gb_float_bits, uint32_t, float)
GB_DEFINE_BIT_CAST(gb_double_bits, uint64_t, double)

GB_INLINE float gb_float_from_half(uint32_t half) {
    const uint32_t magnitude = half & 0x7fff;
    const uint32_t rebias = magnitude >= 0x7c00 ? (255U - 31) << 23 : (127U - 15) << 23;
    const uint32_t subnormal = gb_float_bits((float)(int32_t)magnitude * 0x1p-24F);
    const uint32_t bits = magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias;
    return gb_float_of(bits | (half & 0x8000) << 16);
}

// Drops the low `count` bits, rounding to nearest with ties to even.
GB_INLINE uint32_t gb_round_off(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

// For the bits of a float that is not negative, and is a number.
GB_INLINE uint32_t gb_round_to_half(uint32_t magnitude) {
#ifdef __CUDACC_RTC__
    uint16_t half = 0; // NOLINT(misc-const-correctness): the instruction sets it
    // NOLINTNEXTLINE(portability-no-assembler): CUDA C has no word for it without its headers
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(gb_float_of(magnitude)));
    return half;
#else
    // A float next to 0.5 has the same spacing as the subnormal halves, so the sum rounds for us.
    const uint32_t subnormal = gb_float_bits(gb_float_of(magnitude) + 0.5F) - gb_float_bits(0.5F);
    const uint32_t normal = gb_round_off(magnitude - ((127U - 15) << 23), 13);
    const uint32_t half = normal < 0x7c00 ? normal : 0x7c00;
    return magnitude < (127U - 14) << 23 ? subnormal : half;
#endif
}

GB_INLINE uint32_t gb_half_from_float(float value) {
    const uint32_t bits = gb_float_bits(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t payload = magnitude >> 13 & 0x3ff;
    uint32_t half = gb_round_to_half(magnitude);
    half = magnitude > 0x7f800000 ? 0x7c00 | (payload ? payload : 1) : half;
    return half | (bits >> 16 & 0x8000);
}

GB_INLINE uint32_t gb_bfloat_from_float(float value) {
    const uint32_t bits = gb_float_bits(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return is_nan ? (bits >> 16 & 0x8000) | 0x7fc0 : gb_round_off(bits, 16);
}

GB_INLINE gb_value gb_integer_value(gb_form form, int64_t integer) {
    const gb_value value = {form, (uint64_t)integer, 0, 0, 0};
    return value;
}

GB_INLINE gb_value gb_float_value(float single) {
    const gb_value value = {GB_AS_FLOAT, 0, single, 0, 0};
    return value;
}

GB_INLINE gb_value gb_double_value(double real, double imaginary) {
    const gb_value value = {GB_AS_DOUBLE, 0, 0, real, imaginary};
    return value;
}

GB_INLINE gb_value gb_decode(int number, gb_bits bits) {
    const uint32_t word = (uint32_t)bits.low;
    switch (number) {
    case GB_BOOL: return gb_integer_value(GB_AS_INT32, (uint8_t)word != 0);
    case GB_UINT8: return gb_integer_value(GB_AS_INT32, (uint8_t)word);
    case GB_INT8: return gb_integer_value(GB_AS_INT32, (int8_t)word);
    case GB_UINT16: return gb_integer_value(GB_AS_INT32, (uint16_t)word);
    case GB_INT16: return gb_integer_value(GB_AS_INT32, (int16_t)word);
    case GB_INT32: return gb_integer_value(GB_AS_INT32, (int32_t)word);
    case GB_UINT32: return gb_integer_value(GB_AS_INT64, word);
    case GB_INT64: return gb_integer_value(GB_AS_INT64, (int64_t)bits.low);
    case GB_UINT64: return gb_integer_value(GB_AS_UINT64, (int64_t)bits.low);
    case GB_FLOAT16: return gb_float_value(gb_float_from_half(word));
    case GB_BFLOAT16: return gb_float_value(gb_float_of(word << 16));
    case GB_FLOAT32: return gb_float_value(gb_float_of(word));
    case GB_FLOAT64: return gb_double_value(gb_double_of(bits.low), 0);
    case GB_COMPLEX64:
        return gb_double_value(gb_float_of(word), gb_float_of((uint32_t)(bits.low >> 32)));
    default: return gb_double_value(gb_double_of(bits.low), gb_double_of(bits.high));
    }
}

#define GB_DEFINE_TO_REAL(name, Real)                          \
    GB_INLINE Real name(gb_value value) {                      \
        switch (value.form) {                                  \
        case GB_AS_INT32: return (Real)(int32_t)value.integer; \
        case GB_AS_INT64: return (Real)(int64_t)value.integer; \
        case GB_AS_UINT64: return (Real)value.integer;         \
        case GB_AS_FLOAT: return (Real)value.single;           \
        default: return (Real)value.real;                      \
        }                                                      \
    }
GB_DEFINE_TO_REAL(gb_to_float, float)
GB_DEFINE_TO_REAL(gb_to_double, double)

// Clears the bits of `mask`, and sets the one above them if any was set.
#define GB_FOLD_LOW_BITS(integer, mask) (((integer) | (((integer) & (mask)) + (mask))) & ~(mask))

// Rounding towards zero, and setting the last bit if anything was lost, keeps all that a second
// rounding to a much shorter float needs. The two together equal a single rounding.
GB_INLINE float gb_to_float_rounded_to_odd(gb_value value) {
    if (value.form == GB_AS_FLOAT) {
        return value.single;
    }
    // Not by way of a double: besides being slower, NVRTC 12.1 miscompiles that for a bool.
    if (value.form == GB_AS_INT32) {
        const uint32_t integer = (uint32_t)value.integer;
        const uint32_t beyond_float = ((int32_t)integer < 0 ? -integer : integer) >> 24 ? 0xff : 0;
        return (float)(int32_t)GB_FOLD_LOW_BITS(integer, beyond_float);
    }
    const uint64_t beyond_double = 0x7ff;
    const bool negative = value.form == GB_AS_INT64 && (int64_t)value.integer < 0;
    if ((negative ? -value.integer : value.integer) >> 53 != 0) {
        value.integer = GB_FOLD_LOW_BITS(value.integer, beyond_double);
    }
    const double exact = gb_to_double(value);
    const float nearest = (float)exact;
    const bool too_far = exact < 0 ? nearest < exact : nearest > exact;
    return gb_float_of((gb_float_bits(nearest) - too_far) | (nearest != exact));
}

GB_INLINE bool gb_to_bool(gb_value value) {
    switch (value.form) {
    case GB_AS_INT32: return (int32_t)value.integer != 0;
    case GB_AS_FLOAT: return value.single != 0;
    case GB_AS_DOUBLE: return (value.real != 0) | (value.imaginary != 0);
    default: return value.integer != 0;
    }
}

// A float that is out of range, or not a number, becomes the most negative integer, as on x86.
GB_INLINE uint32_t gb_to_int32(gb_value value) {
    if (value.form == GB_AS_FLOAT) {
        const bool fits = gb_float_of(gb_float_bits(value.single) & 0x7fffffff) < 0x1p31F;
        return (uint32_t)(int32_t)(fits ? value.single : -0x1p31F);
    }
    if (value.form == GB_AS_DOUBLE) {
        const bool fits = (value.real > -0x1p31) & (value.real < 0x1p31);
        return (uint32_t)(int32_t)(fits ? value.real : -0x1p31);
    }
    return (uint32_t)value.integer;
}

GB_INLINE uint64_t gb_to_int64(gb_value value, bool is_unsigned) {
    if (value.form < GB_AS_FLOAT) {
        return value.integer;
    }
    const double real = gb_to_double(value);
    if (is_unsigned && real >= 0x1p63 && real < 0x1p64) {
        return (uint64_t)real;
    }
    return (uint64_t)(int64_t)(real > -0x1p63 && real < 0x1p63 ? real : -0x1p63);
}

GB_INLINE gb_bits gb_encode(int number, gb_value value) {
    gb_bits bits = {0, 0};
    switch (number) {
    case GB_BOOL: bits.low = gb_to_bool(value); break;
    case GB_UINT32:
    case GB_INT64: bits.low = gb_to_int64(value, false); break;
    case GB_UINT64: bits.low = gb_to_int64(value, true); break;
    case GB_FLOAT16:
        // An integer that a float cannot hold is far too large for a half.
        bits.low = gb_half_from_float(value.form == GB_AS_DOUBLE ? gb_to_float_rounded_to_odd(value)
                                                                 : gb_to_float(value));
        break;
    case GB_BFLOAT16: bits.low = gb_bfloat_from_float(gb_to_float_rounded_to_odd(value)); break;
    case GB_FLOAT32: bits.low = gb_float_bits(gb_to_float(value)); break;
    case GB_COMPLEX64:
        bits.low = gb_float_bits(gb_to_float(value)) |
                   (uint64_t)gb_float_bits((float)value.imaginary) << 32;
        break;
    case GB_FLOAT64:
    case GB_COMPLEX128:
        bits.low = gb_double_bits(gb_to_double(value));
        bits.high = gb_double_bits(value.imaginary);
        break;
    default: bits.low = gb_to_int32(value);
    }
    return bits;
}

// The bytes that a change of byte order reverses together: each half of a complex number.
GB_INLINE int gb_swap_unit(int number) {
    return number >= GB_COMPLEX64 ? gb_number_size(number) / 2 : gb_number_size(number);
}

// Reverses each group of `unit` bytes.
GB_INLINE uint64_t gb_swap_word(uint64_t word, int unit) {
    if (unit >= 2) {
        word = (word & 0x00ff00ff00ff00ff) << 8 | (word >> 8 & 0x00ff00ff00ff00ff);
    }
    if (unit >= 4) {
        word = (word & 0x0000ffff0000ffff) << 16 | (word >> 16 & 0x0000ffff0000ffff);
    }
    return unit == 8 ? word << 32 | word >> 32 : word;
}

GB_INLINE gb_bits gb_swap_if_foreign(gb_type type, gb_bits bits) {
    if (type.swapped) {
        bits.low = gb_swap_word(bits.low, gb_swap_unit(type.number));
        bits.high = gb_swap_word(bits.high, gb_swap_unit(type.number));
    }
    return bits;
}

GB_INLINE gb_bits gb_convert(gb_type to, gb_type from, gb_bits bits) {
    bits = gb_swap_if_foreign(from, bits);
    if (to.number != from.number) {
        bits = gb_encode(to.number, gb_decode(from.number, bits));
    }
    return gb_swap_if_foreign(to, bits);
}
