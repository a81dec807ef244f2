#include "common/unraisable.h"

#include <stdio.h>
#include <string.h>

static _Atomic gb_unraisable_handler handler;

void gb_set_unraisable_handler(gb_unraisable_handler chosen) {
    handler = chosen;
}

gb_kept_message gb_keep_message(void) {
    gb_kept_message kept;
    memcpy(kept.text, gb_message(), sizeof kept.text);
    return kept;
}

bool gb_report_if_failed(gb_status status, const gb_kept_message *to_restore) {
    if (status == GB_OK) {
        return true;
    }
    const gb_unraisable_handler report = handler;
    if (!report || !report(status)) {
        (void)fprintf(stderr, "gpubuf: a release failed: %s\n", gb_message());
    }
    gb_set_message("%s", to_restore->text);
    return false;
}
