#include "python/arguments.h"

#include "core/devices.h"
#include "python/placement.h"

#include <stdio.h>

// A str as UTF-8. One that has no such form is empty, as no name is.
typedef struct {
    const char *bytes;
    Py_ssize_t size;
} spelling;

static spelling spell(PyObject *text) {
    spelling found = {};
    if (!(found.bytes = PyUnicode_AsUTF8AndSize(text, &found.size))) {
        PyErr_Clear();
        return (spelling){"", 0};
    }
    return found;
}

static int index_of(spelling word, const char *const *names, int count) {
    for (int index = 0; index < count && names[index]; index++) {
        const char *name = names[index];
        Py_ssize_t same = 0;
        while (name[same] != '\0' && name[same] == word.bytes[same]) {
            same++;
        }
        if (name[same] == '\0' && same == word.size) {
            return index;
        }
    }
    return -1;
}

static PyObject **slot_for(const gb_signature *signature, spelling keyword,
                           gb_arguments *arguments) {
    int index = index_of(keyword, signature->names, GB_MAX_PARAMETERS);
    if (index >= 0) {
        return &arguments->named[index];
    }
    index = signature->takes_placement
                ? index_of(keyword, gb_placement_keywords, GB_PLACEMENT_KEYWORDS)
                : -1;
    return index >= 0 ? &arguments->placement[index] : nullptr;
}

int gb_parse(const gb_signature *signature, GB_CALL_PARAMETERS, gb_arguments *out) {
    const char *function = signature->function;
    *out = (gb_arguments){};
    if (nargs > signature->positional) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)",
                     function, signature->positional, nargs);
        return -1;
    }
    for (Py_ssize_t index = 0; index < nargs; index++) {
        out->named[index] = args[index];
    }
    for (Py_ssize_t index = 0; kwnames && index < Py_SIZE(kwnames); index++) {
        PyObject *keyword = PyTuple_GetItem(kwnames, index);
        PyObject **slot = slot_for(signature, spell(keyword), out);
        if (!slot || *slot) {
            PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", function,
                         slot ? "multiple values for" : "an unexpected keyword", keyword);
            return -1;
        }
        *slot = args[nargs + index];
    }
    for (int index = 0; index < signature->required; index++) {
        if (!out->named[index]) {
            PyErr_Format(PyExc_TypeError, "%s() missing required argument '%s'", function,
                         signature->names[index]);
            return -1;
        }
    }
    return 0;
}

static int wrong_type(PyObject *object, const char *name, const char *expected) {
    char text[GB_MESSAGE_BYTES];
    (void)snprintf(text, sizeof text, "%s must be %s", name, expected);
    return gb_py_wrong_type(PyExc_TypeError, text, object);
}

int gb_parse_integer(PyObject *object, const char *name, int64_t *out) {
    if (!PyLong_CheckExact(object) && (PyBool_Check(object) || !PyIndex_Check(object))) {
        return wrong_type(object, name, "an integer");
    }
    int overflow = 0;
    *out = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) {
        PyErr_Format(PyExc_ValueError, "%s must fit in 64 bits, but is %R", name, object);
        return -1;
    }
    return *out == -1 && PyErr_Occurred() ? -1 : 0;
}

int gb_parse_address(PyObject *object, const char *name, uintptr_t *out) {
    int64_t address = 0;
    if (gb_parse_integer(object, name, &address) < 0) {
        return -1;
    }
    if (address < 0) {
        PyErr_Format(PyExc_ValueError, "%s must not be negative, but is %R", name, object);
        return -1;
    }
    *out = (uintptr_t)address;
    return 0;
}

int gb_parse_pair(PyObject *object, const char *name, int64_t out[2]) {
    if (!PyTuple_Check(object) || Py_SIZE(object) != 2 ||
        !PyIndex_Check(PyTuple_GetItem(object, 0)) || !PyIndex_Check(PyTuple_GetItem(object, 1))) {
        PyErr_Format(PyExc_TypeError, "%s must be a tuple of two integers, not %R", name, object);
        return -1;
    }
    return gb_parse_integer(PyTuple_GetItem(object, 0), name, &out[0]) < 0
               ? -1
               : gb_parse_integer(PyTuple_GetItem(object, 1), name, &out[1]);
}

int gb_parse_choice(PyObject *object, const char *name, const char *const *choices, int count) {
    if (!PyUnicode_Check(object)) {
        return wrong_type(object, name, "a string");
    }
    const int index = index_of(spell(object), choices, count);
    if (index < 0) {
        char list[GB_MESSAGE_BYTES] = "";
        for (int i = 0, length = 0; i < count; i++) {
            const char *separator = i == count - 1 ? " or " : ", ";
            length += snprintf(list + length, sizeof list - length, "%s'%s'",
                               i > 0 ? separator : "", choices[i]);
        }
        PyErr_Format(PyExc_ValueError, "%s must be %s, not %R", name, list, object);
    }
    return index;
}

