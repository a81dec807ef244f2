"""The sweep: cases that are drawn from a seed, so that nothing can have been tuned to them."""

import itertools
from functools import partial
from random import Random

from .callers import CALLERS
from .conditions import BACK_TO_BACK, CONDITIONS
from .file_work import Load
from .interface_work import (
    Assignment,
    CopyAsync,
    FieldInterior,
    FieldWrap,
    Foreign,
    FromNumpy,
    MapToRead,
    MapToWrite,
    MirrorSwitch,
    Pickle,
    ToNumpy,
    VectorExtend,
    with_ghosts,
)
from .operands import GIB, KINDS, MIB, Operand
from .random_operands import (
    MARGINS,
    MOST_AXES,
    PERMUTATIONS,
    REVERSALS,
    STEPS,
    VIEWS,
    draw_dtypes,
    draw_shape,
    draw_view,
)
from .rows import Row, Table
from .work import Batch, Copy

LEAST_BYTES = 64
MOST_MANAGED_BYTES = 256 * MIB

# Larger cases are few, and timed only back to back, since the peers take seconds over them.
_MOST_ORDINARY_BYTES = 32 * MIB
_SHARE_CONVERTING = 0.2
_SHARE_OF_WHOLE_ARRAYS = 0.4
_FORWARD_VIEWS = (MARGINS, STEPS, PERMUTATIONS)
_TIGHT_VIEWS = (MARGINS, REVERSALS, PERMUTATIONS)
_BUFFER_KINDS = KINDS[1:]


def _arrow(copy):
    return f"{copy.src} -> {'new ' * copy.allocates}{copy.dst}"


