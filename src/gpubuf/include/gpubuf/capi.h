/* gpubuf for other extension modules, in C or C++. There is nothing to link.
 *
 * Every call but `release` needs the GIL, and fails with NULL or -1 and a Python exception set.
 */
#ifndef GPUBUF_CAPI_H
#define GPUBUF_CAPI_H

#include <Python.h>

#include <stdint.h>

/* A later version only adds functions to the end of gpubuf_api. */
#define GPUBUF_API_VERSION 1
#define GPUBUF_API_CAPSULE "gpubuf._core._C_API"

/* A stream is a cudaStream_t, so NULL is the legacy default stream. This one is Python's None. */
#define GPUBUF_NO_STREAM ((void *)-1)

/* The placement keywords of these names. All zeros gives the defaults. */
typedef struct gpubuf_placement {
    const char *kind;
    const char *device;
    const char *label; /* in UTF-8 */
    int pitched;
} gpubuf_placement;

/* Who will touch the memory of a view: one of the first two, with GPUBUF_WRITE if it writes. */
enum { GPUBUF_KERNEL = 1, GPUBUF_HOST = 2, GPUBUF_WRITE = 4 };

/* It keeps the memory, and all that it points to, until it is released. */
typedef struct gpubuf_view {
    void *ptr; /* of the first item */
    int ndim;
    int device; /* the GPU's number, or -1 for the CPU */
    int64_t itemsize;
    const int64_t *shape;
    const int64_t *strides; /* in bytes */
    const char *dtype;      /* as NumPy prints it, such as "float32" */
    const char *kind;
    void *internal;
} gpubuf_view;

typedef struct gpubuf_api {
    int version;

    /* gpubuf.empty, as a new reference. `dtype` is such as "float32"; `placement` may be NULL. */
    PyObject *(*allocate)(int ndim, const int64_t *shape, const char *dtype,
                          const gpubuf_placement *placement);

    /* Describes any array that gpubuf.wrap takes, or raises TypeError if `access` cannot reach it.
     * For GPUBUF_KERNEL, the stream waits for pending copies, or with GPUBUF_NO_STREAM this call
     * does. For GPUBUF_HOST the stream is ignored, and this call waits as a NumPy view would. */
    int (*view)(PyObject *array, int access, void *stream, gpubuf_view *out);

    /* gpubuf.copy */
    int (*copy)(PyObject *dst, PyObject *src, void *stream);

    /* On any thread, and even while kernels still use the memory. It does nothing to a view that is
     * all zeros, as one is after this call, and after `view` has failed. */
    void (*release)(gpubuf_view *view);
} gpubuf_api;

/* Imports gpubuf. The result lasts as long as the process. */
static inline const gpubuf_api *gpubuf_import(void) {
    const gpubuf_api *api = (const gpubuf_api *)PyCapsule_Import(GPUBUF_API_CAPSULE, 0);
    if (api && api->version < GPUBUF_API_VERSION) {
        PyErr_Format(PyExc_ImportError, "this module needs version %d of gpubuf's C API, not %d",
                     GPUBUF_API_VERSION, api->version);
        return NULL;
    }
    return api;
}

#endif
