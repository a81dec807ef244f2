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
    return *static_cast<T *>(__cvta_global_to_generic(address));
}

// Calls visit(Word()) with the word type of that many bytes, which are at most `widest`.
template <int widest = GB_VECTOR_BYTES, typename Visitor>
GB_INLINE void with_word(int bytes, Visitor visit) {
    if (widest > GB_NARROW_BYTES && bytes > GB_NARROW_BYTES) {
        return bytes == 8 ? visit(uint64_t()) : visit(Vector());
    }
    if (bytes == 4) {
        return visit(uint32_t());
    }
    // NOLINTNEXTLINE(bugprone-branch-clone): the types differ
    return bytes == 2 ? visit(uint16_t()) : visit(uint8_t());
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
    Addresses first, step;
    int count = 0;
    uint32_t column = 0, column_step; // the position along the fastest axis

    __device__ __forceinline__ Units(const gb_entry &entry, uint32_t block)
        : first{entry.walk.dst, entry.walk.src}, step(),
          column_step((entry.walk.unrolled == 0) << entry.walk.gang_bits) {
        const gb_walk &walk = entry.walk;
        const uint32_t gang = 1 << walk.gang_bits;
        advance(step, entry.axes[walk.unrolled], gang);
        uint32_t index = block * GB_BLOCK_THREADS + threadIdx.x;
        uint32_t start = 0;
#pragma unroll 1
        for (int axis = 0; axis < walk.ndim; axis++) {
            uint32_t position = split_off(index, entry.axes[axis].extent);
            if (axis == walk.unrolled) {
                position += (position & -gang) * (walk.units - 1);
                start = position;
            }
            advance(first, entry.axes[axis], position);
            column = axis == 0 ? position : column;
        }
        const uint32_t within_axis = (walk.unrolled_extent - start + gang - 1) >> walk.gang_bits;
        // The last block has threads to spare.
        count = index == 0 ? min(static_cast<int>(within_axis), walk.units) : 0;
    }

    template <int bytes, typename Visitor>
    __device__ __forceinline__ void each(Visitor visit) const {
        Addresses both = first;
#pragma unroll
        for (int unit = 0; unit < GB_THREAD_UNITS(bytes); unit++) {
            if (unit == count) {
                return;
            }
            visit(unit, both);
            both = {both.dst + step.dst, both.src + step.src};
        }
    }

    // For code that is too long to repeat.
    template <typename Visitor> __device__ __forceinline__ void in_turn(Visitor visit) const {
        Addresses both = first;
#pragma unroll 1
        for (int left = count; left > 0; left--) {
            visit(both);
            both = {both.dst + step.dst, both.src + step.src};
        }
    }
};

GB_INLINE void copy_words(const Units &units, int word_bytes) {
    with_word(word_bytes, [&](auto zero) {
        using Word = decltype(zero);
        Word words[GB_THREAD_UNITS(sizeof(Word))];
        units.each<sizeof(Word)>(
            [&](int unit, Addresses both) { words[unit] = at<Word>(both.src); });
        units.each<sizeof(Word)>(
            [&](int unit, Addresses both) { at<Word>(both.dst) = words[unit]; });
    });
}

