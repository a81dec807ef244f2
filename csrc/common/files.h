// Reading the short text files in which Linux describes the machine.
#pragma once

#include <stdio.h>

// As much of the file as fits, which is "" if it cannot be read.
static inline void gb_read_text(const char *path, char *text, size_t size) {
    text[0] = '\0';
    FILE *file = fopen(path, "re");
    if (file) {
        text[fread(text, 1, size - 1, file)] = '\0';
        (void)fclose(file);
    }
}
