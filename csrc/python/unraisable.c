// Takes the core's unraisable failures to sys.unraisablehook.
#include "python/module.h"

#include "common/unraisable.h"
#include "python/courier.h"

#include <stdlib.h>

typedef struct {
    gb_errand errand;
    gb_status status;
    gb_kept_message message;
} report;

static void write_report(gb_errand *errand) {
    report *self = (report *)errand;
    gb_py_raise(self->status, self->message.text);
    free(self);
    PyErr_WriteUnraisable(nullptr);
}

static bool send_report(gb_status status) {
    report *self = malloc(sizeof *self);
    if (!self) {
        return false;
    }
    *self = (report){{.run = write_report}, status, gb_keep_message()};
    gb_send_cleanup(&self->errand);
    return true;
}

int gb_py_report_unraisable_failures(PyObject *) {
    gb_set_unraisable_handler(send_report);
    return 0;
}
