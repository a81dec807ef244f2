// A Buffer as a DLPack producer.
#include "python/buffer_methods.h"

#include "python/dlpack.h"
#include "python/ordering.h"
#include "python/placement.h"

#include <stdlib.h>

enum { NO_ORDERING = -1 }; // in place of a stream

// It holds no Python object, so that a consumer may delete it on any thread, and at any time.
typedef struct {
    union {
        gb_dl_legacy legacy;
        gb_dl_versioned versioned;
    };
    gb_allocation *allocation;
    int64_t shape_and_strides[];
} export;

static void delete_export(export *self) {
    gb_allocation_drop(&self->allocation);
    free(self);
}

static void delete_legacy(gb_dl_legacy *managed) {
    delete_export(managed->context);
}

static void delete_versioned(gb_dl_versioned *managed) {
    delete_export(managed->context);
}

static gb_dl_device device_of(const gb_buffer *self) {
    static const int32_t types[GB_KIND_COUNT] = {
        [GB_DEVICE] = GB_DL_CUDA,      [GB_PINNED] = GB_DL_CUDA_HOST,
        [GB_MAPPED] = GB_DL_CUDA_HOST, [GB_MANAGED] = GB_DL_CUDA_MANAGED,
        [GB_HOST] = GB_DL_CPU,
    };
    const gb_device *device = self->allocation->device;
    const int32_t type = gb_is_gpu(device) ? types[self->kind] : GB_DL_CPU;
    return (gb_dl_device){type, type == GB_DL_CUDA ? device->index : 0};
}

PyObject *gb_buffer_dlpack_device(gb_buffer *self, PyObject *) {
    const gb_dl_device device = device_of(self);
    return Py_BuildValue("ii", device.type, device.id);
}

static bool same_device(gb_dl_device a, gb_dl_device b) {
    return a.type == b.type && a.id == b.id;
}

static bool is_the_cpu(gb_dl_device device) {
    return same_device(device, (gb_dl_device){GB_DL_CPU, 0});
}

static bool can_share(const gb_buffer *self, gb_dl_device target) {
    const gb_device *device = self->allocation->device;
    const bool for_kernels = gb_is_gpu(device) && gb_kind_is_for_kernels(self->kind);
    return same_device(target, device_of(self)) ||
           (is_the_cpu(target) && self->kind != GB_DEVICE) ||
           (for_kernels && same_device(target, (gb_dl_device){GB_DL_CUDA, device->index}));
}

typedef struct {
    bool versioned;
    gb_dl_device target;
    const gb_device *gpu; // the target's, if it names one
    bool copies;
    bool unordered;
    gb_order order;
} request;

static int parse_target(const gb_buffer *self, PyObject *dl_device, PyObject *copy, request *out) {
    out->target = device_of(self);
    if (gb_is_given(dl_device) && gb_dl_parse_device(dl_device, "dl_device", &out->target) < 0) {
        return -1;
    }
    const bool shares = can_share(self, out->target);
    const int copies = gb_is_given(copy) ? PyObject_IsTrue(copy) : !shares;
    int gpus = 0;
    const bool on_gpu = out->target.type == GB_DL_CUDA;
    if (copies < 0 || (on_gpu && GB_WITHOUT_GIL(gb_gpu_count(&gpus)) < 0)) {
        return -1;
    }
    out->copies = copies;
    out->gpu =
        on_gpu && out->target.id >= 0 && out->target.id < gpus ? gb_gpu(out->target.id) : nullptr;
    if (!shares && (!copies || (!out->gpu && !is_the_cpu(out->target)))) {
        PyErr_Format(PyExc_BufferError, "cannot export %R to the DLPack device (%d, %d)%s", self,
                     out->target.type, out->target.id, copies ? "" : " without a copy");
        return -1;
    }
    return 0;
}

// With no stream, a consumer of memory that the host can reach may well read it there, as NumPy
// does.
static int parse_stream(PyObject *stream, request *out) {
    int64_t number = GB_LEGACY_STREAM;
    if (gb_is_given(stream) && gb_parse_integer(stream, "stream", &number) < 0) {
        return -1;
    }
    out->unordered = number == NO_ORDERING;
    if (out->unordered || (!gb_is_given(stream) && !out->gpu)) {
        return 0;
    }
    out->order.has_stream = !is_the_cpu(out->target);
    return gb_find_numbered_stream(number, out->gpu, &out->order.stream);
}

