// The calls that copy into memory that already exists.
#include "python/module.h"

#include "core/explain.h"
#include "python/arguments.h"
#include "python/buffer_methods.h"
#include "python/ordering.h"
#include "python/transfer_list.h"

typedef struct {
    PyObject *dst, *src;
} operand_pair;

static void drop_pair(operand_pair *pair) {
    Py_XDECREF(pair->dst);
    Py_XDECREF(pair->src);
}

// The keywords that the calls which copy have in common.
typedef struct {
    NPY_CASTING casting;
    gb_order order;
} options;

static void clear_options(options *self) {
    gb_order_clear(&self->order);
}

// `given` has casting, stream and after.
static int parse_options(PyObject *const *given, options *out) {
    const int casting = given[0] ? gb_parse_choice(given[0], "casting", gb_casting_names,
                                                   GB_COUNT_OF(gb_casting_names))
                                 : NPY_SAME_KIND_CASTING;
    out->casting = (NPY_CASTING)gb_max(casting, 0);
    if (casting < 0 || gb_parse_stream(given[1], &out->order) < 0) {
        return -1;
    }
    return gb_is_given(given[2]) ? gb_parse_after(given[2], &out->order) : 0;
}

static int resolve_pair(PyObject *dst, PyObject *src, const options *chosen, operand_pair *out) {
    out->dst = gb_as_destination(dst, "dst", &chosen->order);
    GB_OWNED PyArray_Descr *dtype = out->dst ? gb_dtype_of(out->dst) : nullptr;
    out->src = dtype ? gb_as_copyto_source(src, dtype, chosen->casting, &chosen->order) : nullptr;
    return out->src ? 0 : -1;
}

static PyObject *copy_one(const char *function, bool in_background, GB_CALL_PARAMETERS) {
    const gb_signature signature = {
        function, {"dst", "src", "casting", "stream", "after"}, 2, 2, false};
    gb_arguments given;
    GB_SCOPED(clear_options) options chosen = {};
    GB_SCOPED(drop_pair) operand_pair pair = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        parse_options(given.named + 2, &chosen) < 0 ||
        resolve_pair(given.named[0], given.named[1], &chosen, &pair) < 0) {
        return nullptr;
    }
    if (in_background) {
        return gb_transfer_async(pair.dst, pair.src, chosen.casting, &chosen.order, given.named[0]);
    }
    return gb_transfer(pair.dst, pair.src, chosen.casting, GB_EXISTING_DST, &chosen.order) < 0
               ? nullptr
               : Py_NewRef(Py_None);
}

static PyObject *copy(PyObject *, GB_CALL_PARAMETERS) {
    return copy_one("copy", false, args, nargs, kwnames);
}

static PyObject *copy_async(PyObject *, GB_CALL_PARAMETERS) {
    return copy_one("copy_async", true, args, nargs, kwnames);
}

static bool may_be_pair(PyObject *entry) {
    return PyTuple_Check(entry) || PyList_Check(entry);
}

static int add_pair(gb_transfer_list *list, PyObject *entry, const options *chosen) {
    if (!may_be_pair(entry)) {
        return gb_py_wrong_type(PyExc_TypeError, "each entry of pairs must be a (dst, src) tuple",
                                entry);
    }
    GB_OWNED PyObject *both = PyList_Check(entry) ? PyList_AsTuple(entry) : Py_NewRef(entry);
    if (both && PyTuple_Size(both) != 2) {
        PyErr_Format(PyExc_ValueError,
                     "each entry of pairs must be (dst, src), but one has length %zd",
                     PyTuple_Size(both));
        return -1;
    }
    GB_SCOPED(drop_pair) operand_pair pair = {};
    if (!both ||
        resolve_pair(PyTuple_GetItem(both, 0), PyTuple_GetItem(both, 1), chosen, &pair) < 0) {
        return -1;
    }
    return gb_transfer_list_add(list, pair.dst, pair.src, chosen->casting, GB_EXISTING_DST);
}

static PyObject *blame_pair(Py_ssize_t index) {
    GB_KEEP_EXCEPTION();
    Py_XDECREF(PyObject_CallMethod(kept.value, "add_note", "N",
                                   PyUnicode_FromFormat("in pairs[%zd]", index)));
    return nullptr;
}

