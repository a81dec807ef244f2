// The copy kernels. kernel_args.h says what their arguments mean; the core picks among them.
//
// Each thread issues all its loads before its first store: memory only runs at full speed with
// many loads in flight.
#include "backend/kernel_args.h"

#define KERNEL(name, min_blocks, Args) \
    extern "C" __global__ void __launch_bounds__(GB_BLOCK_THREADS, min_blocks) name(const Args args)

struct alignas(GB_VECTOR_BYTES) Vector {
    uint64_t low, high;
};

struct Addresses {
    uint64_t dst, src;
};

template <typename T> GB_INLINE T &at(uint64_t address) {
    return *reinterpret_cast<T *>(address);
}

// Calls visit(Word()) with the word type of that many bytes.
template <typename Visitor> GB_INLINE void with_word(int bytes, Visitor visit) {
    switch (bytes) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the types differ
    case 1: return visit(uint8_t());
    case 2: return visit(uint16_t());
    case 4: return visit(uint32_t());
    case 8: return visit(uint64_t());
    default: return visit(Vector());
    }
}

template <typename Word> GB_INLINE gb_bits to_bits(Word word) {
    if constexpr (sizeof(Word) == sizeof(Vector)) {
        return {word.low, word.high};
    } else {
        return {word, 0};
    }
}

template <typename Word> GB_INLINE Word from_bits(gb_bits bits) {
    if constexpr (sizeof(Word) == sizeof(Vector)) {
        return {bits.low, bits.high};
    } else {
        return static_cast<Word>(bits.low);
    }
}

// Returns the position along one axis, and leaves the index of the remaining axes.
GB_INLINE uint32_t split_off(uint32_t &index, const gb_divisor &extent) {
    const uint32_t rest = (__umulhi(index, extent.magic) + index) >> extent.shift;
    const uint32_t position = index - rest * extent.value;
    index = rest;
    return position;
}

GB_INLINE void advance(Addresses &addresses, const gb_kernel_axis &axis, uint32_t position) {
    addresses.dst += position * axis.dst_stride;
    addresses.src += position * axis.src_stride;
}

// The units of one thread. Neighbouring threads take neighbouring units.
struct Units {
    uint32_t first, end;
    uint32_t column[GB_THREAD_UNITS]; // the position along the fastest axis
    Addresses addresses[GB_THREAD_UNITS];

    __device__ __forceinline__ Units(const gb_walk &walk, const gb_kernel_axis *axes,
                                     uint32_t block)
        : first(block * GB_BLOCK_UNITS + threadIdx.x), end(walk.count), column(), addresses() {
        uint32_t index[GB_THREAD_UNITS];
#pragma unroll
        for (int unit = 0; unit < GB_THREAD_UNITS; unit++) {
            index[unit] = first + unit * GB_BLOCK_THREADS;
            addresses[unit] = {walk.dst, walk.src};
        }
#pragma unroll 1
        for (int axis = 0; axis < walk.ndim; axis++) {
#pragma unroll
            for (int unit = 0; unit < GB_THREAD_UNITS; unit++) {
                const uint32_t position = split_off(index[unit], axes[axis].extent);
                advance(addresses[unit], axes[axis], position);
                column[unit] = axis == 0 ? position : column[unit];
            }
        }
    }

    template <typename Visitor> __device__ __forceinline__ void each(Visitor visit) const {
#pragma unroll
        for (int unit = 0; unit < GB_THREAD_UNITS; unit++) {
            if (first + unit * GB_BLOCK_THREADS < end) {
                visit(unit, addresses[unit]);
            }
        }
    }
};

GB_INLINE void copy_words(const Units &units, int word_bytes) {
    with_word(word_bytes, [&](auto zero) {
        using Word = decltype(zero);
        Word words[GB_THREAD_UNITS];
        units.each([&](int unit, Addresses both) { words[unit] = at<Word>(both.src); });
        units.each([&](int unit, Addresses both) { at<Word>(both.dst) = words[unit]; });
    });
}