static int parse_request(const gb_buffer *self, GB_CALL_PARAMETERS, request *out) {
    static const gb_signature signature = {
        "__dlpack__", {"stream", "max_version", "dl_device", "copy"}, 0, 0, false};
    gb_arguments given;
    int64_t version[2] = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        (gb_is_given(given.named[1]) &&
         gb_parse_pair(given.named[1], "max_version", version) < 0) ||
        parse_target(self, given.named[2], given.named[3], out) < 0) {
        return -1;
    }
    out->versioned = version[0] >= GB_DL_MAJOR;
    return parse_stream(given.named[0], out);
}

static gb_buffer *copy_for(gb_buffer *self, const request *wanted) {
    gb_location location = gb_location_of(self);
    if (!same_device(wanted->target, device_of(self))) {
        location =
            wanted->gpu ? (gb_location){GB_DEVICE, wanted->gpu} : (gb_location){GB_HOST, gb_cpu()};
    }
    return gb_buffer_duplicate(self, &(gb_arguments){}, location, &wanted->order);
}

static int check_expressible(const gb_buffer *self, bool versioned) {
    const gb_layout layout = gb_buffer_layout(self);
    const bool empty = gb_layout_size(&layout) == 0;
    for (int axis = 0; axis < layout.ndim && !empty; axis++) {
        // DLPack allows negative strides, but PyTorch aborts the process on one.
        const int64_t stride = layout.strides[axis];
        if (layout.shape[axis] > 1 && (stride < 0 || stride % layout.itemsize != 0)) {
            PyErr_Format(
                PyExc_BufferError,
                "%R has a stride that is %s: export a copy through DLPack, or use another protocol",
                self, stride < 0 ? "negative" : "no whole number of items");
            return -1;
        }
    }
    if (self->readonly && !versioned) {
        PyErr_SetString(PyExc_BufferError,
                        "a read-only Buffer needs a consumer of DLPack 1.0 or later");
        return -1;
    }
    return 0;
}

static int lend(const gb_buffer *self, const request *wanted) {
    if (wanted->unordered) {
        gb_expose(self->allocation);
        return 0;
    }
    return wanted->order.has_stream ? gb_buffer_lend_address(self, !self->readonly, &wanted->order)
                                    : gb_buffer_lend_to_host(self, !self->readonly);
}

static PyObject *capsule_of(const gb_buffer *buffer, gb_dl_type type, const request *wanted) {
    const gb_layout layout = gb_buffer_layout(buffer);
    export *self = malloc(sizeof *self + 2 * sizeof(int64_t) * layout.ndim);
    if (!self) {
        return PyErr_NoMemory();
    }
    self->allocation = gb_allocation_retain(buffer->allocation);
    const uintptr_t address =
        buffer->address + (wanted->gpu ? buffer->allocation->kernel_offset : 0);
    const gb_dl_tensor tensor = {gb_layout_size(&layout) > 0 ? (void *)address : nullptr,
                                 wanted->target,
                                 layout.ndim,
                                 type,
                                 self->shape_and_strides,
                                 self->shape_and_strides + layout.ndim,
                                 0};
    for (int axis = 0; axis < layout.ndim; axis++) {
        tensor.shape[axis] = layout.shape[axis];
        tensor.strides[axis] = gb_max(layout.strides[axis], 0) / layout.itemsize;
    }
    if (wanted->versioned) {
        const uint64_t flags =
            (buffer->readonly ? GB_DL_READ_ONLY : 0) | (wanted->copies ? GB_DL_IS_COPIED : 0);
        self->versioned =
            (gb_dl_versioned){{GB_DL_MAJOR, GB_DL_MINOR}, self, delete_versioned, flags, tensor};
    } else {
        self->legacy = (gb_dl_legacy){tensor, self, delete_legacy};
    }
    PyObject *capsule = PyCapsule_New(
        self, wanted->versioned ? GB_DL_VERSIONED_NAME : GB_DL_LEGACY_NAME, gb_dl_destroy_capsule);
    if (!capsule) {
        delete_export(self);
    }
    return capsule;
}

PyObject *gb_buffer_dlpack(gb_buffer *self, GB_CALL_PARAMETERS) {
    request wanted = {};
    gb_dl_type type;
    if (parse_request(self, args, nargs, kwnames, &wanted) < 0 ||
        gb_dl_type_of(self->dtype, &type) < 0) {
        return nullptr;
    }
    GB_OWNED gb_buffer *buffer =
        wanted.copies ? copy_for(self, &wanted) : (gb_buffer *)Py_NewRef((PyObject *)self);
    return !buffer || check_expressible(buffer, wanted.versioned) < 0 || lend(buffer, &wanted) < 0
               ? nullptr
               : capsule_of(buffer, type, &wanted);
}