static PyObject *copy_many(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {
        "copy_many", {"pairs", "casting", "stream", "after"}, 1, 1, false};
    gb_arguments given;
    GB_SCOPED(clear_options) options chosen = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        parse_options(given.named + 1, &chosen) < 0) {
        return nullptr;
    }
    GB_OWNED PyObject *pairs = gb_collect(given.named[0], may_be_pair);
    GB_SCOPED(gb_transfer_list_clear) gb_transfer_list list = {};
    if (!pairs || gb_transfer_list_start(&list, Py_SIZE(pairs)) < 0) {
        return nullptr;
    }
    for (Py_ssize_t index = 0; index < Py_SIZE(pairs); index++) {
        if (PyErr_CheckSignals() < 0) {
            return nullptr;
        }
        if (add_pair(&list, PyList_GetItem(pairs, index), &chosen) < 0) {
            return blame_pair(index);
        }
    }
    return gb_transfer_list_run(&list, &chosen.order) < 0 ? nullptr : Py_NewRef(Py_None);
}

static PyObject *explain(PyObject *, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"explain", {"dst", "src"}, 2, 2, false};
    gb_arguments given;
    GB_SCOPED(drop_pair) operand_pair pair = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        resolve_pair(given.named[0], given.named[1], &(options){.casting = NPY_UNSAFE_CASTING},
                     &pair) < 0) {
        return nullptr;
    }
    gb_copy planned;
    gb_explanation explanation;
    const int whole =
        gb_transfer_prepare(pair.dst, pair.src, NPY_UNSAFE_CASTING, GB_EXISTING_DST, &planned);
    if (whole == 0) {
        const bool same =
            PyArray_EquivTypes(gb_describe(pair.dst).dtype, gb_describe(pair.src).dtype);
        return PyUnicode_FromString(same ? "numpy: one copy for each run of fields"
                                         : "numpy: converts on the host, in chunks");
    }
    return whole < 0 || GB_WITHOUT_GIL(gb_explain(&planned, &explanation)) < 0
               ? nullptr
               : PyUnicode_FromString(explanation.text);
}

static int write_value(PyObject *target, PyObject *value,
                       PyObject *(*resolve)(PyObject *, PyArray_Descr *, const gb_order *),
                       const gb_order *order) {
    GB_OWNED PyObject *dst = gb_as_destination(target, "the Buffer", order);
    GB_OWNED PyObject *src = dst ? resolve(value, gb_describe(dst).dtype, order) : nullptr;
    return src ? gb_transfer(dst, src, NPY_UNSAFE_CASTING, GB_EXISTING_DST, order) : -1;
}

int gb_buffer_assign(gb_buffer *self, PyObject *index, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_ValueError, "cannot delete a Buffer's items");
        return -1;
    }
    GB_OWNED PyObject *view = gb_buffer_subscript(self, index);
    return view ? write_value(view, value, gb_as_assigned_value, &gb_default_order) : -1;
}

PyObject *gb_buffer_fill(gb_buffer *self, GB_CALL_PARAMETERS) {
    static const gb_signature signature = {"fill", {"value", "stream"}, 1, 1, false};
    gb_arguments given;
    gb_order order = {};
    if (gb_parse(&signature, args, nargs, kwnames, &given) < 0 ||
        gb_parse_stream(given.named[1], &order) < 0 ||
        write_value((PyObject *)self, given.named[0], gb_as_fill_value, &order) < 0) {
        return nullptr;
    }
    return Py_NewRef(Py_None);
}

PyMethodDef gb_copy_functions[] = {
    {"copy", GB_METHOD(copy), GB_KEYWORDS,
     "copy(dst, src, *, casting='same_kind', stream=None, after=())\n--\n\n"
     "Do what numpy.copyto does, between any two kinds of memory and any two layouts.\n\n"
     "Either side may be a Buffer, a NumPy array, or an object with DLPack, "
     "__cuda_array_interface__\n"
     "or the buffer protocol; `src` may also be a scalar or a list.\n\n"
     "With no `stream`, the copy waits for whatever may touch either side, and is complete on "
     "return.\n"
     "With one, it is ordered on that, and has finished with host memory on return. It also "
     "follows\n"
     "the Events and Futures in `after`."},
    {"copy_async", GB_METHOD(copy_async), GB_KEYWORDS,
     "copy_async(dst, src, *, casting='same_kind', stream=None, after=())\n--\n\n"
     "Start what copy does, and return a Future of `dst`.\n\n"
     "With no `stream` it never blocks. With one, it returns once its last transfer is queued "
     "there.\n"
     "Until the Future is done, touch both sides only through gpubuf."},
    {"copy_many", GB_METHOD(copy_many), GB_KEYWORDS,
     "copy_many(pairs, *, casting='same_kind', stream=None, after=())\n--\n\n"
     "Copy many (dst, src) pairs, with the result of copying them in order, in few transfers.\n\n"
     "All pairs are checked before the first byte moves."},
    {"explain", GB_METHOD(explain), GB_KEYWORDS,
     "explain(dst, src)\n--\n\nName the route that copy would take. The wording is for people, and "
     "may change."},
    {},
};
