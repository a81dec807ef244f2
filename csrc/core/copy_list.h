// A list of copies, each stored in only the bytes that its axes need.
#pragma once

#include "core/copy.h"

// All zeros is an empty list.
typedef struct {
    int64_t count;
    int64_t *offsets; // of each copy in `storage`
    char *storage;
    int64_t offsets_capacity, storage_used, storage_capacity; // in bytes
} gb_copy_list;

gb_status gb_copy_list_append(gb_copy_list *, const gb_copy *);

// Appends a copy again, with each side shifted by some bytes and src in another allocation.
gb_status gb_copy_list_repeat(gb_copy_list *, int64_t index, const int64_t shifts[2],
                              gb_allocation *src);

// Frees the list's memory and leaves it empty.
void gb_copy_list_clear(gb_copy_list *);

// A list that borrows one copy, or has none if that is empty. Do not change or clear it.
GB_INLINE gb_copy_list gb_copy_list_of(gb_copy *copy) {
    static int64_t at_start;
    return (gb_copy_list){
        .count = gb_loop_items(&copy->loop) > 0, .offsets = &at_start, .storage = (char *)copy};
}

// Valid until the list changes. Its loop has no room for more axes.
GB_INLINE gb_copy *gb_copy_list_at(const gb_copy_list *list, int64_t index) {
    return (gb_copy *)(list->storage + list->offsets[index]);
}
