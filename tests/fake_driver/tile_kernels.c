// The kernels that pass a tile through shared memory.
#include "kernels.h"

typedef struct {
    int64_t global, shared;
} tile_offset;

typedef struct {
    launch *kernel;
    uint64_t dst, src; // of the tile's first item
    bool converts;
    uint8_t shared[MAX_SHARED_BYTES];
    bool written[MAX_SHARED_BYTES];
} tile;

enum { MAX_PACK = 4 };

// Where the items of one thread lie before any step has moved them.
typedef struct {
    tile_offset items[MAX_PACK];
} thread_items;

static void place_tile(tile *self, uint32_t block_index) {
    const gb_tile_args *args = &self->kernel->args.tiles;
    self->dst = args->dst;
    self->src = args->src;
    for (const gb_grid_axis *axis = args->grid; axis < args->grid + args->ndim; axis++) {
        const int64_t index = split_off(self->kernel, &block_index, axis->tiles.extent);
        const int64_t start = gb_min(index * axis->size, axis->last);
        self->dst += start * axis->tiles.dst_stride;
        self->src += start * axis->tiles.src_stride;
    }
    ASSUME(self->kernel, block_index == 0);
}

static thread_items locate_items(const launch *kernel, const gb_tile_pass *pass, uint32_t thread) {
    const gb_tile_args *args = &kernel->args.tiles;
    thread_items own = {};
    for (uint32_t i = 0; i < args->pack; i++) {
        uint32_t rest = thread * args->pack + i;
        for (const gb_tile_axis *axis = pass->axes; axis < pass->axes + pass->ndim; axis++) {
            const int64_t index = split_off(kernel, &rest, axis->extent);
            own.items[i].global += index * axis->global_stride;
            own.items[i].shared += index * axis->shared_stride;
        }
        ASSUME(kernel, rest == 0);
        const int64_t into_word = (int64_t)i * args->item;
        ASSUME(kernel, own.items[i].global == own.items[0].global + into_word);
        ASSUME(kernel,
               pass != &args->read || own.items[i].shared == own.items[0].shared + into_word);
    }
    return own;
}

static uint8_t *touch_shared(tile *self, int64_t offset, uint32_t size) {
    ASSUME(self->kernel, offset >= 0 && offset + size <= self->kernel->shared_bytes);
    ASSUME(self->kernel, (offset & (size - 1)) == 0);
    return self->shared + offset;
}

static void read_word(tile *self, const thread_items *own, gb_tile_step step) {
    static const bool all_written[GB_VECTOR_BYTES] = {1, 1, 1, 1, 1, 1, 1, 1,
                                                      1, 1, 1, 1, 1, 1, 1, 1};
    const gb_tile_args *args = &self->kernel->args.tiles;
    const uint32_t word = args->item * args->pack;
    const uint64_t address = self->src + step.global_offset + own->items[0].global;
    const int64_t offset = step.shared_offset + own->items[0].shared;
    move_word(touch_shared(self, offset, word), touch(&self->kernel->src, address, word, word),
              word);
    move_word(self->written + offset, all_written, word);
}

static void write_word(tile *self, const thread_items *own, gb_tile_step step) {
    const gb_tile_args *args = &self->kernel->args.tiles;
    const uint32_t word =
        self->converts ? gb_number_size(args->dst_type.number) : args->item * args->pack;
    const uint64_t address = self->dst + step.global_offset + own->items[0].global;
    uint8_t *to = touch(&self->kernel->dst, address, word, word);
    for (size_t i = 0; i < args->pack; i++) {
        const int64_t offset = step.shared_offset + own->items[i].shared;
        const uint8_t *from = touch_shared(self, offset, args->item);
        // Shared memory is written in whole aligned items, so one byte speaks for the item.
        ASSUME(self->kernel, self->written[offset]);
        if (self->converts) {
            convert_item(to, args->dst_type, from, args->src_type);
        } else {
            move_word(to + i * args->item, from, args->item);
        }
    }
}

GB_INLINE void run_pass(tile *self, const gb_tile_pass *pass,
                        void (*move)(tile *, const thread_items *, gb_tile_step)) {
    const launch *kernel = self->kernel;
    const int register_words =
        GB_TILE_THREAD_BYTES / (kernel->args.tiles.item * kernel->args.tiles.pack);
    ASSUME(kernel, pass->ndim <= GB_TILE_AXES);
    ASSUME(kernel, pass->threads <= GB_BLOCK_THREADS);
    ASSUME(kernel,
           pass->step_count > 0 && pass->step_count <= gb_min(register_words, GB_TILE_STEPS));
    for (uint32_t thread = 0; thread < pass->threads; thread++) {
        const thread_items own = locate_items(kernel, pass, thread);
        for (uint32_t i = 0; i < pass->step_count; i++) {
            move(self, &own, pass->steps[i]);
        }
    }
}

static void move_tile(launch *kernel, uint32_t block_index, bool converts) {
    static tile self; // too large for a caller's stack
    const gb_tile_args *args = &kernel->args.tiles;
    ASSUME(kernel, is_word_size(args->item) && args->ndim <= GB_KERNEL_AXES);
    self.kernel = kernel;
    self.converts = converts;
    memset(self.written, false, kernel->shared_bytes);
    place_tile(&self, block_index);
    run_pass(&self, &args->read, read_word);
    run_pass(&self, &args->write, write_word);
}

void gb_copy_tiles(launch *self, uint32_t block_index) {
    const gb_tile_args *args = &self->args.tiles;
    ASSUME(self, args->pack == 1 || args->item * args->pack == MAX_PACK);
    move_tile(self, block_index, false);
}

void gb_convert_tiles(launch *self, uint32_t block_index) {
    const gb_tile_args *args = &self->args.tiles;
    ASSUME(self, args->pack == 1 && args->item == gb_number_size(args->src_type.number));
    move_tile(self, block_index, true);
}