KERNEL(gb_copy_words, 6, gb_strided_args) {
    const Units units(args.walk, args.axes, blockIdx.x);
    if (args.walk.src != 0) {
        return copy_words(units, args.walk.word);
    }
    // A word holds whole items, so every word of a fill is the same.
    with_word(args.walk.word, [&](auto zero) {
        using Word = decltype(zero);
        units.each(
            [&](int, Addresses both) { at<Word>(both.dst) = from_bits<Word>(args.pattern); });
    });
}

// The 16 bytes that start `skip` bytes into `first` and go on in `second`.
GB_INLINE Vector splice(Vector first, Vector second, uint32_t skip) {
    const uint64_t low = skip < 8 ? first.low : first.high;
    const uint64_t middle = skip < 8 ? first.high : second.low;
    const uint64_t high = skip < 8 ? second.low : second.high;
    const uint32_t shift = skip % 8 * 8;
    // Shifting twice keeps each count below 64.
    return {low >> shift | middle << 1 << (63 - shift),
            middle >> shift | high << 1 << (63 - shift)};
}

// Stores bytes [begin, end) of a vector, where that range may reach past the vector either way.
GB_INLINE void store_part(uint64_t address, Vector vector, int begin, int end) {
    if (begin <= 0 && end >= GB_VECTOR_BYTES) {
        at<Vector>(address) = vector;
        return;
    }
    // Most rows end on a word, which needs no loop whose length differs from thread to thread.
    if (((begin | end) & 3) == 0) {
#pragma unroll
        for (int byte = 0; byte < GB_VECTOR_BYTES; byte += 4) {
            if (byte >= begin && byte < end) {
                at<uint32_t>(address + byte) =
                    (byte < 8 ? vector.low : vector.high) >> byte % 8 * 8;
            }
        }
        return;
    }
#pragma unroll 1
    for (int byte = max(begin, 0); byte < min(end, GB_VECTOR_BYTES);) {
        const uint64_t bits = (byte < 8 ? vector.low : vector.high) >> byte % 8 * 8;
        if (byte % 4 == 0 && byte + 4 <= end) {
            at<uint32_t>(address + byte) = bits;
            byte += 4;
        } else {
            at<uint8_t>(address + byte) = bits;
            byte += 1;
        }
    }
}

// The vectors of one thread of a row kernel.
struct RowUnits : Units {
    int row_bytes;

    __device__ __forceinline__ explicit RowUnits(const gb_strided_args &args)
        : Units(args.walk, args.axes, blockIdx.x), row_bytes(static_cast<int>(args.row_bytes)) {
    }

    // Where in its row a unit's vector starts: before the row, for a misaligned row's first vector.
    __device__ __forceinline__ int offset_of(int unit, Addresses row) const {
        return static_cast<int>(column[unit] * GB_VECTOR_BYTES) -
               static_cast<int>(row.dst % GB_VECTOR_BYTES);
    }

    __device__ __forceinline__ void store(int unit, Addresses row, Vector vector) const {
        const int offset = offset_of(unit, row);
        store_part(row.dst + offset, vector, -offset, row_bytes - offset);
    }
};

KERNEL(gb_fill_rows, 8, gb_strided_args) {
    const RowUnits units(args);
    // Memory is written in whole sectors, so the rest of those at a row's ends has to be read.
    // Asking for them early makes a fill of 2 KiB rows a tenth faster.
    units.each([&](int unit, Addresses row) {
        const int offset = units.offset_of(unit, row);
        if (offset <= 0 ||
            (offset + GB_VECTOR_BYTES >= units.row_bytes && offset < units.row_bytes)) {
            // NOLINTNEXTLINE(portability-no-assembler): CUDA C has no word for it
            asm volatile("prefetch.global.L2 [%0];" ::"l"(row.dst + offset));
        }
    });
    const auto pattern = from_bits<Vector>(args.pattern);
    units.each([&](int unit, Addresses row) { units.store(unit, row, pattern); });
}

