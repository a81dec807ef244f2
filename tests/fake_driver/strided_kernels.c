// The kernels that walk over units: words, vectors of a row, or items to convert.
#include "kernels.h"

typedef struct {
    uint64_t dst, src;
} position;

GB_INLINE position locate(const launch *self, const gb_walk *walk, const gb_kernel_axis *axes,
                          uint32_t unit) {
    position at = {walk->dst, walk->src};
    for (int i = 0; i < walk->ndim; i++) {
        const int64_t index = split_off(self, &unit, axes[i].extent);
        at.dst += index * axes[i].dst_stride;
        at.src += index * axes[i].src_stride;
    }
    ASSUME(self, unit == 0);
    return at;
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

static void copy_row_vector(launch *self, uint32_t unit) {
    const gb_strided_args *args = &self->args.strided;
    const position row = locate(self, &args->walk, args->axes, unit);
    const int64_t vector = split_off(self, &unit, args->axes[0].extent);
    const int64_t offset = vector * GB_VECTOR_BYTES - (int64_t)(row.dst % GB_VECTOR_BYTES);
    const int64_t begin = gb_max(offset, 0);
    const int64_t size = gb_min(offset + GB_VECTOR_BYTES, args->row_bytes) - begin;
    if (size > 0) {
        const uint8_t *from = args->walk.src ? read_through_vectors(self, row.src + begin, size)
                                             : pattern_at(self, row.dst + begin);
        move_word(touch(&self->dst, row.dst + begin, size, 1), from, size);
    }
}

#define FOR_UNITS_OF_BLOCK(unit, walk, block_index)                                               \
    for (uint64_t unit = (uint64_t)(block_index) * GB_BLOCK_UNITS, end = (unit) + GB_BLOCK_UNITS; \
         (unit) < end && (unit) < (walk).count; (unit)++)

static void write_rows(launch *self, uint32_t block_index) {
    const gb_strided_args *args = &self->args.strided;
    ASSUME(self, args->walk.word == GB_VECTOR_BYTES);
    ASSUME(self, args->walk.ndim >= 1 && args->walk.ndim <= GB_KERNEL_AXES);
    ASSUME(self, args->axes[0].dst_stride == 0 && args->axes[0].src_stride == 0);
    FOR_UNITS_OF_BLOCK(unit, args->walk, block_index) {
        copy_row_vector(self, unit);
    }
}

void gb_copy_rows(launch *self, uint32_t block_index) {
    ASSUME(self, self->args.strided.walk.src != 0);
    write_rows(self, block_index);
}

void gb_fill_rows(launch *self, uint32_t block_index) {
    ASSUME(self, self->args.strided.walk.src == 0);
    write_rows(self, block_index);
}

void gb_copy_words(launch *self, uint32_t block_index) {
    const gb_strided_args *args = &self->args.strided;
    ASSUME(self, is_word_size(args->walk.word) && args->walk.ndim <= GB_KERNEL_AXES);
    FOR_UNITS_OF_BLOCK(unit, args->walk, block_index) {
        copy_word(self, &args->walk, locate(self, &args->walk, args->axes, unit));
    }
}

void gb_convert_items(launch *self, uint32_t block_index) {
    const gb_strided_args *args = &self->args.strided;
    ASSUME(self, args->walk.ndim <= GB_KERNEL_AXES);
    FOR_UNITS_OF_BLOCK(unit, args->walk, block_index) {
        convert_unit(self, &args->walk, locate(self, &args->walk, args->axes, unit));
    }
}

void gb_convert_runs(launch *self, uint32_t block_index) {
    const gb_walk *walk = &self->args.strided.walk;
    const gb_type to = walk->dst_type;
    const gb_type from = walk->src_type;
    ASSUME(self, walk->ndim <= GB_KERNEL_AXES && !to.swapped && !from.swapped);
    ASSUME(self, to.number != from.number && gb_max(to.number, from.number) < GB_COMPLEX64);
    const size_t items = gb_run_items(to.number, from.number);
    const size_t dst_size = gb_number_size(to.number);
    const size_t src_size = gb_number_size(from.number);
    FOR_UNITS_OF_BLOCK(unit, *walk, block_index) {
        const position at = locate(self, walk, self->args.strided.axes, unit);
        uint8_t *dst = touch(&self->dst, at.dst, items * dst_size, items * dst_size);
        const uint8_t *src = touch(&self->src, at.src, items * src_size, items * src_size);
        for (size_t item = 0; item < items; item++) {
            convert_item(dst + item * dst_size, to, src + item * src_size, from);
        }
    }
}

// The blocks of an entry share its units between them. Here the first one takes them all.
void gb_copy_batch(launch *self, uint32_t block_index) {
    const gb_batch_args *args = &self->args.batch;
    ASSUME(self, args->blocks_per_entry > 0 && self->blocks % args->blocks_per_entry == 0);
    if (block_index % args->blocks_per_entry != 0) {
        return;
    }
    gb_batch_entry entry;
    const uint64_t address =
        args->entries + (uint64_t)(block_index / args->blocks_per_entry) * args->entry_bytes;
    const size_t bytes = gb_min(args->entry_bytes, sizeof entry);
    memcpy(&entry, touch(&self->src, address, bytes, alignof(gb_batch_entry)), bytes);
    const gb_walk *walk = &entry.walk;
    ASSUME(self, walk->src != 0 &&
                     offsetof(gb_batch_entry, axes) + walk->ndim * sizeof *entry.axes <= bytes);
    ASSUME(self, walk->word == 0 || is_word_size(walk->word));
    for (uint32_t unit = 0; unit < walk->count; unit++) {
        const position at = locate(self, walk, entry.axes, unit);
        if (walk->word) {
            copy_word(self, walk, at);
        } else {
            convert_unit(self, walk, at);
        }
    }
}
