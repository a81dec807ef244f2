#include "core/copy_list.h"

#include "core/growing.h"

// Room for a whole struct past the last offset keeps every gb_copy inside the storage.
static gb_status make_room(gb_copy_list *list) {
    GB_TRY(GB_RESERVE(list->storage, list->storage_capacity,
                      list->storage_used + (int64_t)sizeof(gb_copy)));
    return GB_RESERVE(list->offsets, list->offsets_capacity, list->count + 1);
}

static gb_copy *store(gb_copy_list *list, const gb_copy *copy) {
    const size_t footprint = offsetof(gb_copy, loop) + gb_loop_footprint(&copy->loop);
    gb_copy *stored = memcpy(list->storage + list->storage_used, copy, footprint);
    list->offsets[list->count++] = list->storage_used;
    list->storage_used += (int64_t)footprint;
    return stored;
}

gb_status gb_copy_list_append(gb_copy_list *list, const gb_copy *copy) {
    GB_TRY(make_room(list));
    store(list, copy);
    return GB_OK;
}

gb_status gb_copy_list_repeat(gb_copy_list *list, int64_t index, const int64_t shifts[2],
                              gb_allocation *src) {
    GB_TRY(make_room(list));
    gb_copy *copy = store(list, gb_copy_list_at(list, index));
    copy->loop.address[GB_DST] += shifts[GB_DST];
    copy->loop.address[GB_SRC] += shifts[GB_SRC];
    copy->allocations[GB_SRC] = src;
    return GB_OK;
}

void gb_copy_list_clear(gb_copy_list *list) {
    free(list->offsets);
    free(list->storage);
    *list = (gb_copy_list){};
}
