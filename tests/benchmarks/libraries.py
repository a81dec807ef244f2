"""What the benchmark needs from a library, and the two that are always there."""

from collections.abc import Callable
from importlib import metadata
from typing import NamedTuple

import numpy as np

import gpubuf as gb

from . import host_memory

OURS, PLAIN, EXPERT = "gpubuf", "plain", "expert"


class Way(NamedTuple):
    """One way for a library to do a row's work. `call` returns only when the work is complete."""

    tier: str
    name: str
    call: Callable | str
    takes_parent: bool = False  # It is given the source's parent, and takes the view itself.


class Library:
    """Arrays in a library's own memory, and its ways to do each sort of work: by default, none."""

    name: str
    version: str
    tier = PLAIN  # That of its ordinary calls.
    kinds = ()

    def allocate(self, operand):
        """Return an uninitialised parent array for `operand`."""
        raise NotImplementedError

    def write(self, array, values):
        """Set one of the library's own arrays from a NumPy array."""
        raise NotImplementedError

    def read(self, array, out):
        """Copy one of the library's own arrays into a NumPy array."""
        raise NotImplementedError

    def poison(self, array):
        array.fill(host_memory.POISON)

    def view(self, parent, operand):
        return operand.view_of(parent)

    def trim(self):
        """Give up cached memory."""

    def copy_ways(self, work):
        """`call(dst, src)`; if `work.allocates`, `dst` is None and the result is returned."""
        return ()

    def fill_ways(self, work):
        """`call(dst, value)`."""
        return ()

    def batch_ways(self, work):
        """`call(dsts, arrays)`; if `work.stacks`, `dsts` is None and the stack is returned."""
        return ()

    def allocation_ways(self, kind):
        """`call` is an expression in `shape`, `dtype`, `nbytes` and `allocation_names()`."""
        return ()

    def allocation_names(self, dtype):
        return {}

    def pinning_ways(self):
        """`call(operand)` returns newly page-locked memory."""
        return ()


class NumPy(Library):
    name = "NumPy"
    version = np.__version__
    kinds = ("host",)

    def write(self, array, values):
        host_memory.assign(array, values)

    def poison(self, array):
        host_memory.assign(array, host_memory.POISON)

    def copy_ways(self, work):
        yield Way(PLAIN, "copyto", np.copyto)

    def fill_ways(self, work):
        yield Way(PLAIN, "fill", np.ndarray.fill)


class Gpubuf(Library):
    """No Buffer is ever exposed here, so that no copy waits for the whole device."""

    name = "gpubuf"
    # A build that is run in place has no metadata.
    version = next((found.version for found in metadata.distributions(name="gpubuf")), None)
    tier = OURS
    kinds = ("host", "pinned", "device", "managed")

    def allocate(self, operand):
        return gb.empty(operand.parent_shape, operand.dtype, kind=operand.kind)

    def write(self, array, values):
        gb.copy(array, values)

    def read(self, array, out):
        array.to_numpy(out)

    def trim(self):
        gb.trim()

    def copy_ways(self, work):
        if not work.allocates:
            yield Way(OURS, "copy", gb.copy)
        elif work.dst.on_device:
            yield Way(OURS, "from_numpy", lambda _, src: gb.from_numpy(src))
        else:
            yield Way(OURS, "to_numpy", lambda _, src: src.to_numpy())

    def fill_ways(self, work):
        yield Way(OURS, "fill", gb.copy if work.dst.kind == "host" else gb.Buffer.fill)

    def batch_ways(self, work):
        if work.stacks:
            yield Way(OURS, "stack", lambda _, arrays: gb.stack(arrays))
        else:
            yield Way(OURS, "copy_many", lambda *lists: gb.copy_many(zip(*lists, strict=True)))

    def allocation_ways(self, kind):
        placement = "" if kind == "device" else f", kind={kind!r}"
        yield Way(OURS, "empty", f"gb.empty(shape, dtype{placement})")

    def allocation_names(self, dtype):
        return {"gb": gb}

    def pinning_ways(self):
        yield Way(OURS, "empty", self.allocate)
