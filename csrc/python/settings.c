// configure: the settings of the whole process.
#include "python/module.h"

#include "core/ledger.h"
#include "core/staging.h"
#include "core/workers.h"
#include "python/arguments.h"

enum { THREADS, STAGING_BYTES, FIRST_LIMIT };
enum { SETTINGS = FIRST_LIMIT + GB_LIMIT_COUNT };

static const gb_signature signature = {
    "configure", {"threads", "staging_bytes", "device_limit", "pinned_limit"}, 0, 0, false};

static const struct {
    int64_t least, most, for_none;
} rules[SETTINGS] = {
    {1, GB_MOST_THREADS, 0},
    {GB_LEAST_STAGING, GB_MOST_STAGING, GB_DEFAULT_STAGING},
    {0, GB_NO_LIMIT, GB_NO_LIMIT},
    {0, GB_NO_LIMIT, GB_NO_LIMIT},
};

static int parse_setting(int setting, PyObject *given, int64_t *out) {
    *out = rules[setting].for_none;
    if (!gb_is_given(given)) {
        return 0;
    }
    if (gb_parse_integer(given, signature.names[setting], out) < 0) {
        return -1;
    }
    if (*out < rules[setting].least || *out > rules[setting].most) {
        const bool low = *out < rules[setting].least;
        PyErr_Format(PyExc_ValueError, "%s must be at %s %lld, not %R", signature.names[setting],
                     low ? "least" : "most",
                     (long long)(low ? rules[setting].least : rules[setting].most), given);
        return -1;
    }
    return 0;
}

// The only change that can be refused comes first.
static gb_status apply(PyObject *const *given, const int64_t *values) {
    GB_TRY(given[STAGING_BYTES] ? gb_set_staging_bytes(values[STAGING_BYTES]) : GB_OK);
    if (given[THREADS]) {
        gb_set_thread_count((int)values[THREADS]);
    }
    for (gb_limit limit = 0; limit < GB_LIMIT_COUNT; limit++) {
        GB_TRY(given[FIRST_LIMIT + limit] ? gb_impose_limit(limit, values[FIRST_LIMIT + limit])
                                          : GB_OK);
    }
    return GB_OK;
}

static PyObject *limit_or_none(gb_limit limit) {
    const int64_t bytes = gb_limit_bytes(limit);
    return bytes == GB_NO_LIMIT ? Py_NewRef(Py_None) : PyLong_FromLongLong(bytes);
}

static PyObject *configure(PyObject *, GB_CALL_PARAMETERS) {
    gb_arguments given;
    int64_t values[SETTINGS];
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return nullptr;
    }
    for (int setting = 0; setting < SETTINGS; setting++) {
        if (parse_setting(setting, given.named[setting], &values[setting]) < 0) {
            return nullptr;
        }
    }
    const char *const *names = signature.names;
    return GB_WITHOUT_GIL(apply(given.named, values)) < 0
               ? nullptr
               : Py_BuildValue("{si sL sN sN}", names[0], gb_thread_count(), names[1],
                               (long long)gb_staging_bytes(), names[2],
                               limit_or_none(GB_DEVICE_LIMIT), names[3],
                               limit_or_none(GB_PINNED_LIMIT));
}

PyMethodDef gb_settings_functions[] = {
    {"configure", GB_METHOD(configure), GB_KEYWORDS,
     "configure(*, threads=..., staging_bytes=..., device_limit=..., pinned_limit=...)\n--\n\n"
     "Change the settings that are named, and return all of them. None restores a default.\n\n"
     "threads        how many work on copies, the callers included\n"
     "staging_bytes  the pinned memory that copies pass through; each GPU has half as much\n"
     "device_limit   the most live and cached bytes of kind \"device\" on each device\n"
     "pinned_limit   the same of kinds \"pinned\" and \"mapped\", on all devices together"},
    {},
};
