// Each loop is written once, as an inline function. Calling it with constants gives the compiler a
// version that it can vectorise, and each instruction set wraps the lot.
#include "core/host_lines.h"

#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

GB_INLINE void move_items(char *restrict dst, int64_t dst_stride, const char *restrict src,
                          int64_t src_stride, int64_t count, int64_t size) {
    for (int64_t i = 0; i < count; i++) {
        memcpy(dst + i * dst_stride, src + i * src_stride, size);
    }
}

GB_INLINE void move_rows(gb_lines lines, int64_t dst_stride, int64_t src_stride, int64_t size) {
    for (int64_t row = 0; row < lines.rows; row++) {
        move_items(lines.dst + row * lines.dst_pitch, dst_stride, lines.src + row * lines.src_pitch,
                   src_stride, lines.count, size);
    }
}

// Moves the lines if dst is dense and src takes every `step`th item.
GB_INLINE bool gather(const gb_lines *lines, int64_t size, int64_t step) {
    const bool matches = lines->dst_stride == size && lines->src_stride == step * size;
    if (matches) {
        move_rows(*lines, size, step * size, size);
    }
    return matches;
}

// Strides that are not constants defeat vectors, and with one item a turn the loop itself is most
// of the time.
GB_INLINE void move_at_any_strides(gb_lines lines, int64_t size) {
    enum { TURN = 4 };
    for (int64_t row = 0; row < lines.rows; row++) {
        char *dst = lines.dst + row * lines.dst_pitch;
        const char *src = lines.src + row * lines.src_pitch;
        int64_t done = 0;
        for (; done + TURN <= lines.count; done += TURN) {
            move_items(dst + done * lines.dst_stride, lines.dst_stride,
                       src + done * lines.src_stride, lines.src_stride, TURN, size);
        }
        move_items(dst + done * lines.dst_stride, lines.dst_stride, src + done * lines.src_stride,
                   lines.src_stride, lines.count % TURN, size);
    }
}

// Fills, reversals, and the gathers that take one channel of an image or every second cell.
GB_INLINE void move_words(const gb_lines *lines, int64_t size) {
    if (!gather(lines, size, 0) && !gather(lines, size, -1) && !gather(lines, size, 2) &&
        !gather(lines, size, 3) && !gather(lines, size, GB_MAX_VECTOR_STEP)) {
        move_at_any_strides(*lines, size);
    }
}

// An item of `word` to 2 * `word` bytes moves as two words that may overlap, with no call.
GB_INLINE void move_word_pairs(gb_lines lines, int64_t size, int64_t word) {
    for (int64_t row = 0; row < lines.rows; row++) {
        for (int64_t i = 0; i < lines.count; i++) {
            char *dst = lines.dst + row * lines.dst_pitch + i * lines.dst_stride;
            const char *src = lines.src + row * lines.src_pitch + i * lines.src_stride;
            memcpy(dst, src, word);
            memcpy(dst + size - word, src + size - word, word);
        }
    }
}

// Moves the lines if their items are shorter than two words. They are no shorter than one.
GB_INLINE bool move_as(const gb_lines *lines, int64_t size, int64_t word) {
    if (size == word) {
        move_words(lines, word);
    } else if (size < 2 * word) {
        move_word_pairs(*lines, size, word);
    }
    return size < 2 * word;
}

GB_INLINE void move(const gb_lines *lines, int64_t size) {
    if (move_as(lines, size, 1) || move_as(lines, size, 2) || move_as(lines, size, 4) ||
        move_as(lines, size, 8) || move_as(lines, size, 16)) {
        return;
    }
    if (size <= 64) {
        move_word_pairs(*lines, size, 32);
    } else {
        move_rows(*lines, lines->dst_stride, lines->src_stride, size);
    }
}

