// The kernels that walk over units: words, vectors of a row, or items to convert.
#include "kernels.h"

typedef struct {
    uint64_t dst, src;
    int64_t column;
} position;

typedef void unit_mover(launch *self, const gb_walk *walk, position at);

GB_INLINE position advance(position at, const gb_entry *entry, int axis, int64_t steps) {
    return (position){at.dst + steps * entry->axes[axis].dst_stride,
                      at.src + steps * entry->axes[axis].src_stride,
                      at.column + (axis == 0 ? steps : 0)};
}

GB_INLINE void run_thread(launch *self, const gb_entry *entry, uint32_t index, unit_mover *move) {
    const gb_walk *walk = &entry->walk;
    position first = {walk->dst, walk->src, 0};
    const int64_t gang = 1 << walk->gang_bits;
    int64_t reach = walk->unrolled_extent;
    for (int axis = 0; axis < walk->ndim; axis++) {
        int64_t steps = split_off(self, &index, entry->axes[axis].extent);
        if (axis == walk->unrolled) {
            steps = steps / gang * gang * walk->units + steps % gang;
            reach -= steps;
        }
        first = advance(first, entry, axis, steps);
    }
    ASSUME(self, reach > 0);
    reach = index == 0 ? gb_min(reach, walk->units * gang) : 0;
    for (int64_t steps = 0; steps < reach; steps += gang) {
        move(self, walk, advance(first, entry, walk->unrolled, steps));
    }
}

GB_INLINE void run_block(launch *self, const gb_entry *entry, uint32_t block_index,
                         unit_mover *move) {
    ASSUME(self, entry->walk.unrolled < entry->walk.ndim && entry->walk.ndim <= GB_KERNEL_AXES);
    ASSUME(self, entry->walk.units == gb_walk_units(&entry->walk));
    for (uint32_t thread = 0; thread < GB_BLOCK_THREADS; thread++) {
        run_thread(self, entry, block_index * GB_BLOCK_THREADS + thread, move);
    }
}

static const uint8_t *pattern_at(const launch *self, uint64_t address) {
    return (const uint8_t *)&self->args.strided.pattern + address % GB_VECTOR_BYTES;
}

GB_INLINE void copy_word(launch *self, const gb_walk *walk, position at) {
    uint8_t *to = touch(&self->dst, at.dst, walk->word, walk->word);
    const uint8_t *from =
        walk->src ? touch(&self->src, at.src, walk->word, walk->word) : pattern_at(self, at.dst);
    // The kernel fills with the pattern's first word, wherever it writes.
    ASSUME(self, walk->src || memcmp(from, pattern_at(self, 0), walk->word) == 0);
    move_word(to, from, walk->word);
}

GB_INLINE uint8_t *touch_item(operand *side, uint64_t address, gb_type type, bool aligned) {
    const size_t size = gb_number_size(type.number);
    return touch(side, address, size, aligned ? size : 1);
}

static void convert_unit(launch *self, const gb_walk *walk, position at) {
    convert_item(touch_item(&self->dst, at.dst, walk->dst_type, walk->aligned), walk->dst_type,
                 touch_item(&self->src, at.src, walk->src_type, walk->aligned), walk->src_type);
}

// The kernel reads whole aligned vectors, which have to lie in the allocation too. Registered
// memory is exempt: it is mapped by the page, and no vector crosses one.
static const uint8_t *read_through_vectors(launch *self, uint64_t address, size_t size) {
    const uint8_t *bytes = touch(&self->src, address, size, 1);
    const block *memory = self->src.memory;
    const uint64_t last_vector_byte = (address + size - 1) | (GB_VECTOR_BYTES - 1);
    ASSUME(self, memory->kind == REGISTERED || holds_device_range(memory, last_vector_byte, 1));
    return bytes;
}

static void copy_row_vector(launch *self, const gb_walk *walk, position row) {
    const int64_t offset = row.column * GB_VECTOR_BYTES - (int64_t)(row.dst % GB_VECTOR_BYTES);
    const int64_t begin = gb_max(offset, 0);
    const int64_t size = gb_min(offset + GB_VECTOR_BYTES, walk->row_bytes) - begin;
    if (size > 0) {
        const uint8_t *from = walk->src ? read_through_vectors(self, row.src + begin, size)
                                        : pattern_at(self, row.dst + begin);
        move_word(touch(&self->dst, row.dst + begin, size, 1), from, size);
    }
}

static void write_rows(launch *self, const gb_entry *entry, uint32_t block_index) {
    ASSUME(self, entry->walk.word == GB_VECTOR_BYTES);
    ASSUME(self, entry->axes[0].dst_stride == 0 && entry->axes[0].src_stride == 0);
    run_block(self, entry, block_index, copy_row_vector);
}