KERNEL(gb_copy_rows, 4, gb_strided_args) {
    const RowUnits units(args);
    const int row_bytes = units.row_bytes;
    Vector first[GB_THREAD_UNITS] = {};
    Vector second[GB_THREAD_UNITS] = {};
    units.each([&](int unit, Addresses row) {
        const int wanted = units.offset_of(unit, row);
        const int offset = wanted - static_cast<int>((row.src + wanted) % GB_VECTOR_BYTES);
        if (offset > -GB_VECTOR_BYTES && offset < row_bytes) {
            first[unit] = at<Vector>(row.src + offset);
        }
        if (offset != wanted && offset + GB_VECTOR_BYTES < row_bytes) {
            second[unit] = at<Vector>(row.src + offset + GB_VECTOR_BYTES);
        }
    });
    units.each([&](int unit, Addresses row) {
        units.store(unit, row,
                    splice(first[unit], second[unit], (row.src - row.dst) % GB_VECTOR_BYTES));
    });
}

static __device__ __noinline__ void convert_unaligned(Addresses both, gb_type to, gb_type from) {
    gb_bits bits = {0, 0};
    for (int byte = gb_number_size(from.number) - 1; byte >= 0; byte--) {
        bits = {bits.low << 8 | at<uint8_t>(both.src + byte), bits.high << 8 | bits.low >> 56};
    }
    bits = gb_convert(to, from, bits);
    for (int byte = 0; byte < gb_number_size(to.number); byte++) {
        at<uint8_t>(both.dst + byte) = bits.low;
        bits = {bits.low >> 8 | bits.high << 56, bits.high >> 8};
    }
}

// Calls visit(number) with a constant, so that the choice is made once for all of a thread's items.
template <int number> struct Number {
    static constexpr int value = number;
};
template <typename Visitor> GB_INLINE void with_number(int number, Visitor visit) {
#define VISIT(name) \
    case name: return visit(Number<name>());
    switch (number) {
        GB_NUMBERS(VISIT)
    default: __builtin_unreachable();
    }
}

template <gb_form form>
GB_INLINE void encode_all(gb_bits (&bits)[GB_THREAD_UNITS], gb_value (&values)[GB_THREAD_UNITS],
                          int number) {
    with_number(number, [&](auto to) {
#pragma unroll
        for (int unit = 0; unit < GB_THREAD_UNITS; unit++) {
            values[unit].form = form;
            bits[unit] = gb_encode(decltype(to)::value, values[unit]);
        }
    });
}

// gb_convert for all of a thread's items, with each choice of type made once.
GB_INLINE void convert_all(gb_bits (&bits)[GB_THREAD_UNITS], gb_type to, gb_type from) {
    if (to.swapped || from.swapped) {
#pragma unroll
        for (gb_bits &item : bits) {
            item = gb_convert(to, from, item);
        }
        return;
    }
    gb_value values[GB_THREAD_UNITS];
    with_number(from.number, [&](auto number) {
#pragma unroll
        for (int unit = 0; unit < GB_THREAD_UNITS; unit++) {
            values[unit] = gb_decode(decltype(number)::value, bits[unit]);
        }
    });
    switch (values[0].form) {
    case GB_AS_INT32: return encode_all<GB_AS_INT32>(bits, values, to.number);
    case GB_AS_INT64: return encode_all<GB_AS_INT64>(bits, values, to.number);
    case GB_AS_UINT64: return encode_all<GB_AS_UINT64>(bits, values, to.number);
    case GB_AS_FLOAT: return encode_all<GB_AS_FLOAT>(bits, values, to.number);
    default: return encode_all<GB_AS_DOUBLE>(bits, values, to.number);
    }
}

GB_INLINE void convert_items(const Units &units, const gb_walk &walk) {
    if (!walk.aligned) {
        return units.each(
            [&](int, Addresses both) { convert_unaligned(both, walk.dst_type, walk.src_type); });
    }
    gb_bits bits[GB_THREAD_UNITS] = {};
    with_word(gb_number_size(walk.src_type.number), [&](auto zero) {
        using Word = decltype(zero);
        units.each([&](int unit, Addresses both) { bits[unit] = to_bits(at<Word>(both.src)); });
    });
    convert_all(bits, walk.dst_type, walk.src_type);
    with_word(gb_number_size(walk.dst_type.number), [&](auto zero) {
        using Word = decltype(zero);
        units.each(
            [&](int unit, Addresses both) { at<Word>(both.dst) = from_bits<Word>(bits[unit]); });
    });
}

