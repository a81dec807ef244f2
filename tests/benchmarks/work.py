"""The sorts of work that a row can ask for, and how each is set up, checked and timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

import gpubuf as gb

from .arrays import CopyArrays, destinations, owner, parent_holds, place, poison, take_turn, views
from .callers import CALLERS
from .ceilings import DEVICE_MEMORY, HOST_COPY, LINK_DOWN, LINK_UP
from .libraries import OURS, Way
from .operands import KIB, Operand
from .timing import QUICK_CALL_LOOPS, expression_sampler, time_call

_LEAST_BYTES_FOR_A_RATE = 64 * KIB
_FILL_VALUE = 7


class Trial(NamedTuple):
    """A Way with its operands. `is_right` runs it once, which also warms it up."""

    way: Way
    is_right: Callable[[], bool]
    sample: Callable[[], float]


class Work:
    """`operands` says what memory it uses, and `trials(library, memory)` yields its Trials."""

    nbytes = None  # What its rate counts, or None if it is reported as a time.
    copies = ()  # The Copies that it is made of, for libraries that prepare for them.

    @property
    def traffic(self):
        """The bytes that must pass each hardware ceiling."""
        return {}

    def contenders(self, libraries):
        """Return what `trials` is called with: the libraries that have every kind of memory."""
        kinds = {operand.kind for operand in self.operands}
        return [library for library in libraries if kinds.issubset(library.kinds)]


def in_rotation(call, *rotations):
    return lambda: time_call(call, *take_turn(*rotations))


@dataclass(frozen=True)
class Copy(Work):
    """Copy `src` into an existing `dst` or, if `allocates`, into a new one."""

    src: Operand
    dst: Operand
    allocates: bool = False

    @property
    def operands(self):
        return (self.src, self.dst)

    @property
    def copies(self):
        return (self,)

    @property
    def involves_device(self):
        return self.src.on_device or self.dst.on_device

    @property
    def converts(self):
        return self.src.dtype != self.dst.dtype

    @property
    def new_dtype(self):
        """The `dtype` argument of a call that allocates."""
        return self.dst.dtype if self.converts else None

    @property
    def allocates_by_default(self):
        """Whether the new array has the dtype, order and kind that a peer's plain call gives."""
        return not self.converts and not self.src.axes and self.dst.kind in ("host", "device")

    @property
    def broadcasts(self):
        return self.src.shape != self.dst.shape

    @property
    def nbytes(self):
        if self.src.on_device and self.dst.on_device:
            nbytes = self.src.nbytes + self.dst.nbytes
        else:
            nbytes = self.dst.size * self.src.dtype.itemsize
        return nbytes if nbytes >= _LEAST_BYTES_FOR_A_RATE else None

    @property
    def traffic(self):
        src, dst = self.src, self.dst
        if src.on_device and dst.on_device:
            return {DEVICE_MEMORY: src.nbytes + dst.nbytes}
        if not self.involves_device:
            return {HOST_COPY: (src.nbytes + dst.nbytes) // 2}
        link_bytes = src.size * min(src.dtype.itemsize, dst.dtype.itemsize)
        if dst.on_device:
            return {LINK_UP: link_bytes, DEVICE_MEMORY: dst.nbytes}
        return {LINK_DOWN: link_bytes}

    def ways(self, library):
        return library.copy_ways(self)

    def trial(self, way, arrays):
        return Trial(way, partial(arrays.is_right, way), partial(arrays.sample, way))

    def trials(self, library, memory):
        if ways := list(self.ways(library)):
            arrays = CopyArrays(self, library, memory)
            yield from (self.trial(way, arrays) for way in ways)


@dataclass(frozen=True)
class Fill(Work):
    dst: Operand

    @property
    def operands(self):
        return (self.dst,)

    @property
    def nbytes(self):
        return self.dst.nbytes

    @property
    def traffic(self):
        # The host's ceiling counts a byte read and written once; the device's counts it twice.
        return {DEVICE_MEMORY: self.nbytes} if self.dst.on_device else {HOST_COPY: self.nbytes // 2}

    def trials(self, library, memory):
        ways = list(library.fill_ways(self))
        if not ways:
            return
        dst = self.dst
        parents = destinations(library, memory, dst, memory.rotation(dst.parent_nbytes))
        dsts = views(library, parents, dst)

        def is_right(call):
            poison(library, parents[0])
            call(dsts[0], _FILL_VALUE)
            return parent_holds(library, memory, parents[0], dst, _FILL_VALUE)

        for way in ways:
            sample = in_rotation(way.call, dsts, [_FILL_VALUE])
            yield Trial(way, partial(is_right, way.call), sample)


@dataclass(frozen=True)
class Batch(Work):
    """Do `copy` for `count` sources, into one new stack or, unless `stacks`, existing arrays."""

    count: int
    copy: Copy
    stacks: bool

    def _stacked(self, operand):
        return Operand(operand.kind, (self.count, *operand.parent_shape), operand.dtype)

    @property
    def stack(self):
        return self._stacked(self.copy.dst)

    @property
    def operands(self):
        return (self._stacked(self.copy.src), self.stack)

    @property
    def copies(self):
        return (self.copy,)

    @property
    def traffic(self):
        return {ceiling: self.count * nbytes for ceiling, nbytes in self.copy.traffic.items()}

    def _batches(self, arrays):
        return [arrays[start : start + self.count] for start in range(0, len(arrays), self.count)]

    def trials(self, library, memory):
        ways = list(library.batch_ways(self))
        if not ways:
            return
        src, dst = self.copy.operands
        turns = memory.rotation(self.count * src.parent_nbytes)
        values = memory.sources(src, self.count * turns)
        srcs = self._batches(views(library, [place(library, src, each) for each in values], src))
        parents, dsts = [], [None]
        if not self.stacks:
            parents = destinations(library, memory, dst, self.count * min(turns, CALLERS))
            dsts = self._batches(views(library, parents, dst))

        def is_right(call):
            batch, sent = take_turn(srcs, self._batches(values))
            expected = [src.view_of(each) for each in sent]
            if self.stacks:
                stack = call(None, batch)
                return parent_holds(library, memory, stack, self.stack, np.stack(expected))
            poison(library, *parents[: self.count])
            call(dsts[0], batch)
            pairs = zip(parents[: self.count], expected, strict=True)
            return all(parent_holds(library, memory, parent, dst, each) for parent, each in pairs)

        for way in ways:
            yield Trial(way, partial(is_right, way.call), in_rotation(way.call, dsts, srcs))


@dataclass(frozen=True)
class Allocate(Work):
    """Allocate and release an array whose memory the library has cached."""

    array: Operand

    @property
    def operands(self):
        return (self.array,)

    def trials(self, library, memory):
        array = self.array
        names = {"shape": array.shape, "dtype": array.dtype, "nbytes": array.nbytes}
        names |= library.allocation_names(array.dtype)

        def is_right(expression):
            result = eval(expression, names)
            sized = result if hasattr(result, "nbytes") else memoryview(result)
            return sized.nbytes >= array.nbytes

        for way in library.allocation_ways(array.kind):
            yield Trial(way, partial(is_right, way.call), expression_sampler(way.call, names))


@dataclass(frozen=True)
class Pin(Work):
    """Allocate page-locked memory with nothing cached."""

    array: Operand

    @property
    def operands(self):
        return (self.array,)

    def trials(self, library, memory):
        (values,) = memory.sources(self.array, 1)

        def is_right(call):
            pinned = call(self.array)
            owner(library, pinned).write(pinned, values)
            return parent_holds(library, memory, pinned, self.array, values)

        def sample(call):
            library.trim()
            return time_call(call, self.array)

        for way in library.pinning_ways():
            yield Trial(way, partial(is_right, way.call), partial(sample, way.call))


@dataclass(frozen=True)
class Slice(Work):
    """Take the view `array[index]`, with the index spelt as it would be in a program."""

    array: Operand
    index: str

    @property
    def operands(self):
        return (self.array,)

    def trials(self, library, memory):
        (values,) = memory.sources(self.array, 1)
        expression = f"array[{self.index}]"
        names = {"array": place(library, self.array, values)}

        def is_right():
            expected = eval(expression, {"array": values})
            view = replace(self.array, parent_shape=expected.shape)
            return parent_holds(library, memory, eval(expression, names), view, expected)

        yield Trial(
            Way(library.tier, "index", expression), is_right, expression_sampler(expression, names)
        )


@dataclass(frozen=True)
class Find(Work):
    """Look up a random address among `count` live arrays. No peer has such a call."""

    count: int
    array: Operand

    @property
    def operands(self):
        return (self.array,)

    def contenders(self, libraries):
        return [library for library in libraries if library.tier == OURS]

    def trials(self, library, memory):
        arrays = [library.allocate(self.array) for _ in range(self.count)]
        starts = np.array([array.ptr for array in arrays])
        generator = np.random.default_rng(0)

        def draw():
            """Return new starts and an address after each, lest the CPU's caches learn them."""
            chosen = generator.choice(starts, QUICK_CALL_LOOPS)
            offsets = generator.integers(self.array.nbytes, size=QUICK_CALL_LOOPS)
            return chosen.tolist(), (chosen + offsets).tolist()

        def is_right():
            chosen, addresses = draw()
            return [found and found.ptr for found in map(gb.find, addresses)] == chosen

        def find_each(addresses):
            for address in addresses:
                gb.find(address)

        def sample():
            return time_call(find_each, draw()[1]) / QUICK_CALL_LOOPS

        yield Trial(Way(OURS, "find", find_each), is_right, sample)
