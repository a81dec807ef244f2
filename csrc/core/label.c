#include "core/label.h"

#include <stdio.h>
#include <stdlib.h>

gb_status gb_label_create(const char *text, int64_t bytes, gb_label **out) {
    gb_label *label = *out = malloc(sizeof *label + bytes);
    if (!label) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    *label = (gb_label){1, bytes, memcpy(label + 1, text, bytes)};
    return GB_OK;
}

gb_label *gb_label_retain(gb_label *label) {
    if (label) {
        label->references++;
    }
    return label;
}

void gb_label_drop(gb_label **label) {
    if (*label && --(*label)->references == 0) {
        free(*label);
    }
    *label = nullptr;
}

int gb_label_compare(const gb_label *a, const gb_label *b) {
    if (!a || !b) {
        return (a != nullptr) - (b != nullptr);
    }
    const int order = memcmp(a->text, b->text, gb_min(a->bytes, b->bytes));
    return order != 0 ? order : (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

// Control characters, line separators and surrogates.
static bool is_unprintable(const unsigned char *character) {
    switch (character[0]) {
    case 0xc2: return character[1] < 0xa0;
    case 0xe2: return character[1] == 0x80 && (character[2] == 0xa8 || character[2] == 0xa9);
    case 0xed: return character[1] >= 0xa0;
    default: return character[0] < ' ' || character[0] == 0x7f;
    }
}

gb_label_text gb_label_to_text(const gb_label *label) {
    enum { SHOWN_BYTES = 60, LONGEST_CHARACTER = 4 };
    gb_label_text out = {"no label"};
    if (!label) {
        return out;
    }
    char shown[SHOWN_BYTES + LONGEST_CHARACTER] = "";
    int64_t next = 0;
    while (next < gb_min(label->bytes, SHOWN_BYTES)) {
        const unsigned char *character = (const unsigned char *)label->text + next;
        const int bytes = 1 + (*character >= 0xc0) + (*character >= 0xe0) + (*character >= 0xf0);
        strncat(shown, is_unprintable(character) ? "?" : label->text + next, bytes);
        next += bytes;
    }
    (void)snprintf(out.text, sizeof out.text, "'%s%s'", shown, next < label->bytes ? "..." : "");
    return out;
}
