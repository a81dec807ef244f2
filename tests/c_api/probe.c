// Hands each call of the C API to Python, unchecked. A view travels in a capsule.
#define PY_SSIZE_T_CLEAN
#include <gpubuf/capi.h>

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define VIEW_CAPSULE "probe.view"

static const gpubuf_api *gpubuf;

// import_api() -> the version that gpubuf offers
static PyObject *import_api(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    const gpubuf_api *api = gpubuf_import();
    return api ? PyLong_FromLong(api->version) : NULL;
}

// allocate(ndim, the shape as packed int64, dtype[, (kind, device, label, pitched)])
static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int ndim = 0;
    const char *shape = NULL;
    const char *dtype = NULL;
    gpubuf_placement placement = {0};
    Py_ssize_t unused_length = 0;
    if (!PyArg_ParseTuple(arguments, "iz#s|(zzz#p)", &ndim, &shape, &unused_length, &dtype,
                          &placement.kind, &placement.device, &placement.label, &unused_length,
                          &placement.pitched)) {
        return NULL;
    }
    const bool placed = PyTuple_Size(arguments) == 4;
    return gpubuf->allocate(ndim, (const void *)shape, dtype, placed ? &placement : NULL);
}

// copy(dst, src, stream)
static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *dst = NULL;
    PyObject *src = NULL;
    Py_ssize_t stream = 0;
    if (!PyArg_ParseTuple(arguments, "OOn", &dst, &src, &stream) ||
        gpubuf->copy(dst, src, (void *)stream) < 0) {
        return NULL;
    }
    Py_RETURN_NONE;
}

static bool is_all_zeros(const gpubuf_view *view) {
    const unsigned char *bytes = (const unsigned char *)view;
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, sizeof *view - 1) == 0;
}

static void destroy_view(PyObject *capsule) {
    gpubuf_view *view = PyCapsule_GetPointer(capsule, VIEW_CAPSULE);
    gpubuf->release(view);
    free(view);
}

// view(array, access, stream) -> a capsule, which releases the view when it is dropped
static PyObject *take_view(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *array = NULL;
    int access = 0;
    Py_ssize_t stream = 0;
    if (!PyArg_ParseTuple(arguments, "Oin", &array, &access, &stream)) {
        return NULL;
    }
    gpubuf_view filled;
    memset(&filled, 0xA5, sizeof filled);
    if (gpubuf->view(array, access, (void *)stream, &filled) < 0) {
        return is_all_zeros(&filled)
                   ? NULL
                   : PyErr_Format(PyExc_AssertionError, "the failed view is not all zeros");
    }
    gpubuf_view *view = malloc(sizeof *view);
    PyObject *capsule = view ? PyCapsule_New(view, VIEW_CAPSULE, destroy_view) : NULL;
    if (!capsule) {
        gpubuf->release(&filled);
        free(view);
        return PyErr_NoMemory();
    }
    *view = filled;
    return capsule;
}

static PyObject *list_of(const int64_t *values, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyList_SetItem(list, i, item) < 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

// describe(view) -> a dict of its fields, or None if it is all zeros
static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const gpubuf_view *view = PyCapsule_GetPointer(capsule, VIEW_CAPSULE);
    if (!view || is_all_zeros(view)) {
        return view ? Py_NewRef(Py_None) : NULL;
    }
    return Py_BuildValue(
        "{sN si sL sN sN ss ss}", "ptr", PyLong_FromVoidPtr(view->ptr), "device", view->device,
        "itemsize", (long long)view->itemsize, "shape", list_of(view->shape, view->ndim), "strides",
        list_of(view->strides, view->ndim), "dtype", view->dtype, "kind", view->kind);
}

static void *release_here(void *view) {
    gpubuf->release(view);
    return NULL;
}

// release(view, with_the_gil, on_a_new_thread)
static PyObject *release(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule = NULL;
    int with_the_gil = 0;
    int on_a_new_thread = 0;
    gpubuf_view *view = NULL;
    if (!PyArg_ParseTuple(arguments, "Opp", &capsule, &with_the_gil, &on_a_new_thread) ||
        !(view = PyCapsule_GetPointer(capsule, VIEW_CAPSULE))) {
        return NULL;
    }
    PyThreadState *saved = with_the_gil ? NULL : PyEval_SaveThread();
    pthread_t thread = {0};
    if (!on_a_new_thread) {
        release_here(view);
    } else if (pthread_create(&thread, NULL, release_here, view) == 0) {
        pthread_join(thread, NULL);
    }
    if (saved) {
        PyEval_RestoreThread(saved);
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"import_api", import_api, METH_NOARGS, NULL},
    {"allocate", allocate, METH_VARARGS, NULL},
    {"copy", copy, METH_VARARGS, NULL},
    {"view", take_view, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"release", release, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "probe",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit_probe(void) { // NOLINT(misc-use-internal-linkage): Python looks it up
    gpubuf = gpubuf_import();
    return gpubuf ? PyModule_Create(&definition) : NULL;
}
