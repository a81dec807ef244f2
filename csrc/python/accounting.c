// The calls that say where the memory is.
#include "python/module.h"

#include "core/ledger.h"
#include "core/shortage.h"
#include "python/placement.h"

enum { ALL_KINDS = (1 << GB_KIND_COUNT) - 1 };

static PyTypeObject *allocation_type, *stats_type;

int gb_py_add_accounting_types(PyObject *module) {
    static PyStructSequence_Field allocation_fields[] = {
        {"label", "The name that it was given, or None."},
        {"kind", "The kind that it was allocated as."},
        {"device", "\"cuda:N\" or \"cpu\"."},
        {"ptr", "The ptr of the Buffer that it was allocated for."},
        {"nbytes", "Its bytes from there on, padding included."},
        {"refcount", "The Buffers, exports, textures and pending copies that hold it."},
        {},
    };
    static PyStructSequence_Field stats_fields[] = {
        {"live_bytes", "The bytes of the live allocations."},
        {"cached_bytes", "The bytes that were released, but are still held."},
        {"peak_bytes", "The most that live_bytes has been."},
        {"live_count", "The number of live allocations."},
        {},
    };
    allocation_type =
        gb_py_add_tuple_type(module, "gpubuf.Allocation",
                             "A live allocation, as it was when asked for.", allocation_fields);
    stats_type = allocation_type ? gb_py_add_tuple_type(module, "gpubuf.MemoryStats",
                                                        "The result of memory_stats.", stats_fields)
                                 : nullptr;
    return stats_type ? 0 : -1;
}

static PyObject *describe_allocation(const gb_record *record) {
    return GB_NAMED_TUPLE(allocation_type, gb_label_to_python(record->label),
                          PyUnicode_FromString(gb_kind_names[record->kind]),
                          PyUnicode_FromString(record->device->id),
                          PyLong_FromUnsignedLongLong(record->ptr),
                          PyLong_FromLongLong(record->nbytes), PyLong_FromLongLong(record->count));
}

static PyObject *describe_total(const gb_record *total) {
    return Py_BuildValue("NssLL", gb_label_to_python(total->label), gb_kind_names[total->kind],
                         total->device->id, (long long)total->nbytes, (long long)total->count);
}

static gb_status read_ledger(unsigned kinds, const gb_device *device, bool totals,
                             gb_records *out) {
    GB_TRY(gb_ledger_read(kinds, device, out));
    (totals ? gb_records_total : gb_records_sort)(out);
    return GB_OK;
}

static PyObject *list_records(unsigned kinds, const gb_device *device, bool totals) {
    GB_SCOPED(gb_records_clear) gb_records records = {};
    GB_OWNED PyObject *list = GB_WITHOUT_GIL(read_ledger(kinds, device, totals, &records)) < 0
                                  ? nullptr
                                  : PyList_New(records.count);
    for (int64_t i = 0; list && i < records.count; i++) {
        PyObject *entry = (totals ? describe_total : describe_allocation)(&records.items[i]);
        if (!entry || PyList_SetItem(list, i, entry) < 0) {
            return nullptr;
        }
    }
    return Py_XNewRef(list);
}

static PyObject *allocations(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"allocations", {"kind", "device"}, 0, 2, false};
    gb_arguments given;
    int kind = GB_KIND_COUNT;
    const gb_device *device = nullptr;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        (gb_is_given(given.named[0]) &&
         (kind = gb_parse_choice(given.named[0], "kind", gb_kind_names, GB_KIND_COUNT)) < 0) ||
        gb_parse_optional_device(given.named[1], &device) < 0) {
        return nullptr;
    }
    return list_records(kind == GB_KIND_COUNT ? ALL_KINDS : 1U << kind, device, false);
}

static PyObject *label_totals(PyObject *, PyObject *) {
    return list_records(ALL_KINDS, nullptr, true);
}

static PyObject *find(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"find", {"ptr"}, 1, 1, false};
    gb_arguments given;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0) {
        return nullptr;
    }
    int overflow = 0; // gives -1, where nothing is
    const int64_t address = PyLong_AsLongLongAndOverflow(given.named[0], &overflow);
    gb_record record;
    if (!gb_ledger_find((uintptr_t)address, &record)) {
        return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
    }
    PyObject *found = describe_allocation(&record);
    gb_label_drop(&record.label);
    return found;
}

static PyObject *memory_stats(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"memory_stats", {"kind", "device"}, 0, 2, false};
    gb_arguments given;
    gb_location location = GB_DEFAULT_LOCATION;
    int64_t idle = 0;
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        gb_parse_location(given.named[0], given.named[1], &location) < 0 ||
        (location.kind == GB_DEVICE &&
         GB_WITHOUT_GIL(location.device->backend->idle_bytes(location.device, &idle)) < 0)) {
        return nullptr;
    }
    const gb_memory_stats stats = gb_stats_of(location.device, location.kind);
    return GB_NAMED_TUPLE(stats_type, PyLong_FromLongLong(stats.live_bytes),
                          PyLong_FromLongLong(stats.cached_bytes + idle),
                          PyLong_FromLongLong(stats.peak_bytes),
                          PyLong_FromLongLong(stats.live_count));
}

static PyObject *count_references(PyObject *, PyObject *buffer) {
    return gb_require_buffer(buffer) < 0
               ? nullptr
               : PyLong_FromLong(((gb_buffer *)buffer)->allocation->references);
}

static PyObject *size_to_text(PyObject *, PyObject *given) {
    int64_t bytes = 0;
    return gb_parse_integer(given, "nbytes", &bytes) < 0
               ? nullptr
               : PyUnicode_FromString(gb_size_to_text(bytes).text);
}

PyMethodDef gb_accounting_functions[] = {
    {"allocations", GB_METHOD(allocations), GB_KEYWORDS,
     "allocations(kind=None, device=None)\n--\n\nAn Allocation for each that is live, largest "
     "first; by default, of any kind and on any device.\n\nMemory that is only wrapped or pinned "
     "in place is not gpubuf's, and is left out."},
    {"find", GB_METHOD(find), GB_KEYWORDS,
     "find(ptr)\n--\n\nThe live Allocation that holds an address, or None. The address is never "
     "read."},
    {"memory_stats", GB_METHOD(memory_stats), GB_KEYWORDS,
     "memory_stats(kind='device', device=None)\n--\n\nThe MemoryStats of one kind on one device."},
    {"label_totals", label_totals, METH_NOARGS,
     "label_totals()\n--\n\n(label, kind, device, nbytes, count) for each group of live "
     "allocations, largest first."},
    {"count_references", count_references, METH_O,
     "count_references(buffer, /)\n--\n\nThe refcount of a Buffer's allocation, without exposing "
     "it."},
    {"size_to_text", size_to_text, METH_O,
     "size_to_text(nbytes, /)\n--\n\nA size as error messages give it."},
    {},
};