// Loads and stores go through integers of the item's own width, which is what vectorises.
#define BY_WIDTH(size, ACCESS)           \
    do {                                 \
        switch (size) {                  \
        case 1: ACCESS(uint8_t); break;  \
        case 2: ACCESS(uint16_t); break; \
        case 4: ACCESS(uint32_t); break; \
        default: ACCESS(uint64_t);       \
        }                                \
    } while (0)

GB_INLINE uint64_t load_word(const char *from, int size) {
#define LOAD(Word)                        \
    {                                     \
        Word word;                        \
        memcpy(&word, from, sizeof word); \
        return word;                      \
    }
    BY_WIDTH(size, LOAD);
}

GB_INLINE void store_word(char *to, int size, uint64_t bits) {
#define STORE(Word)                     \
    {                                   \
        const Word word = (Word)bits;   \
        memcpy(to, &word, sizeof word); \
    }
    BY_WIDTH(size, STORE);
}

GB_INLINE void convert_number(char *restrict dst, int to, const char *restrict src, int from) {
    const int dst_size = gb_number_size(to);
    const int src_size = gb_number_size(from);
    const gb_bits item = {load_word(src, src_size), src_size > 8 ? load_word(src + 8, 8) : 0};
    const gb_bits result = gb_encode(to, gb_decode(from, item));
    store_word(dst, dst_size, result.low);
    if (dst_size > 8) {
        store_word(dst + 8, 8, result.high);
    }
}

GB_INLINE int part_of(int complex_number) {
    return complex_number == GB_COMPLEX64 ? GB_FLOAT32 : GB_FLOAT64;
}

GB_INLINE void convert_item(char *dst, int to, const char *src, int from) {
    if (to < GB_COMPLEX64 || from < GB_COMPLEX64) {
        convert_number(dst, to, src, from);
        return;
    }
    // Only as two floats does it vectorise.
    convert_number(dst, part_of(to), src, part_of(from));
    convert_number(dst + gb_number_size(part_of(to)), part_of(to),
                   src + gb_number_size(part_of(from)), part_of(from));
}

GB_INLINE void convert_rows(gb_lines lines, int to, int from, bool dense) {
    if (to == from || (!dense && !gb_is_light_conversion(to, from))) {
        return; // never asked for, so it needs no code
    }
    for (int64_t row = 0; row < lines.rows; row++) {
        char *restrict dst = lines.dst + row * lines.dst_pitch;
        const char *restrict src = lines.src + row * lines.src_pitch;
        if (dense) {
            for (int64_t i = 0; i < lines.count; i++) {
                convert_item(dst + i * gb_number_size(to), to, src + i * gb_number_size(from),
                             from);
            }
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < lines.count; i++) {
                convert_item(dst + i * lines.dst_stride, to, src + i * lines.src_stride, from);
            }
        }
    }
}

GB_INLINE void convert_from(const gb_lines *lines, int to, int from, bool dense) {
#define CONVERT_TO(number) \
    case number: convert_rows(*lines, number, from, dense); break;
    switch (to) {
        GB_NUMBERS(CONVERT_TO)
    default: break;
    }
}

GB_INLINE void swap_units(char *items, int unit, int64_t bytes) {
    for (char *end = items + bytes; items < end; items += unit) {
        store_word(items, unit, gb_swap_word(load_word(items, unit), unit));
    }
}

GB_INLINE void swap(char *items, int number, int64_t count) {
    const int64_t bytes = count * gb_number_size(number);
#define SWAP(Word) swap_units(items, sizeof(Word), bytes)
    BY_WIDTH(gb_swap_unit(number), SWAP);
}

// Only whole cache lines can be written past the caches without being read first.
GB_INLINE void store_lines(char *dst, const char *src, int64_t bytes, int64_t lookahead,
                           void (*store_line)(char *, const char *)) {
    const int64_t head = gb_min(gb_bytes_to_cache_line(dst), bytes);
    memcpy(dst, src, head);
    int64_t done = head;
    for (; done + GB_CACHE_LINE <= bytes; done += GB_CACHE_LINE) {
        gb_prefetch((uintptr_t)src + done + lookahead);
        store_line(dst + done, src + done);
    }
    memcpy(dst + done, src + done, bytes - done);
}

