#include "core/copy_list.h"

#include "core/growing.h"

gb_status gb_copy_list_append(gb_copy_list *list, const gb_copy *copy) {
    // Room for a whole struct past the last offset keeps every gb_copy inside the storage.
    GB_TRY(GB_RESERVE(list->storage, list->storage_capacity,
                      list->storage_used + (int64_t)sizeof *copy));
    GB_TRY(GB_RESERVE(list->offsets, list->offsets_capacity, list->count + 1));
    const size_t footprint = offsetof(gb_copy, loop) + gb_loop_footprint(&copy->loop);
    memcpy(list->storage + list->storage_used, copy, footprint);
    list->offsets[list->count++] = list->storage_used;
    list->storage_used += (int64_t)footprint;
    return GB_OK;
}

void gb_copy_list_clear(gb_copy_list *list) {
    free(list->offsets);
    free(list->storage);
    *list = (gb_copy_list){0};
}
