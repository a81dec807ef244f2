"""Values that few parameters can make sense of."""

import functools
import itertools

import numpy as np
from numpy_versions import SURVIVES_SHRINKING_LISTS

import gpubuf as gb

PROTOCOLS = (
    *("__index__", "__bool__", "__float__", "__len__", "__iter__", "__array__", "__fspath__"),
    *("__dlpack__", "__dlpack_device__", "__cuda_stream__", "__cuda_array_interface__"),
)


class ProtocolError(Exception):
    """Raised by an argument's own code."""


def offering(protocol, answer):
    """An object whose `protocol` gives what `answer()` does."""

    def method(self, *args, **keywords):
        return answer()

    members = {protocol: property(method) if protocol.endswith("interface__") else method}
    if protocol.startswith("__dlpack"):
        members = {"__dlpack__": method, "__dlpack_device__": lambda self: (1, 0)} | members
    if protocol == "__len__":
        members["__getitem__"] = lambda self, index: (1, 1)[index]
    return type("Awkward", (), members)()


def nested_dtype(depth, *, copies=1):
    """One byte in records within records. Each has `copies` fields that lie over each other."""
    dtype = np.dtype("u1")
    names = [f"f{index}" for index in range(copies)]
    for _ in range(depth):
        dtype = np.dtype({"names": names, "formats": [dtype] * copies, "offsets": [0] * copies})
    return dtype


def _fail():
    raise ProtocolError


def _use_gpubuf():
    gb.trim()
    return gb.full((), 1).item()


class _UsesGpubufWhenDropped(np.ndarray):
    def __del__(self):
        _use_gpubuf()


def _list_that_empties_itself():
    entries = [1, 1]
    entries.insert(0, offering("__index__", lambda: entries.clear() or 1))
    return entries


def _list_that_holds_itself():
    entries = []
    entries.append(entries)
    return entries


_INTEGERS = (-1, 0, 2**31, 2**32 + 1, 2**62, 2**63 - 1, 2**63, -(2**63), 2**64, -(2**200))
_PLAIN = (
    *_INTEGERS,
    *((integer, integer) for integer in _INTEGERS),
    *(None, True, ..., 1.5, float("nan"), float("inf"), 1j, "", "\0", "\ud800", b"\xff", (), {}),
    *((0, 2**62, 2**62), (None,) * 65, (1,) * 65, [[1], [1, 2]], [(1, 2, 3)], range(2**62)),
    *(slice(None, None, 0), slice(2**70, -(2**70), -(2**63)), slice("a"), "O", "S", "V2147483647"),
)
_ANSWERS = {
    "raises": _fail,
    "gives text": lambda: "nonsense",
    "gives a huge integer": lambda: 2**100,
    "gives a huge pair": lambda: (2**62, -(2**62)),
    "calls gpubuf": _use_gpubuf,
}

# Each call makes the value anew, since using one may change it.
MAKERS = {
    **{f"{value!r:.60}": lambda value=value: value for value in _PLAIN},
    **{
        f"{protocol} {behaviour}": functools.partial(offering, protocol, answer)
        for protocol in PROTOCOLS
        for behaviour, answer in _ANSWERS.items()
    },
    "an object": object,
    "an integer too long to print": lambda: 10**5000,
    "an endless iterator": lambda: itertools.repeat(1),
    "a list that empties itself": _list_that_empties_itself,
    "a list that holds itself": _list_that_holds_itself,
    "a deep dtype": lambda: nested_dtype(100),
    "an array of a deep dtype": lambda: np.zeros((2, 3), nested_dtype(100)),
    "an empty array of huge items": lambda: np.empty(0, [("a", "V2147483000")]),
    "an array of objects": lambda: np.full((2, 3), None),
    "a huge broadcast": lambda: np.broadcast_to(np.uint8(1), (2**31, 2**31)),
    "an array whose __del__ calls gpubuf": lambda: np.ones((2, 3)).view(_UsesGpubufWhenDropped),
}
if not SURVIVES_SHRINKING_LISTS:
    del MAKERS["a list that empties itself"]