KERNEL(gb_convert_items, 6, gb_strided_args) {
    convert_items(Units(args.walk, args.axes, blockIdx.x), args.walk);
}

GB_INLINE gb_bits item_of(gb_bits word, int index, int size) {
    const int offset = index * size;
    return {(offset < 8 ? word.low : word.high) >> offset % 8 * 8, 0};
}

GB_INLINE void insert_item(gb_bits &word, int index, int size, gb_bits item) {
    const int offset = index * size;
    (offset < 8 ? word.low : word.high) |= (item.low & ~0ULL >> (64 - 8 * size)) << offset % 8 * 8;
}

template <int to, int from> GB_INLINE void convert_run(Addresses both) {
    const int items = gb_run_items(to, from);
    gb_bits before = {0, 0};
    gb_bits after = {0, 0};
    with_word(items * gb_number_size(from),
              [&](auto zero) { before = to_bits(at<decltype(zero)>(both.src)); });
#pragma unroll
    for (int index = 0; index < items; index++) {
        const gb_value value = gb_decode(from, item_of(before, index, gb_number_size(from)));
        insert_item(after, index, gb_number_size(to), gb_encode(to, value));
    }
    with_word(items * gb_number_size(to),
              [&](auto zero) { at<decltype(zero)>(both.dst) = from_bits<decltype(zero)>(after); });
}

// Each pair of types has code of its own, so the loop over a thread's units stays rolled.
KERNEL(gb_convert_runs, 8, gb_strided_args) {
    const uint32_t end = min(args.walk.count, (blockIdx.x + 1) * GB_BLOCK_UNITS);
#pragma unroll 1
    for (uint32_t unit = blockIdx.x * GB_BLOCK_UNITS + threadIdx.x; unit < end;
         unit += GB_BLOCK_THREADS) {
        Addresses both = {args.walk.dst, args.walk.src};
        uint32_t index = unit;
#pragma unroll 1
        for (int axis = 0; axis < args.walk.ndim; axis++) {
            advance(both, args.axes[axis], split_off(index, args.axes[axis].extent));
        }
        with_number(args.walk.src_type.number, [&](auto from) {
            with_number(args.walk.dst_type.number, [&](auto to) {
                constexpr int source = decltype(from)::value;
                constexpr int target = decltype(to)::value;
                if constexpr (source != target && source < GB_COMPLEX64 && target < GB_COMPLEX64) {
                    convert_run<target, source>(both);
                }
            });
        });
    }
}

KERNEL(gb_copy_batch, 2, gb_batch_args) {
    const gb_batch_entry &entry = at<gb_batch_entry>(
        args.entries +
        static_cast<uint64_t>(blockIdx.x / args.blocks_per_entry) * args.entry_bytes);
    const gb_walk walk = entry.walk;
    for (uint32_t block = blockIdx.x % args.blocks_per_entry; block * GB_BLOCK_UNITS < walk.count;
         block += args.blocks_per_entry) {
        const Units units(walk, entry.axes, block);
        if (walk.word != 0) {
            copy_words(units, walk.word);
        } else {
            convert_items(units, walk);
        }
    }
}

extern __shared__ Vector tile[];

template <typename T> GB_INLINE T &in_tile(uint32_t address) {
    return *static_cast<T *>(__cvta_shared_to_generic(address));
}

GB_INLINE Addresses tile_origin(const gb_tile_args &args) {
    Addresses origin = {args.dst, args.src};
    uint32_t index = blockIdx.x;
#pragma unroll 1
    for (uint32_t axis = 0; axis < args.ndim; axis++) {
        const gb_grid_axis &grid = args.grid[axis];
        advance(origin, grid.tiles,
                min(split_off(index, grid.tiles.extent) * grid.size, grid.last));
    }
    return origin;
}

// Where a thread's items lie in a pass, before the offset of a step.
template <int pack> struct TileItems {
    uint64_t global;
    uint32_t shared[pack];

    __device__ __forceinline__ TileItems(const gb_tile_pass &pass, uint64_t origin, uint32_t first)
        : global(origin), shared() {
        uint32_t index[pack];
#pragma unroll
        for (int item = 0; item < pack; item++) {
            index[item] = first + item;
            shared[item] = __cvta_generic_to_shared(tile);
        }
#pragma unroll 1
        for (uint32_t axis = 0; axis < pass.ndim; axis++) {
#pragma unroll
            for (int item = 0; item < pack; item++) {
                const uint32_t position = split_off(index[item], pass.axes[axis].extent);
                shared[item] += position * pass.axes[axis].shared_stride;
                global += item == 0 ? position * pass.axes[axis].global_stride : 0;
            }
        }
    }
};