KERNEL(gb_copy_words, 8, gb_strided_args) {
    const gb_walk &walk = args.entry.walk;
    const Units units(args.entry, blockIdx.x);
    if (walk.src != 0) {
        return copy_words(units, walk.word);
    }
    // A word holds whole items, so every word of a fill is the same.
    with_word(walk.word, [&](auto zero) {
        using Word = decltype(zero);
        units.each<sizeof(Word)>(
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

    __device__ __forceinline__ RowUnits(const Units &units, const gb_walk &walk)
        : Units(units), row_bytes(static_cast<int>(walk.row_bytes)) {
    }

    // Where in its row a unit's vector starts: before the row, for a misaligned row's first vector.
    __device__ __forceinline__ int offset_of(int unit, Addresses row) const {
        return static_cast<int>((column + unit * column_step) * GB_VECTOR_BYTES) -
               static_cast<int>(row.dst % GB_VECTOR_BYTES);
    }

    __device__ __forceinline__ void store(int unit, Addresses row, Vector vector) const {
        const int offset = offset_of(unit, row);
        store_part(row.dst + offset, vector, -offset, row_bytes - offset);
    }
};

KERNEL(gb_fill_rows, 8, gb_strided_args) {
    const RowUnits units(Units(args.entry, blockIdx.x), args.entry.walk);
    // Memory is written in whole sectors, so the rest of those at a row's ends has to be read.
    // Asking for them early makes a fill of 2 KiB rows a tenth faster.
    units.each<GB_VECTOR_BYTES>([&](int unit, Addresses row) {
        const int offset = units.offset_of(unit, row);
        if (offset <= 0 ||
            (offset + GB_VECTOR_BYTES >= units.row_bytes && offset < units.row_bytes)) {
            // NOLINTNEXTLINE(portability-no-assembler): CUDA C has no word for it
            asm volatile("prefetch.global.L2 [%0];" ::"l"(row.dst + offset));
        }
    });
    const auto pattern = from_bits<Vector>(args.pattern);
    units.each<GB_VECTOR_BYTES>([&](int unit, Addresses row) { units.store(unit, row, pattern); });
}

GB_INLINE void copy_rows(const RowUnits &units) {
    const int row_bytes = units.row_bytes;
    Vector first[GB_THREAD_UNITS(GB_VECTOR_BYTES)] = {};
    Vector second[GB_THREAD_UNITS(GB_VECTOR_BYTES)] = {};
    units.each<GB_VECTOR_BYTES>([&](int unit, Addresses row) {
        const int wanted = units.offset_of(unit, row);
        const int offset = wanted - static_cast<int>((row.src + wanted) % GB_VECTOR_BYTES);
        if (offset > -GB_VECTOR_BYTES && offset < row_bytes) {
            first[unit] = at<Vector>(row.src + offset);
        }
        if (offset != wanted && offset + GB_VECTOR_BYTES < row_bytes) {
            second[unit] = at<Vector>(row.src + offset + GB_VECTOR_BYTES);
        }
    });
    units.each<GB_VECTOR_BYTES>([&](int unit, Addresses row) {
        units.store(unit, row,
                    splice(first[unit], second[unit], (row.src - row.dst) % GB_VECTOR_BYTES));
    });
}

KERNEL(gb_copy_rows, 4, gb_strided_args) {
    copy_rows(RowUnits(Units(args.entry, blockIdx.x), args.entry.walk));
}

// For the rare cases, which do not repay the length of its code.
static __device__ __noinline__ gb_bits convert_one(gb_type to, gb_type from, gb_bits bits) {
    return gb_convert(to, from, bits);
}

GB_INLINE void convert_unaligned(Addresses both, gb_type to, gb_type from) {
    gb_bits bits = {0, 0};
#pragma unroll 1
    for (int byte = gb_number_size(from.number) - 1; byte >= 0; byte--) {
        bits = {bits.low << 8 | at<uint8_t>(both.src + byte), bits.high << 8 | bits.low >> 56};
    }
    bits = convert_one(to, from, bits);
#pragma unroll 1
    for (int byte = 0; byte < gb_number_size(to.number); byte++) {
        at<uint8_t>(both.dst + byte) = bits.low;
        bits = {bits.low >> 8 | bits.high << 56, bits.high >> 8};
    }
}

// Calls visit(number) with a constant, so that the choice is made once for all of a thread's items.
template <int number> struct Number {
    static constexpr int value = number;
};
template <int widest, typename Visitor> GB_INLINE void with_number(int number, Visitor visit) {
    __builtin_assume(widest > GB_NARROW_BYTES || number <= GB_FLOAT32);
#define VISIT(name) \
    case name: return visit(Number<name>());
    switch (number) {
        GB_NUMBERS(VISIT)
    default: __builtin_unreachable();
    }
}

// The items that a thread converts at a time, with each choice of type made once for all.
template <int widest> struct Items {
    static constexpr int bytes = widest;
    static constexpr int count = GB_THREAD_UNITS(widest);
    gb_bits bits[count] = {};

    // Each of these is given a Word, and moves the bits.
    template <typename Load, typename Store>
    __device__ __forceinline__ void convert(gb_type to, gb_type from, Load load, Store store) {
        with_word<widest>(gb_number_size(from.number), load);
        if (widest > GB_NARROW_BYTES && (to.swapped || from.swapped)) {
#pragma unroll
            for (gb_bits &item : bits) {
                item = convert_one(to, from, item);
            }
        } else {
            recode(to.number, from.number);
        }
        with_word<widest>(gb_number_size(to.number), store);
    }

  private:
    __device__ __forceinline__ void recode(int to, int from) {
        gb_value values[count];
        with_number<widest>(from, [&](auto number) {
#pragma unroll
            for (int item = 0; item < count; item++) {
                values[item] = gb_decode(decltype(number)::value, bits[item]);
            }
        });
        switch (values[0].form) {
        case GB_AS_INT32: return encode<GB_AS_INT32>(to, values);
        case GB_AS_INT64: return encode<GB_AS_INT64>(to, values);
        case GB_AS_UINT64: return encode<GB_AS_UINT64>(to, values);
        case GB_AS_FLOAT: return encode<GB_AS_FLOAT>(to, values);
        default: return encode<GB_AS_DOUBLE>(to, values);
        }
    }

    template <gb_form form>
    __device__ __forceinline__ void encode(int to, gb_value (&values)[count]) {
        with_number<widest>(to, [&](auto number) {
#pragma unroll
            for (int item = 0; item < count; item++) {
                values[item].form = form;
                bits[item] = gb_encode(decltype(number)::value, values[item]);
            }
        });
    }
};

template <typename Visitor> GB_INLINE void with_items(gb_type to, gb_type from, Visitor visit) {
    return gb_is_narrow(to, from) ? visit(Items<GB_NARROW_BYTES>())
                                  : visit(Items<GB_VECTOR_BYTES>());
}

GB_INLINE void convert_items(const Units &units, const gb_walk &walk) {
    if (!walk.aligned) {
        return units.in_turn(
            [&](Addresses both) { convert_unaligned(both, walk.dst_type, walk.src_type); });
    }
    with_items(walk.dst_type, walk.src_type, [&](auto items) {
        const auto load = [&](auto zero) {
            units.each<decltype(items)::bytes>([&](int unit, Addresses both) {
                items.bits[unit] = to_bits(at<decltype(zero)>(both.src));
            });
        };
        const auto store = [&](auto zero) {
            units.each<decltype(items)::bytes>([&](int unit, Addresses both) {
                at<decltype(zero)>(both.dst) = from_bits<decltype(zero)>(items.bits[unit]);
            });
        };
        items.convert(walk.dst_type, walk.src_type, load, store);
    });
}

KERNEL(gb_convert_items, 5, gb_strided_args) {
    convert_items(Units(args.entry, blockIdx.x), args.entry.walk);
}

GB_INLINE gb_bits item_of(gb_bits word, int index, int size) {
    const int offset = index * size;
    return {(offset < 8 ? word.low : word.high) >> offset % 8 * 8, 0};
}

GB_INLINE void insert_item(gb_bits &word, int index, int size, gb_bits item) {
    const int offset = index * size;
    (offset < 8 ? word.low : word.high) |= (item.low & ~0ULL >> (64 - 8 * size)) << offset % 8 * 8;
}

template <int to, int from> GB_INLINE void convert_run(uint64_t dst, gb_bits before) {
    const int items = gb_run_items(to, from);
    gb_bits after = {0, 0};
#pragma unroll
    for (int index = 0; index < items; index++) {
        const gb_value value = gb_decode(from, item_of(before, index, gb_number_size(from)));
        insert_item(after, index, gb_number_size(to), gb_encode(to, value));
    }
    with_word(items * gb_number_size(to),
              [&](auto zero) { at<decltype(zero)>(dst) = from_bits<decltype(zero)>(after); });
}

GB_INLINE void convert_runs(const Units &units, const gb_walk &walk) {
    constexpr int count = GB_THREAD_UNITS(GB_VECTOR_BYTES);
    gb_bits waiting[count] = {};
    with_word(walk.word, [&](auto zero) {
        units.each<GB_VECTOR_BYTES>([&](int unit, Addresses both) {
            waiting[unit] = to_bits(at<decltype(zero)>(both.src));
        });
    });
    // Each pair of types has code of its own. Registers cannot be indexed, so the runs move up.
    units.in_turn([&](Addresses both) {
        with_number<GB_VECTOR_BYTES>(walk.src_type.number, [&](auto from) {
            with_number<GB_VECTOR_BYTES>(walk.dst_type.number, [&](auto to) {
                constexpr int source = decltype(from)::value;
                constexpr int target = decltype(to)::value;
                if constexpr (source != target && source < GB_COMPLEX64 && target < GB_COMPLEX64) {
                    convert_run<target, source>(both.dst, waiting[0]);
                }
            });
        });
#pragma unroll
        for (int unit = 1; unit < count; unit++) {
            waiting[unit - 1] = waiting[unit];
        }
    });
}

KERNEL(gb_convert_runs, 6, gb_strided_args) {
    convert_runs(Units(args.entry, blockIdx.x), args.entry.walk);
}

template <gb_kernel carrier> GB_INLINE void run_entry(const gb_entry &entry, uint32_t block) {
    const gb_walk walk = entry.walk;
    const Units units(entry, block);
    if (walk.kernel == gb_copy_rows_id) {
        copy_rows(RowUnits(units, walk));
    } else if (walk.kernel == gb_copy_words_id) {
        copy_words(units, walk.word);
    } else if (gb_carries_runs(carrier) && walk.kernel == gb_convert_runs_id) {
        convert_runs(units, walk);
    } else {
        convert_items(units, walk);
    }
}

KERNEL(gb_copy_batch, 3, gb_batch_args) {
    const gb_entry &entry =
        at<gb_entry>(args.entries +
                     static_cast<uint64_t>(blockIdx.x / args.blocks_per_entry) * args.entry_bytes);
    const uint32_t blocks = gb_walk_blocks(&entry.walk);
    for (uint32_t block = blockIdx.x % args.blocks_per_entry; block < blocks;
         block += args.blocks_per_entry) {
        run_entry<gb_copy_batch_id>(entry, block);
    }
}

KERNEL(gb_copy_bundle, 4, gb_bundle_args) {
    uint32_t copy = 0;
    for (uint32_t end = args.count; end - copy > 1;) {
        const uint32_t middle = (copy + end) / 2;
        const bool before = blockIdx.x < args.first_blocks[middle];
        end = before ? middle : end;
        copy = before ? copy : middle;
    }
    run_entry<gb_copy_bundle_id>(
        reinterpret_cast<const gb_entry &>(args.entries[args.offsets[copy]]),
        blockIdx.x - args.first_blocks[copy]);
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

// Visits up to `most` steps from `first`, which the pass has.
template <int most, typename Visitor>
GB_INLINE void each_step(const gb_tile_pass &pass, uint32_t first, Visitor visit) {
#pragma unroll
    for (int index = 0; index < most; index++) {
        if (index > 0 && first + index >= pass.step_count) {
            return;
        }
        visit(index, pass.steps[first + index]);
    }
}

template <typename Word> GB_INLINE void read_tile(const gb_tile_args &args, uint64_t origin) {
    if (threadIdx.x < args.read.threads) {
        const TileItems<1> mine(args.read, origin, threadIdx.x * args.pack);
        Word words[steps_of<Word>];
        each_step<steps_of<Word>>(args.read, 0, [&](int index, const gb_tile_step &step) {
            words[index] = at<Word>(mine.global + step.global_offset);
        });
        each_step<steps_of<Word>>(args.read, 0, [&](int index, const gb_tile_step &step) {
            in_tile<Word>(mine.shared[0] + step.shared_offset) = words[index];
        });
    }
    __syncthreads();
}

template <typename Word, typename Item> GB_INLINE void copy_tile(const gb_tile_args &args) {
    constexpr int pack = sizeof(Word) / sizeof(Item); // NOLINT(bugprone-sizeof-expression)
    const Addresses origin = tile_origin(args);
    read_tile<Word>(args, origin.src);
    if (threadIdx.x >= args.write.threads) {
        return;
    }
    const TileItems<pack> mine(args.write, origin.dst, threadIdx.x * pack);
    each_step<steps_of<Word>>(args.write, 0, [&](int, const gb_tile_step &step) {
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

template <typename Items>
GB_INLINE void convert_steps(const gb_tile_args &args, const TileItems<1> &mine, uint32_t first) {
    Items items;
    const auto load = [&](auto zero) {
        each_step<Items::count>(args.write, first, [&](int item, const gb_tile_step &step) {
            items.bits[item] =
                to_bits(in_tile<decltype(zero)>(mine.shared[0] + step.shared_offset));
        });
    };
    const auto store = [&](auto zero) {
        each_step<Items::count>(args.write, first, [&](int item, const gb_tile_step &step) {
            at<decltype(zero)>(mine.global + step.global_offset) =
                from_bits<decltype(zero)>(items.bits[item]);
        });
    };
    items.convert(args.dst_type, args.src_type, load, store);
}

KERNEL(gb_convert_tiles, 5, gb_tile_args) {
    const Addresses origin = tile_origin(args);
    with_word(args.item, [&](auto zero) { read_tile<decltype(zero)>(args, origin.src); });
    if (threadIdx.x >= args.write.threads) {
        return;
    }
    const TileItems<1> mine(args.write, origin.dst, threadIdx.x);
    with_items(args.dst_type, args.src_type, [&](auto items) {
#pragma unroll 1
        for (uint32_t first = 0; first < args.write.step_count; first += items.count) {
            convert_steps<decltype(items)>(args, mine, first);
        }
    });
}
