#include "core/reading.h"

#include "core/tuning.h"
#include "core/workers.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

typedef struct {
    int descriptor;
    int64_t offset, piece_bytes;
    gb_range memory;
    atomic_int problem;
} reading;

static void read_piece(void *context, int64_t index) {
    reading *self = context;
    const int64_t end = gb_min((index + 1) * self->piece_bytes, self->memory.size);
    for (int64_t at = index * self->piece_bytes; at < end && self->problem == 0;) {
        const ssize_t count = TEMP_FAILURE_RETRY(pread(
            self->descriptor, (void *)(self->memory.start + at), end - at, self->offset + at));
        if (count <= 0) {
            self->problem = count == 0 ? GB_FILE_ENDED : errno;
        }
        at += count;
    }
}

gb_status gb_read_file(int descriptor, int64_t offset, gb_range memory, int *out_problem) {
    const int64_t piece_bytes = gb_max(GB_MIN_FILE_PIECE, memory.size / GB_PIECES_PER_CHUNK);
    reading self = {
        .descriptor = descriptor, .offset = offset, .piece_bytes = piece_bytes, .memory = memory};
    GB_TRY(gb_parallel_for(gb_ceil_div(memory.size, piece_bytes), gb_request_helpers(memory.size),
                           read_piece, &self));
    *out_problem = self.problem;
    return GB_OK;
}
