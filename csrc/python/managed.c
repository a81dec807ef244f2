// Hints about managed memory. They cover a view's whole span, from its first byte to its last.
#include "python/buffer_methods.h"

#include "python/arguments.h"

// The device that a hint is about. An empty Buffer gives a span of size 0.
static const gb_device *prepare_hint(gb_buffer *self, const char *call, PyObject *device,
                                     gb_range *out_span) {
    if (gb_require_kind(self, call, GB_MANAGED, GB_MANAGED) < 0) {
        return nullptr;
    }
    *out_span = gb_buffer_access(self, false).range;
    const gb_device *about = self->allocation->device;
    return gb_parse_optional_device(device, &about) < 0 ? nullptr : about;
}

static gb_status prefetch(gb_allocation *allocation, gb_range span, const gb_device *to) {
    GB_TRY(gb_wait_to_access((gb_access){span, false, allocation}));
    return allocation->device->backend->prefetch(allocation->device, span, to);
}

PyObject *gb_buffer_prefetch(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"prefetch", {"device"}, 0, 1, false};
    gb_arguments given;
    gb_range span;
    const gb_device *to = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                              ? nullptr
                              : prepare_hint(self, "prefetch", given.named[0], &span);
    if (!to || (span.size > 0 && GB_WITHOUT_GIL(prefetch(self->allocation, span, to)) < 0)) {
        return nullptr;
    }
    return Py_NewRef(Py_None);
}

PyObject *gb_buffer_advise(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const char *const names[] = {
        [GB_READ_MOSTLY] = "read_mostly",
        [GB_PREFERRED_LOCATION] = "preferred_location",
        [GB_ACCESSED_BY] = "accessed_by",
    };
    static const gb_signature signature = {"advise", {"advice", "device", "enable"}, 1, 2, false};
    gb_arguments given;
    gb_range span;
    const gb_device *about = gb_parse(&signature, args, nargs, kwnames, &given) < 0
                                 ? nullptr
                                 : prepare_hint(self, "advise", given.named[1], &span);
    const int advice =
        about ? gb_parse_choice(given.named[0], "advice", names, GB_COUNT_OF(names)) : -1;
    const int enable = advice < 0 ? -1 : PyObject_IsTrue(given.named[2] ? given.named[2] : Py_True);
    if (enable < 0) {
        return nullptr;
    }
    const gb_device *owner = self->allocation->device;
    self->allocation->advised = true;
    if (span.size > 0 &&
        GB_WITHOUT_GIL(owner->backend->advise(owner, span, (gb_advice)advice, about, enable)) < 0) {
        return nullptr;
    }
    return Py_NewRef(Py_None);
}
