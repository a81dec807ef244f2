// The names that users give to allocations: any text in UTF-8, immutable and counted.
#pragma once

#include "common/prelude.h"
#include "common/status.h"

#include <stdatomic.h>

typedef struct {
    atomic_long references;
    int64_t bytes;
    const char *text;
} gb_label;

#define GB_STATIC_LABEL(literal) {1, sizeof(literal) - 1, literal}

gb_status gb_label_create(const char *text, int64_t bytes, gb_label **out);

// In all of these, nullptr stands for no label.

gb_label *gb_label_retain(gb_label *);
void gb_label_drop(gb_label **);

int gb_label_compare(const gb_label *, const gb_label *);

// Quoted, cut short, and on one line, for messages.
typedef struct {
    char text[72];
} gb_label_text;
gb_label_text gb_label_to_text(const gb_label *);