// One function for each source type keeps the compiler's work in proportion.
#define DEFINE_CONVERT(set, from)                                                    \
    TARGET_##set static void convert_##from##_##set(const gb_lines *lines, int to) { \
        convert_from(lines, to, from, DENSE_##set);                                  \
    }
#define CONVERT_ENTRY(set, from) convert_##from##_##set,
#define DEFINE_CONVERSIONS(set)                                                        \
    GB_NUMBERS_WITH(DEFINE_CONVERT, set)                                               \
    static void convert_##set(const gb_lines *lines, int to, int from) {               \
        static void (*const by_source[])(const gb_lines *,                             \
                                         int) = {GB_NUMBERS_WITH(CONVERT_ENTRY, set)}; \
        by_source[from](lines, to);                                                    \
    }
#define DEFINE_LINE_FUNCTIONS(set)                                                \
    DEFINE_CONVERSIONS(set)                                                       \
    TARGET_##set static void move_##set(const gb_lines *lines, int64_t size) {    \
        move(lines, size);                                                        \
    }                                                                             \
    TARGET_##set static void swap_##set(char *items, int number, int64_t count) { \
        swap(items, number, count);                                               \
    }                                                                             \
    static const gb_line_functions set = {move_##set, store_##set, convert_##set, swap_##set};

#define TARGET_strided
#define DENSE_strided false
DEFINE_CONVERSIONS(strided)

void gb_convert_strided(const gb_lines *lines, int to, int from) {
    convert_strided(lines, to, from);
}

#define DENSE_portable true
#define TARGET_portable
static void store_portable(char *dst, const char *src, int64_t bytes, int64_t, gb_store) {
    memcpy(dst, src, bytes);
}
DEFINE_LINE_FUNCTIONS(portable)

static const gb_line_functions *chosen = &portable;

#ifdef __x86_64__
static bool can_demote;

#define DENSE_avx2 true
#define TARGET_avx2 [[gnu::target("avx2,cldemote")]]
TARGET_avx2 static inline void stream_line(char *dst, const char *src) {
    const __m256i low = _mm256_loadu_si256((const void *)src);
    const __m256i high = _mm256_loadu_si256((const void *)(src + sizeof low));
    _mm256_stream_si256((void *)dst, low);
    _mm256_stream_si256((void *)(dst + sizeof low), high);
}

TARGET_avx2 static inline void share_line(char *dst, const char *src) {
    memcpy(dst, src, GB_CACHE_LINE);
    _cldemote(dst);
}

TARGET_avx2 static void store_avx2(char *dst, const char *src, int64_t bytes, int64_t lookahead,
                                   gb_store store) {
    if (store == GB_IN_OWN_CACHE) {
        memcpy(dst, src, bytes);
    } else if (store == GB_IN_SHARED_CACHE && can_demote) {
        store_lines(dst, src, bytes, lookahead, share_line);
    } else {
        store_lines(dst, src, bytes, lookahead, stream_line);
    }
}
DEFINE_LINE_FUNCTIONS(avx2)

[[gnu::constructor]] static void choose_instruction_set(void) {
    const char *disabled = getenv("GPUBUF_DISABLE_AVX2"); // NOLINT(concurrency-mt-unsafe)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && !(disabled && strcmp(disabled, "1") == 0)) {
        chosen = &avx2;
        enum { FEATURE_LEAF = 7 };
        unsigned ecx = 0;
        unsigned ignored = 0;
        can_demote = __get_cpuid_count(FEATURE_LEAF, 0, &ignored, &ignored, &ecx, &ignored) &&
                     (ecx & bit_CLDEMOTE);
    }
}
#endif

const gb_line_functions *gb_host_lines(void) {
    return chosen;
}

void gb_finish_streaming(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}
