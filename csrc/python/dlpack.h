// DLPack 1.3: the structs of its specification, under gpubuf's names.
#pragma once

#include "python/api.h"

enum { GB_DL_MAJOR = 1, GB_DL_MINOR = 3 };
enum { GB_DL_CPU = 1, GB_DL_CUDA = 2, GB_DL_CUDA_HOST = 3, GB_DL_CUDA_MANAGED = 13 };
enum { GB_DL_READ_ONLY = 1, GB_DL_IS_COPIED = 2 };

#define GB_DL_LEGACY_NAME "dltensor"
#define GB_DL_VERSIONED_NAME "dltensor_versioned"

typedef struct {
    uint32_t major, minor;
} gb_dl_version;

typedef struct {
    int32_t type, id;
} gb_dl_device;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} gb_dl_type;

typedef struct {
    void *data;
    gb_dl_device device;
    int32_t ndim;
    gb_dl_type type;
    int64_t *shape;
    int64_t *strides; // in items
    uint64_t byte_offset;
} gb_dl_tensor;

typedef struct gb_dl_legacy {
    gb_dl_tensor tensor;
    void *context;
    void (*deleter)(struct gb_dl_legacy *);
} gb_dl_legacy;

typedef struct gb_dl_versioned {
    gb_dl_version version;
    void *context;
    void (*deleter)(struct gb_dl_versioned *);
    uint64_t flags;
    gb_dl_tensor tensor;
} gb_dl_versioned;

// The table behind a type's __dlpack_c_exchange_api__. Its calls order nothing.
typedef struct gb_dl_exchange {
    gb_dl_version version;
    const struct gb_dl_exchange *older;
    void *allocate;
    int (*export_object)(void *object, gb_dl_versioned **out);
    void *make_object, *borrow_object;
    int (*current_stream)(int32_t device_type, int32_t device_id, void **out);
} gb_dl_exchange;

// Both raise BufferError if there is no counterpart.
int gb_dl_type_of(PyArray_Descr *, gb_dl_type *out);
PyArray_Descr *gb_dl_dtype_of(gb_dl_type);

// The destructor of a capsule with either name. It deletes the tensor, unless a consumer has
// renamed the capsule.
void gb_dl_destroy_capsule(PyObject *);

// A (device type, id) tuple. `name` is for errors.
int gb_dl_parse_device(PyObject *, const char *name, gb_dl_device *out);
