// A copy's plan in words.
#pragma once

#include "core/copy.h"

typedef struct {
    char text[200];
} gb_explanation;

// Moves nothing and waits for nothing.
gb_status gb_explain(gb_copy *, gb_explanation *out);
