#include "core/records.h"

#include <stdlib.h>

void gb_records_clear(gb_records *records) {
    for (int64_t i = 0; i < records->count; i++) {
        gb_label_drop(&records->items[i].label);
    }
    free(records->items);
}

static int compare_groups(const void *first, const void *second) {
    const gb_record *a = first;
    const gb_record *b = second;
    if (a->device != b->device) {
        return a->device->index - b->device->index;
    }
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : gb_label_compare(a->label, b->label);
}

static int compare_sizes(const void *first, const void *second) {
    const gb_record *a = first;
    const gb_record *b = second;
    return a->nbytes != b->nbytes ? (a->nbytes < b->nbytes) - (a->nbytes > b->nbytes)
                                  : compare_groups(a, b);
}

static void sort_by(gb_records *records, int (*compare)(const void *, const void *)) {
    if (records->count > 0) {
        qsort(records->items, records->count, sizeof *records->items, compare);
    }
}

void gb_records_sort(gb_records *records) {
    sort_by(records, compare_sizes);
}

void gb_records_total(gb_records *records) {
    sort_by(records, compare_groups);
    int64_t groups = 0;
    for (int64_t i = 0; i < records->count; i++) {
        gb_record next = records->items[i];
        if (groups > 0 && compare_groups(&records->items[groups - 1], &next) == 0) {
            records->items[groups - 1].nbytes += next.nbytes;
            records->items[groups - 1].count++;
            gb_label_drop(&next.label);
        } else {
            next.count = 1;
            records->items[groups++] = next;
        }
    }
    records->count = groups;
    gb_records_sort(records);
}