template <typename Word>
constexpr int steps_of = sizeof(Word) > 4 ? GB_TILE_THREAD_BYTES / sizeof(Word) : GB_TILE_STEPS;

template <typename Word, typename Visitor>
GB_INLINE void each_step(const gb_tile_pass &pass, Visitor visit) {
#pragma unroll
    for (int index = 0; index < steps_of<Word>; index++) {
        if (threadIdx.x < pass.steps[index].threads) {
            visit(index, pass.steps[index]);
        }
    }
}

template <typename Word> GB_INLINE void read_tile(const gb_tile_args &args, uint64_t origin) {
    const TileItems<1> mine(args.read, origin, threadIdx.x * args.pack);
    Word words[steps_of<Word>];
    each_step<Word>(args.read, [&](int index, const gb_tile_step &step) {
        words[index] = at<Word>(mine.global + step.global_offset);
    });
    each_step<Word>(args.read, [&](int index, const gb_tile_step &step) {
        in_tile<Word>(mine.shared[0] + step.shared_offset) = words[index];
    });
    __syncthreads();
}

template <typename Word, typename Item> GB_INLINE void copy_tile(const gb_tile_args &args) {
    constexpr int pack = sizeof(Word) / sizeof(Item); // NOLINT(bugprone-sizeof-expression)
    const Addresses origin = tile_origin(args);
    read_tile<Word>(args, origin.src);
    const TileItems<pack> mine(args.write, origin.dst, threadIdx.x * pack);
    each_step<Word>(args.write, [&](int, const gb_tile_step &step) {
        Word word = in_tile<Item>(mine.shared[0] + step.shared_offset);
        if constexpr (pack > 1) {
#pragma unroll
            for (int item = 1; item < pack; item++) {
                const Word next = in_tile<Item>(mine.shared[item] + step.shared_offset);
                word += next << (sizeof(Item) * 8 * item);
            }
        }
        at<Word>(mine.global + step.global_offset) = word;
    });
}

KERNEL(gb_copy_tiles, 8, gb_tile_args) {
    switch (args.pack) {
    case 4: return copy_tile<uint32_t, uint8_t>(args);
    case 2: return copy_tile<uint32_t, uint16_t>(args);
    default:
        with_word(args.item, [&](auto zero) { copy_tile<decltype(zero), decltype(zero)>(args); });
    }
}

KERNEL(gb_convert_tiles, 6, gb_tile_args) {
    const Addresses origin = tile_origin(args);
    with_word(args.item, [&](auto zero) { read_tile<decltype(zero)>(args, origin.src); });
    const TileItems<1> mine(args.write, origin.dst, threadIdx.x);
#pragma unroll 1
    for (int first = 0; first < GB_TILE_STEPS && args.write.steps[first].threads > 0;
         first += GB_THREAD_UNITS) {
        const auto each = [&](auto visit) {
#pragma unroll
            for (int unit = 0; unit < GB_THREAD_UNITS; unit++) {
                if (threadIdx.x < args.write.steps[first + unit].threads) {
                    visit(unit, args.write.steps[first + unit]);
                }
            }
        };
        gb_bits bits[GB_THREAD_UNITS] = {};
        with_word(args.item, [&](auto zero) {
            each([&](int unit, const gb_tile_step &step) {
                bits[unit] = to_bits(in_tile<decltype(zero)>(mine.shared[0] + step.shared_offset));
            });
        });
        convert_all(bits, args.dst_type, args.src_type);
        with_word(gb_number_size(args.dst_type.number), [&](auto zero) {
            using Word = decltype(zero);
            each([&](int unit, const gb_tile_step &step) {
                at<Word>(mine.global + step.global_offset) = from_bits<Word>(bits[unit]);
            });
        });
    }
}
