// The part of `load` that needs the workers.
#include "python/module.h"

#include "core/reading.h"

#include <errno.h>

static PyObject *read_into(PyObject *, PyObject *args) {
    GB_SCOPED(PyBuffer_Release) Py_buffer memory = {};
    int descriptor = 0;
    long long offset = 0;
    int problem = 0;
    if (!PyArg_ParseTuple(args, "w*iL:read_into", &memory, &descriptor, &offset) ||
        GB_WITHOUT_GIL(gb_read_file(descriptor, offset,
                                    (gb_range){(uintptr_t)memory.buf, memory.len}, &problem)) < 0) {
        return nullptr;
    }
    if (problem == GB_FILE_ENDED) {
        return PyErr_Format(PyExc_ValueError, "it was truncated while it was being read");
    }
    errno = problem;
    return problem == 0 ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

PyMethodDef gb_file_functions[] = {
    {"read_into", read_into, METH_VARARGS,
     "read_into(memory, descriptor, offset, /)\n--\n\nFill all of `memory` from a file."},
    {},
};
