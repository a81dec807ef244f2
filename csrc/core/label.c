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
    *label = NULL;
}

int gb_label_compare(const gb_label *a, const gb_label *b) {
    if (!a || !b) {
        return (a != NULL) - (b != NULL);
    }
    const int order = memcmp(a->text, b->text, gb_min(a->bytes, b->bytes));
    return order != 0 ? order : (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

gb_label_text gb_label_to_text(const gb_label *label) {
    enum { SHOWN_BYTES = 64 };
    gb_label_text out = {"no label"};
    if (label) {
        char shown[SHOWN_BYTES + 1] = "";
        for (int64_t i = 0; i < gb_min(label->bytes, SHOWN_BYTES); i++) {
            shown[i] = (char)((unsigned char)label->text[i] < ' ' ? '?' : label->text[i]);
        }
        (void)snprintf(out.text, sizeof out.text, "'%s%s'", shown,
                       label->bytes > SHOWN_BYTES ? "..." : "");
    }
    return out;
}
