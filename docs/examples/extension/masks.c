// Decodes run-length encoded masks onto the GPU, through gpubuf's C API. It needs no CUDA toolkit.
#include <gpubuf/capi.h>

#include <stdbool.h>
#include <string.h>

static const gpubuf_api *gpubuf;

// Returns whether the runs cover the pixels exactly. It touches no Python object.
static bool paint(const gpubuf_view *runs, uint8_t *pixels, int64_t pixel_count) {
    int64_t painted = 0;
    for (int64_t i = 0; i < runs->shape[0]; i++) {
        uint32_t length = 0; // A view may have any strides and any alignment.
        memcpy(&length, (const char *)runs->ptr + i * runs->strides[0], sizeof length);
        if (length > pixel_count - painted) {
            return false;
        }
        memset(pixels + painted, i % 2 == 1, length);
        painted += length;
    }
    return painted == pixel_count;
}

// Returns the mask in pinned memory, which the GPU can fetch without staging.
static PyObject *decode_on_host(const gpubuf_view *runs, const int64_t shape[2]) {
    if (runs->ndim != 1 || strcmp(runs->dtype, "uint32") != 0) {
        return PyErr_Format(PyExc_TypeError, "runs must be 1-D uint32, not %d-D %s", runs->ndim,
                            runs->dtype);
    }
    PyObject *mask = gpubuf->allocate(2, shape, "bool", &(gpubuf_placement){.kind = "pinned"});
    gpubuf_view pixels;
    if (!mask || gpubuf->view(mask, GPUBUF_HOST | GPUBUF_WRITE, GPUBUF_NO_STREAM, &pixels) < 0) {
        Py_XDECREF(mask);
        return NULL;
    }

    // The views keep their memory, whatever other threads drop meanwhile.
    PyThreadState *thread = PyEval_SaveThread();
    const bool covered = paint(runs, pixels.ptr, shape[0] * shape[1]);
    gpubuf->release(&pixels);
    PyEval_RestoreThread(thread);

    if (!covered) {
        PyErr_SetString(PyExc_ValueError, "the runs do not add up to the size of the mask");
        Py_CLEAR(mask);
    }
    return mask;
}

static PyObject *upload(PyObject *host_mask, const int64_t shape[2]) {
    const gpubuf_placement placement = {.label = "mask", .pitched = true};
    PyObject *mask = gpubuf->allocate(2, shape, "bool", &placement);
    if (mask && gpubuf->copy(mask, host_mask, GPUBUF_NO_STREAM) < 0) {
        Py_CLEAR(mask);
    }
    return mask;
}

PyDoc_STRVAR(decode_doc, "decode(runs, shape, /)\n--\n\n"
                         "Return a pitched bool Buffer of shape (height, width).\n\n"
                         "`runs` is any uint32 array that the host can read. It holds the lengths\n"
                         "of alternating runs of False and True, row by row.");

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *array = NULL;
    int height = 0;
    int width = 0;
    gpubuf_view runs;
    if (!PyArg_ParseTuple(arguments, "O(ii):decode", &array, &height, &width) ||
        gpubuf->view(array, GPUBUF_HOST, GPUBUF_NO_STREAM, &runs) < 0) {
        return NULL;
    }
    const int64_t shape[2] = {height, width};
    PyObject *host_mask = decode_on_host(&runs, shape);
    gpubuf->release(&runs);
    PyObject *mask = host_mask ? upload(host_mask, shape) : NULL;
    Py_XDECREF(host_mask);
    return mask;
}

static PyMethodDef functions[] = {{"decode", decode, METH_VARARGS, decode_doc}, {0}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "masks",
    .m_doc = "Decodes run-length encoded masks onto the GPU.",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit_masks(void) { // NOLINT(misc-use-internal-linkage): Python looks it up
    gpubuf = gpubuf_import();
    return gpubuf ? PyModule_Create(&definition) : NULL;
}
