// The calls about devices as a whole.
#include "python/module.h"

#include "core/aside.h"
#include "core/devices.h"
#include "core/order.h"
#include "python/arguments.h"
#include "python/courier.h"

static PyTypeObject *device_info_type;

int gb_py_add_device_info_type(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"device", "\"cuda:N\" or \"cpu\", as the device keyword takes it."},
        {"name", "The product's name."},
        {"memory", "Its memory in bytes."},
        {"kinds", "The kinds of Buffer that it supports."},
        {},
    };
    device_info_type =
        gb_py_add_tuple_type(module, "gpubuf.DeviceInfo", "One entry of devices().", fields);
    return device_info_type ? 0 : -1;
}

static PyObject *describe_device(const gb_device *device) {
    GB_OWNED PyObject *kinds = PyList_New(0);
    for (gb_kind kind = 0; kinds && kind < GB_KIND_COUNT; kind++) {
        GB_OWNED PyObject *name = PyUnicode_FromString(gb_kind_names[kind]);
        if (!name || (gb_device_offers(device, kind) && PyList_Append(kinds, name) < 0)) {
            return nullptr;
        }
    }
    return kinds ? GB_NAMED_TUPLE(device_info_type, PyUnicode_FromString(device->id),
                                  PyUnicode_FromString(device->name),
                                  PyLong_FromLongLong(device->memory_bytes), PyList_AsTuple(kinds))
                 : nullptr;
}

static PyObject *devices(PyObject *, PyObject *) {
    int gpus = 0;
    GB_OWNED PyObject *list = GB_WITHOUT_GIL(gb_gpu_count(&gpus)) < 0 ? nullptr : PyList_New(0);
    for (int index = 0; list && index <= gpus; index++) {
        GB_OWNED PyObject *info = describe_device(index < gpus ? gb_gpu(index) : gb_cpu());
        if (!info || PyList_Append(list, info) < 0) {
            return nullptr;
        }
    }
    return Py_XNewRef(list);
}

// Leaves `out` nullptr if the device is None or left out.
static int parse_device_call(const gb_signature *signature, GB_CALL_PARAMETERS,
                             const gb_device **out) {
    gb_arguments given;
    return gb_parse(signature, args, nargs, kwnames, &given) < 0
               ? -1
               : gb_parse_optional_device(given.named[0], out);
}

static PyObject *set_device(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"set_device", {"device"}, 1, 1, false};
    const gb_device *device = nullptr;
    if (parse_device_call(&signature, args, nargs, kwnames, &device) < 0) {
        return nullptr;
    }
    gb_choose_device(device);
    return Py_NewRef(Py_None);
}

// Letting go of an owner can release more, as when a tensor holds a Buffer's memory. The rounds are
// limited because other threads may go on releasing.
static PyObject *reclaim(gb_status (*call)(const gb_device *), const gb_device *device) {
    enum { MAX_ROUNDS = 4 };
    gb_run_cleanups();
    for (int round = 0; round == 0 || (round < MAX_ROUNDS && gb_any_set_aside()); round++) {
        if (GB_WITHOUT_GIL(call(device)) < 0) {
            return nullptr;
        }
        gb_run_cleanups();
    }
    return Py_NewRef(Py_None);
}

static PyObject *synchronize(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"synchronize", {"device"}, 0, 1, false};
    const gb_device *device = nullptr;
    return parse_device_call(&signature, args, nargs, kwnames, &device) < 0
               ? nullptr
               : reclaim(gb_synchronize, device);
}

static gb_status trim_all(const gb_device *) {
    return gb_trim();
}

static PyObject *trim(PyObject *, PyObject *) {
    return reclaim(trim_all, nullptr);
}

static PyObject *driver_summary(PyObject *, PyObject *) {
    int gpus = 0;
    return GB_WITHOUT_GIL(gb_gpu_count(&gpus)) < 0 ? nullptr
                                                   : PyUnicode_FromFormat("%s", gb_gpu_summary());
}

PyMethodDef gb_device_functions[] = {
    {"devices", devices, METH_NOARGS,
     "devices()\n--\n\nA DeviceInfo for each visible GPU, and then one for the CPU."},
    {"set_device", GB_METHOD(set_device), GB_KEYWORDS,
     "set_device(device)\n--\n\nChoose this thread's default device, or with None withdraw the "
     "choice.\n\nThe current CUDA context is left alone."},
    {"synchronize", GB_METHOD(synchronize), GB_KEYWORDS,
     "synchronize(device=None)\n--\n\nWait for all work on a device, whoever queued it; by "
     "default, on every one that is in use."},
    {"trim", trim, METH_NOARGS,
     "trim()\n--\n\nReturn released memory to the system.\n\nThis waits for a GPU if other code "
     "may still be using some of it."},
    {"driver_summary", driver_summary, METH_NOARGS,
     "driver_summary()\n--\n\nWhich driver was found, or why none is used."},
    {},
};