int gb_parse_mode(PyObject *object) {
    static const char *const modes[] = {[false] = "r", [true] = "rw"};
    return gb_parse_choice(object, "mode", modes, GB_COUNT_OF(modes));
}

int gb_parse_integers(PyObject *object, const char *name, int64_t out[GB_MAX_NDIM]) {
    const bool tuple = PyTuple_CheckExact(object);
    if (!tuple && (!PySequence_Check(object) ||
                   (PyArray_Check(object) && PyArray_NDIM((PyArrayObject *)object) == 0))) {
        return gb_parse_integer(object, name, out) < 0 ? -1 : 1;
    }
    const Py_ssize_t count = tuple ? Py_SIZE(object) : PySequence_Size(object);
    if (count > GB_MAX_NDIM) {
        PyErr_Format(PyExc_ValueError, "%s has %zd entries, but a Buffer has at most %d axes", name,
                     count, GB_MAX_NDIM);
        return -1;
    }
    for (Py_ssize_t index = 0; index < count; index++) {
        GB_OWNED PyObject *entry =
            tuple ? Py_NewRef(PyTuple_GetItem(object, index)) : PySequence_GetItem(object, index);
        if (!entry || gb_parse_integer(entry, name, &out[index]) < 0) {
            return -1;
        }
    }
    return (int)count;
}

PyObject *gb_collect(PyObject *iterable, bool (*acceptable)(PyObject *)) {
    if (PyList_CheckExact(iterable)) {
        // In Python 3.11, PySequence_List leaks the list that it has no room to copy.
        return PyList_GetSlice(iterable, 0, PY_SSIZE_T_MAX);
    }
    // Given a length, Python finds out at once if there is no room for so many.
    if (PyTuple_CheckExact(iterable) || (!acceptable && PySequence_Check(iterable))) {
        return PySequence_List(iterable);
    }
    GB_OWNED PyObject *iterator = PyObject_GetIter(iterable);
    GB_OWNED PyObject *entries = iterator ? PyList_New(0) : nullptr;
    for (bool more = entries != nullptr; more;) {
        GB_OWNED PyObject *entry = PyIter_Next(iterator);
        more = entry && PyList_Append(entries, entry) == 0 && PyErr_CheckSignals() == 0 &&
               (!acceptable || acceptable(entry));
    }
    return PyErr_Occurred() ? nullptr : Py_XNewRef(entries);
}

int gb_check_ndim(int ndim) {
    if (ndim > GB_MAX_NDIM) {
        PyErr_Format(PyExc_ValueError, "the shape has %d axes, but a Buffer has at most %d", ndim,
                     GB_MAX_NDIM);
        return -1;
    }
    return 0;
}

int gb_check_axis(int64_t axis, int ndim, const char *name) {
    if (axis >= -ndim && axis < ndim) {
        return (int)(axis < 0 ? axis + ndim : axis);
    }
    GB_OWNED PyObject *type = gb_py_import("numpy.exceptions", "AxisError");
    GB_OWNED PyObject *details = type ? Py_BuildValue("Lis", (long long)axis, ndim, name) : nullptr;
    if (details) {
        PyErr_SetObject(type, details);
    }
    return -1;
}

const gb_device *gb_parse_device(PyObject *object) {
    const gb_device *device = nullptr;
    int64_t ordinal = 0;
    if (PyUnicode_Check(object)) {
        // PyArg_Parse refuses embedded NUL characters.
        const char *name = nullptr;
        const bool found = PyArg_Parse(object, "s", &name) &&
                           GB_BRIEFLY(gb_device_by_name(name, "device", &device)) == 0;
        return found ? device : nullptr;
    }
    if (!PyIndex_Check(object)) {
        wrong_type(object, "device", "an integer or a string");
        return nullptr;
    }
    const bool found = gb_parse_integer(object, "device", &ordinal) == 0 &&
                       GB_BRIEFLY(gb_device_by_ordinal(ordinal, &device)) == 0;
    return found ? device : nullptr;
}

int gb_parse_optional_device(PyObject *object, const gb_device **out) {
    return gb_is_given(object) && !(*out = gb_parse_device(object)) ? -1 : 0;
}

const gb_device *gb_parse_device_or_default(PyObject *object) {
    if (gb_is_given(object)) {
        return gb_parse_device(object);
    }
    // Only the first call can start the driver, which takes long enough to need the GIL released.
    static bool warm;
    const gb_device *device = nullptr;
    const int result =
        warm ? gb_py_check(gb_default_device(&device)) : GB_WITHOUT_GIL(gb_default_device(&device));
    warm = result == 0;
    return result < 0 ? nullptr : device;
}
