// From Python arguments to C values.
#pragma once

#include "python/api.h"
#include "python/dtypes.h"

#include "backend/backend.h"
#include "core/layout.h"

enum { GB_MAX_PARAMETERS = 7, GB_PLACEMENT_KEYWORDS = 11 };

typedef struct {
    const char *function;
    const char *names[GB_MAX_PARAMETERS];
    int required, positional; // how many of the names, from the first
    bool takes_placement;
} gb_signature;

// Borrowed references, or nullptr for what was left out.
typedef struct {
    PyObject *named[GB_MAX_PARAMETERS];
    PyObject *placement[GB_PLACEMENT_KEYWORDS];
} gb_arguments;

// The stable ABI's own parser needs a tuple and a dict, which cost more than a warm allocation.
int gb_parse(const gb_signature *, GB_CALL_PARAMETERS, gb_arguments *out);

GB_INLINE bool gb_is_given(PyObject *argument) {
    return argument && argument != Py_None;
}

// `name` is the argument's, for errors.
int gb_parse_integer(PyObject *, const char *name, int64_t *out);
int gb_parse_address(PyObject *, const char *name, uintptr_t *out);
// A tuple of two integers.
int gb_parse_pair(PyObject *, const char *name, int64_t out[2]);
// Returns the index of the choice.
int gb_parse_choice(PyObject *, const char *name, const char *const *choices, int count);
// Returns whether it is "rw" rather than "r".
int gb_parse_mode(PyObject *);
// An integer, or a sequence of them. Returns how many.
int gb_parse_integers(PyObject *, const char *name, int64_t out[GB_MAX_NDIM]);
// A new list of an iterable's entries. Since that may be endless, a signal can interrupt this, and
// it may stop after the first entry that is not `acceptable`, for the caller to refuse. nullptr
// accepts all.
PyObject *gb_collect(PyObject *iterable, bool (*acceptable)(PyObject *));
int gb_check_ndim(int ndim);
// Returns the axis, counted from the first.
int gb_check_axis(int64_t axis, int ndim, const char *name);
const gb_device *gb_parse_device(PyObject *);
// Leaves `out` alone if none is given.
int gb_parse_optional_device(PyObject *, const gb_device **out);
const gb_device *gb_parse_device_or_default(PyObject *);