static void write_words(launch *self, const gb_entry *entry, uint32_t block_index) {
    ASSUME(self, is_word_size(entry->walk.word));
    run_block(self, entry, block_index, copy_word);
}

void gb_copy_rows(launch *self, uint32_t block_index) {
    ASSUME(self, self->args.strided.entry.walk.src != 0);
    write_rows(self, &self->args.strided.entry, block_index);
}

void gb_fill_rows(launch *self, uint32_t block_index) {
    ASSUME(self, self->args.strided.entry.walk.src == 0);
    write_rows(self, &self->args.strided.entry, block_index);
}

void gb_copy_words(launch *self, uint32_t block_index) {
    write_words(self, &self->args.strided.entry, block_index);
}

void gb_convert_items(launch *self, uint32_t block_index) {
    run_block(self, &self->args.strided.entry, block_index, convert_unit);
}

static void convert_run(launch *self, const gb_walk *walk, position at) {
    const size_t items = gb_run_items(walk->dst_type.number, walk->src_type.number);
    const size_t dst_size = gb_number_size(walk->dst_type.number);
    const size_t src_size = gb_number_size(walk->src_type.number);
    ASSUME(self, walk->word == items * src_size);
    uint8_t *dst = touch(&self->dst, at.dst, items * dst_size, items * dst_size);
    const uint8_t *src = touch(&self->src, at.src, items * src_size, items * src_size);
    for (size_t item = 0; item < items; item++) {
        convert_item(dst + item * dst_size, walk->dst_type, src + item * src_size, walk->src_type);
    }
}

static void convert_runs(launch *self, const gb_entry *entry, uint32_t block_index) {
    const gb_type to = entry->walk.dst_type;
    const gb_type from = entry->walk.src_type;
    ASSUME(self, !to.swapped && !from.swapped);
    ASSUME(self, to.number != from.number && gb_max(to.number, from.number) < GB_COMPLEX64);
    run_block(self, entry, block_index, convert_run);
}

void gb_convert_runs(launch *self, uint32_t block_index) {
    convert_runs(self, &self->args.strided.entry, block_index);
}

// The entry has to lie within the `room` bytes at `start`.
static gb_entry read_entry(const launch *self, const void *start, int64_t room) {
    gb_entry entry;
    ASSUME(self, room >= gb_entry_bytes(1));
    memcpy(&entry, start, gb_min(room, sizeof entry));
    ASSUME(self, entry.walk.src != 0 && gb_entry_bytes(entry.walk.ndim) <= room);
    return entry;
}

static void run_entry(launch *self, const gb_entry *entry, uint32_t block_index) {
    switch (entry->walk.kernel) {
    case gb_copy_rows_id: write_rows(self, entry, block_index); break;
    case gb_copy_words_id: write_words(self, entry, block_index); break;
    case gb_convert_runs_id: convert_runs(self, entry, block_index); break;
    default:
        ASSUME(self, entry->walk.kernel == gb_convert_items_id);
        run_block(self, entry, block_index, convert_unit);
    }
}

void gb_copy_batch(launch *self, uint32_t block_index) {
    const gb_batch_args *args = &self->args.batch;
    ASSUME(self, args->blocks_per_entry > 0 && self->blocks % args->blocks_per_entry == 0);
    const uint64_t address =
        args->entries + (uint64_t)(block_index / args->blocks_per_entry) * args->entry_bytes;
    const gb_entry entry = read_entry(
        self, touch(&self->src, address, args->entry_bytes, alignof(gb_entry)), args->entry_bytes);
    ASSUME(self, entry.walk.kernel != gb_convert_runs_id);
    for (uint32_t own = block_index % args->blocks_per_entry; own < gb_walk_blocks(&entry.walk);
         own += args->blocks_per_entry) {
        run_entry(self, &entry, own);
    }
}

void gb_copy_bundle(launch *self, uint32_t block_index) {
    const gb_bundle_args *args = &self->args.bundle;
    ASSUME(self, args->count > 0 && args->count <= GB_BUNDLE_COPIES && args->first_blocks[0] == 0);
    uint32_t copy = args->count - 1;
    while (args->first_blocks[copy] > block_index) {
        copy--;
    }
    const int offset = args->offsets[copy];
    ASSUME(self, offset % alignof(gb_entry) == 0);
    const gb_entry entry = read_entry(self, args->entries + offset, GB_BUNDLE_BYTES - offset);
    run_entry(self, &entry, block_index - args->first_blocks[copy]);
}
