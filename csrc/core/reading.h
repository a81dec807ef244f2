// Reading a file with the workers' help. One core takes the page cache at a tenth of a link's
// speed.
#pragma once

#include "backend/backend.h"

enum { GB_FILE_ENDED = -1 };

// Fills `memory` from `offset` on. `out_problem` is 0, an errno, or GB_FILE_ENDED. The call itself
// only fails if it is interrupted.
gb_status gb_read_file(int descriptor, int64_t offset, gb_range memory, int *out_problem);
