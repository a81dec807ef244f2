"""What the benchmark needs from a library, and the two that are always there."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import NamedTuple

import numpy as np

import gpubuf as gb

from . import host_memory
from .operands import KINDS

OURS, PLAIN, EXPERT = "gpubuf", "plain", "expert"
# The name of every tier that times gpubuf starts with OURS.
KERNEL_ALONE, UPLOAD_ALONE = f"{OURS}, kernel alone", f"{OURS}, upload alone"


def ours_into(peer):
    """Return the tier of gpubuf's copies into a peer's arrays."""
    return f"{OURS} into {peer}"


def start_future(dst, src):
    return gb.copy_async(dst, src).result


class Way(NamedTuple):
    """One way for a library to do a row's work. Unless noted, `call` also waits for it."""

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
    share: Callable  # Views another library's array without a copy.

    def allocate(self, operand):
        """Return an uninitialised parent array for `operand`."""
        raise NotImplementedError

    def allocator(self, operand):
        """Return what allocates such an array again and again."""
        return partial(self.allocate, operand)

    def wait(self):
        """Wait for what the library's calls have queued."""

    def prepare(self, copies):
        """Do ahead of time whatever would slow the first run of each Copy."""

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

    def expose(self, arrays):
        """Put the library's own arrays within the reach of other libraries."""

    def copy_ways(self, work):
        """`call(dst, src)`; if `work.allocates`, `dst` is None and the result is returned."""
        return ()

    def _allocating_ways(self, work):
        """Do a Copy that allocates as an allocation, and then a copy into that."""
        allocate = self.allocator(work.dst)
        copier = self if work.involves_device else NumPy()

        def allocate_and_copy(copy, _, src):
            dst = allocate()
            copy(dst, src)
            return dst

        for way in copier.copy_ways(replace(work, allocates=False)):
            yield way._replace(name=f"empty, {way.name}", call=partial(allocate_and_copy, way.call))

    def queueing_way(self, work):
        """`call(dst, src)` puts a copy on a stream, and returns a function that waits for it.

        If the host is involved, that is a new side stream.
        """
        raise NotImplementedError

    def starting_way(self, work):
        """The same, by whatever means gives control back soonest."""
        return self.queueing_way(work)

    def fill_ways(self, work):
        """`call(dst, value)`."""
        return ()

    def unfinished_ways(self, work):
        """`call(dst, src)` does a Copy, which may need `wait` to complete it."""
        return ()

    def pairs_ways(self, work):
        """`call(dsts, srcs)` does a Copy for each pair, in order."""
        wait = self.wait

        def copy_each(copy, dsts, srcs):
            for dst, src in zip(dsts, srcs, strict=True):
                copy(dst, src)
            wait()

        for way in self.unfinished_ways(work):
            yield way._replace(name=f"{way.name} each", call=partial(copy_each, way.call))

    def stacking_ways(self, work):
        """`call(None, arrays)` returns the stack of a Batch."""
        allocate = self.allocator(work.stack)

        def fill_rows(copy_pairs, _, arrays):
            stack = allocate()
            copy_pairs(stack, arrays)
            return stack

        for way in self.pairs_ways(work.copy):
            yield way._replace(call=partial(fill_rows, way.call))

    def batch_ways(self, work):
        return self.stacking_ways(work) if work.stacks else self.pairs_ways(work.copy)

    def allocation_ways(self, kind):
        """`call` is an expression in `shape`, `dtype`, `nbytes` and `allocation_names()`."""
        return ()

    def allocation_names(self, dtype):
        return {}

    def pinning_ways(self):
        """`call(operand)` returns newly page-locked memory."""
        return ()

    def pinning_in_place_ways(self):
        """`call(array)` is a context manager, inside which a NumPy array is page-locked."""
        return ()

    def loading_ways(self):
        """`call(path)` returns a .npy file's array on the device."""
        return ()


class NumPy(Library):
    name = "NumPy"
    version = np.__version__
    kinds = ("host", "pinned", "mapped")  # To the CPU, page-locked memory is like any other.
    share = staticmethod(np.from_dlpack)

    def allocate(self, operand):
        return np.empty(operand.parent_shape, operand.dtype)

    def write(self, array, values):
        host_memory.assign(array, values)

    def poison(self, array):
        host_memory.assign(array, host_memory.POISON)

    def copy_ways(self, work):
        dtype = work.dst.dtype
        if not work.allocates:
            yield Way(PLAIN, "copyto", np.copyto)
        elif work.dst.kind == "host":
            yield Way(PLAIN, "astype", lambda _, src: src.astype(dtype, "C"))

    unfinished_ways = copy_ways

    def queueing_way(self, work):
        submit = host_memory.threads.submit
        return Way(PLAIN, "copyto on a thread", lambda dst, src: submit(np.copyto, dst, src).result)

    def stacking_ways(self, work):
        dtype = work.stack.dtype
        yield Way(PLAIN, "array of the list", lambda _, arrays: np.array(arrays, dtype))

    def fill_ways(self, work):
        yield Way(PLAIN, "fill", np.ndarray.fill)


class Gpubuf(Library):
    """A Buffer is exposed only where a row says so, since its copies then wait for the device."""

    name = "gpubuf"
    # A build that is run in place has no metadata.
    version = next((found.version for found in metadata.distributions(name="gpubuf")), None)
    tier = OURS
    kinds = KINDS
    share = staticmethod(gb.wrap)

    def allocate(self, operand):
        return gb.empty(operand.parent_shape, operand.dtype, kind=operand.kind)

    def write(self, array, values):
        gb.copy(array, values)

    def read(self, array, out):
        array.to_numpy(out)

    def trim(self):
        gb.trim()

    def expose(self, arrays):
        for array in arrays:
            _ = array.ptr

    def copy_ways(self, work):
        if not work.allocates:
            yield Way(OURS, "copy", gb.copy)
        elif work.dst.on_device:
            yield Way(OURS, "from_numpy", lambda _, src: gb.from_numpy(src))
        else:
            yield Way(OURS, "to_numpy", lambda _, src: src.to_numpy())

    def queueing_way(self, work):
        stream = gb.Stream()
        wait = stream.synchronize

        def start(dst, src):
            gb.copy(dst, src, stream=stream)
            return wait

        return Way(OURS, "copy on a stream", start)

    def starting_way(self, work):
        return Way(OURS, "copy_async", start_future)

    def fill_ways(self, work):
        yield Way(OURS, "fill", gb.copy if work.dst.kind == "host" else gb.Buffer.fill)

    def pairs_ways(self, work):
        yield Way(OURS, "copy_many", lambda *lists: gb.copy_many(zip(*lists, strict=True)))

    def stacking_ways(self, work):
        dtype, kind = work.copy.new_dtype, work.stack.kind
        yield Way(OURS, "stack", lambda _, arrays: gb.stack(arrays, dtype, kind=kind))

    def allocation_ways(self, kind):
        placement = "" if kind == "device" else f", kind={kind!r}"
        yield Way(OURS, "empty", f"gb.empty(shape, dtype{placement})")

    def allocation_names(self, dtype):
        return {"gb": gb}

    def pinning_ways(self):
        yield Way(OURS, "empty", self.allocate)

    def pinning_in_place_ways(self):
        @contextmanager
        def pinning(array):
            buffer = gb.pin(array)
            yield
            del buffer
            gb.synchronize()  # The release alone never blocks, so it leaves the pages locked.

        yield Way(OURS, "pin", pinning)

    def loading_ways(self):
        yield Way(OURS, "load", gb.load)