class _Case:
    """Draws a case of about `nbytes` between two kinds.

    There is a method for each interface, which returns the work and the words for it.
    """

    def __init__(self, random, nbytes, src_kind, dst_kind):
        self._random, self._nbytes, self._kinds = random, nbytes, (src_kind, dst_kind)

    def _view(self, dense, sorts):
        if self._nbytes >= GIB:
            # The peers would take many seconds over a strided host array of that size.
            return draw_view(self._random, dense, _TIGHT_VIEWS, 1.02) if dense.on_device else dense
        if not sorts or self._random.random() < _SHARE_OF_WHOLE_ARRAYS:
            return dense
        return draw_view(self._random, dense, sorts, most_growth=3)

    def _operands(self, src_views=VIEWS, dst_views=VIEWS, converts=True, count=1, axes=MOST_AXES):
        random, (src_kind, dst_kind) = self._random, self._kinds
        converts = converts and self._nbytes < GIB and random.random() < _SHARE_CONVERTING
        src_dtype, dst_dtype = draw_dtypes(random, converts)
        size = max(2, -(-self._nbytes // (count * src_dtype.itemsize)))
        src = Operand(src_kind, draw_shape(random, size, axes), src_dtype)
        return self._view(src, src_views), self._view(src.dense(dst_kind, dst_dtype), dst_views)

    def _plain(self, sort, allocates=False, **choices):
        if allocates:
            choices["dst_views"] = ()
        work = sort(*self._operands(**choices), allocates)
        return work, _arrow(work)

    def _either(self):
        return self._random.random() < 0.5

    def _batch(self, stacks):
        # Each managed array costs the peer a call of the driver to set up.
        most = min(16 if "managed" in self._kinds else 200, self._nbytes // 32)
        count = round(2 * (most / 2) ** self._random.random())
        views = {"dst_views": (), "axes": MOST_AXES - 1} if stacks else {}
        copy = Copy(*self._operands(count=count, **views))
        return Batch(count, copy, stacks), f"{count} of {_arrow(copy)}"

    def from_numpy(self):
        return self._plain(FromNumpy, allocates=True)

    def to_numpy(self):
        return self._plain(ToNumpy, allocates=self._either())

    def assignment(self):
        return self._plain(Assignment)

    def copy(self):
        return self._plain(Copy)

    def copy_async(self):
        return self._plain(CopyAsync)

    def copy_many(self):
        return self._batch(stacks=False)

    def stack(self):
        return self._batch(stacks=True)

    def map(self):
        if self._kinds[0] == "device":
            work, words = self._plain(MapToRead, allocates=True, converts=False)
            return work, f'"r", {words}'
        work, words = self._plain(MapToWrite, src_views=(), converts=False)
        return work, f'"rw", {words}'

    def foreign(self):
        owner, views = ("PyTorch", _FORWARD_VIEWS) if self._either() else ("CuPy", VIEWS)
        work, words = self._plain(partial(Foreign, owner=owner), src_views=views, dst_views=views)
        return work, f"{owner}, {words}"

    def vector(self):
        work, words = self._plain(VectorExtend, dst_views=())
        return work, f"extend, {words}"

    def mirror(self):
        return self._plain(MirrorSwitch, src_views=(), dst_views=(), converts=False)

    def field(self):
        src, dst = self._operands(dst_views=(), axes=3)
        cells = with_ghosts(dst, min(self._random.randint(1, 3), *dst.shape))
        if src.kind == dst.kind:
            return FieldWrap(cells), f"wrap_periodic, {cells}"
        work = FieldInterior(src, cells)
        return work, f"interior, {_arrow(work)}"

    def load(self):
        array, loaded = self._operands((), (), converts=False)
        return Load(array), f"{loaded}"

    def pickle(self):
        return self._plain(Pickle, allocates=True, src_views=_FORWARD_VIEWS, converts=False)


def _routes(src_kinds, dst_kinds):
    return list(itertools.product(src_kinds, dst_kinds))


_UP, _DOWN, _WITHIN = ("host", "device"), ("device", "host"), ("device", "device")
_ANY_ROUTE = _routes(KINDS, KINDS)
_USUAL = [_UP, _DOWN, _WITHIN]

# How each interface is drawn, its number of ordinary cases, and the routes that they take in turn.
_INTERFACES = {
    "from_numpy": (_Case.from_numpy, 20, _routes(["host"], KINDS) + [_UP] * 5),
    "to_numpy": (_Case.to_numpy, 20, _routes(_BUFFER_KINDS, ["host"]) + [_DOWN] * 4),
    "assignment": (_Case.assignment, 24, _routes(KINDS, _BUFFER_KINDS) + [_UP, _WITHIN] * 2),
    "copy": (_Case.copy, 70, _ANY_ROUTE + _USUAL * 15),
    "copy_async": (_Case.copy_async, 25, _ANY_ROUTE + _USUAL * 4),
    "copy_many": (_Case.copy_many, 20, _ANY_ROUTE + _USUAL * 8),
    "stack": (_Case.stack, 20, _routes(KINDS, ["host", "device", "managed"]) + [_UP] * 5),
    "map": (_Case.map, 16, [_UP, _DOWN]),
    "foreign tensors": (_Case.foreign, 20, [*_USUAL, ("pinned", "device"), ("device", "pinned")]),
    "Vector": (_Case.vector, 16, _routes(["host", "device"], KINDS) + [_UP] * 6),
    "Mirror": (_Case.mirror, 12, [("pinned", "device"), ("device", "pinned")]),
    "Field": (_Case.field, 16, [(kind, kind) for kind in KINDS] + [_WITHIN] * 4 + [_UP] * 7),
    "load": (_Case.load, 12, [_UP]),
    "pickle": (_Case.pickle, 12, [_WITHIN, _WITHIN, ("host", "host")]),
}

# The interface, the route, and the range of sizes.
_EXTREMES = [
    ("copy", _UP, LEAST_BYTES, LEAST_BYTES),
    *(
        (interface, route, 2 * _MOST_ORDINARY_BYTES, 256 * MIB)
        for interface, route in [
            ("from_numpy", _UP),
            ("to_numpy", _DOWN),
            ("assignment", _WITHIN),
            ("copy_async", ("pinned", "device")),
            ("load", _UP),
        ]
    ),
    ("copy", _WITHIN, GIB, 2 * GIB),
    ("copy", _UP, GIB, 5 * GIB // 4),
    ("copy", _DOWN, 4 * GIB, 4 * GIB),
]


def _spread(random, least, most, count):
    """Return one size from each of `count` ranges that are equal on a logarithmic scale."""
    return [round(least * (most / least) ** ((i + random.random()) / count)) for i in range(count)]


def _plans(random):
    """Yield each case's interface, size and route."""
    for interface, (_, count, routes) in _INTERFACES.items():
        turns = itertools.cycle(random.sample(routes, len(routes)))
        sizes = _spread(random, LEAST_BYTES, _MOST_ORDINARY_BYTES, count)
        yield from zip(itertools.repeat(interface), sizes, turns)
    for interface, route, least, most in _EXTREMES:
        yield interface, *_spread(random, least, most, 1), route


def managed_bytes(work):
    return CALLERS * sum(side.parent_nbytes for side in work.operands if side.kind == "managed")


def _draw_row(random, number, interface, nbytes, route):
    draw = _INTERFACES[interface][0]
    work, words = draw(_Case(random, nbytes, *route))
    if managed_bytes(work) > MOST_MANAGED_BYTES:
        return _draw_row(random, number, interface, nbytes // 2, route)
    conditions = CONDITIONS if nbytes <= _MOST_ORDINARY_BYTES else (BACK_TO_BACK,)
    return Row(f"#{number:03} {interface}: {words}", work, None, conditions, interface)


def draw_sweep(seed):
    """Return the cases as a Table with no columns, since only their summary is shown."""
    random = Random(seed)
    plans = list(_plans(random))
    rows = [_draw_row(random, number, *plan) for number, plan in enumerate(plans)]
    return Table("Sweep", rows, columns=())
