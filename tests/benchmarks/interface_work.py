"""The work of each of gpubuf's interfaces, beside the calls with which a peer does the same job."""

import itertools
import pickle
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import gpubuf as gb

from .arrays import CopyArrays, parent_holds, place
from .libraries import OURS, PLAIN, NumPy, Way
from .operands import Operand
from .stream_work import completed
from .work import Copy, Trial, Work, in_rotation


class Interface(Copy):
    """A Copy that gpubuf does with `our_call()`, and the peers with `peer_ways(library)`."""

    name: str

    def peer_ways(self, library):
        return library.copy_ways(self)

    def ways(self, library):
        if library.tier == OURS:
            return [Way(OURS, self.name, self.our_call())]
        return self.peer_ways(library)


class FromNumpy(Interface):
    name = "from_numpy"

    def our_call(self):
        dtype, kind = self.new_dtype, self.dst.kind
        if kind == "device":
            return lambda _, src: gb.from_numpy(src, dtype)
        return lambda _, src: gb.from_numpy(src, dtype, kind=kind)


class ToNumpy(Interface):
    name = "to_numpy"

    def our_call(self):
        dtype = self.new_dtype
        if self.allocates:
            return lambda _, src: src.to_numpy(dtype=dtype)
        return lambda dst, src: src.to_numpy(dst)


class Assignment(Interface):
    name = "assignment"

    def our_call(self):
        def assign(dst, src):
            dst[...] = src

        return assign


class CopyAsync(Interface):
    """Start a copy, and wait for it."""

    name = "copy_async"

    def our_call(self):
        return lambda dst, src: gb.copy_async(dst, src).result()

    def peer_ways(self, library):
        if self.involves_device:
            # Only a plain transfer has a call of its own; the rest are queued as they always are.
            is_transfer = self.src.is_whole and self.dst.is_whole and not self.converts
            if not is_transfer:
                return library.copy_ways(self)
        elif not isinstance(library, NumPy):
            return ()
        return [completed(library.queueing_way(self))]


@dataclass(frozen=True)
class Foreign(Copy):
    """`gb.copy` on the arrays of the peer `owner`."""

    owner: str = "PyTorch"

    def ways(self, library):
        if library.name == self.owner:
            yield Way(OURS, "arrays by gb.copy", gb.copy)
        if library.tier != OURS:
            yield from library.copy_ways(self)


class MapToRead(Interface):
    name = "map"

    def our_call(self):
        def read(_, src):
            with src.map("r") as array:
                return array

        return read


class MapToWrite(Interface):
    """Bring `dst` to the host, overwrite it there with `src`, and send it back."""

    name = "map"

    def our_call(self):
        def overwrite(dst, src):
            with dst.map("rw") as array:
                np.copyto(array, src)

        return overwrite

    @property
    def copies(self):
        on_host = self.dst.dense("host")
        return Copy(self.dst, on_host, allocates=True), Copy(on_host, self.dst)

    def peer_ways(self, library):
        def overwrite(download, upload, dst, src):
            array = download(None, dst)
            np.copyto(array, src)
            upload(dst, array)

        for down, up in itertools.product(*map(library.copy_ways, self.copies)):
            if down.tier == up.tier == PLAIN:
                yield Way(PLAIN, f"{down.name}, {up.name}", partial(overwrite, down.call, up.call))


class Pickle(Copy):
    """A round trip of an array through a pickle."""

    def trials(self, library, memory):
        if library.tier != OURS and self.src.on_device != ("device" in library.kinds):
            return
        wait = library.wait

        def round_trip(_, src):
            twin = pickle.loads(pickle.dumps(src, protocol=5))
            wait()
            return twin

        arrays = CopyArrays(self, library, memory)
        if library.tier == OURS and self.src.kind == "host":
            arrays.srcs = [gb.wrap(src) for src in arrays.srcs]
        yield self.trial(Way(library.tier, "pickle", round_trip), arrays)


class InContainer(Interface):
    """A Copy for which gpubuf's side lies in containers, where the peers have plain arrays.

    `contain(arrays)` puts those among the operands, and `contents(dst, src)` views the result.
    They start zeroed, and so need no poison.
    """

    def trials(self, library, memory):
        if library.tier != OURS:
            yield from super().trials(library, memory)
            return
        arrays = CopyArrays(Copy(self.src, self.dst.dense(self.dst.kind), True), library, memory)
        self.contain(arrays)
        (way,) = self.ways(library)

        def is_right():
            pair, arrived = arrays.poisoned_pair()
            way.call(*pair)
            return arrived(self.contents(*pair))

        yield Trial(way, is_right, partial(arrays.sample, way))


class VectorExtend(InContainer):
    """Append to an emptied Vector that has room."""

    name = "Vector.extend"

    def contain(self, arrays):
        (length, *item_shape), dst = self.dst.shape, self.dst
        arrays.dsts = [
            gb.Vector(length, dst.dtype, item_shape=item_shape, kind=dst.kind) for _ in arrays.srcs
        ]

    def contents(self, vector, _):
        return vector.data

    def our_call(self):
        def refill(vector, items):
            vector.clear()
            vector.extend(items)

        return refill

    def peer_ways(self, library):
        def append(copy, storage, items):
            copy(storage[: len(items)], items)

        return (way._replace(call=partial(append, way.call)) for way in library.copy_ways(self))


def _side(operand):
    return gb.Mirror.device if operand.on_device else gb.Mirror.host


class MirrorSwitch(InContainer):
    """Open a Mirror's `src` side for writing, and then its other side."""

    name = "Mirror"

    def contain(self, arrays):
        mirrors = [gb.Mirror(self.src.shape, self.src.dtype) for _ in arrays.srcs]
        for mirror, values in zip(mirrors, arrays.srcs, strict=True):
            with _side(self.src)(mirror) as side:
                gb.copy(side, values)
        arrays.srcs = mirrors

    def contents(self, _, mirror):
        with _side(self.dst)(mirror, "r") as side:
            return side

    def our_call(self):
        open_src, open_dst = _side(self.src), _side(self.dst)

        def switch(_, mirror):
            with open_src(mirror, "rw"):
                pass
            with open_dst(mirror, "r"):
                pass

        return switch


def with_ghosts(interior, width):
    """Return `interior` as a view of an array that has a layer of ghosts around it."""
    parent = replace(interior, parent_shape=tuple(n + 2 * width for n in interior.shape))
    return parent[(slice(width, -width),) * len(interior.shape)]


def _field(cells):
    return gb.Field(cells.shape, cells.dtype, ghost=cells.index[0].start, kind=cells.kind)


class FieldInterior(InContainer):
    """Set the interior of a Field, for which `dst` comes from `with_ghosts`."""

    name = "Field.interior"

    def contain(self, arrays):
        arrays.dsts = [_field(self.dst) for _ in arrays.srcs]

    def contents(self, field, _):
        return field.interior

    def our_call(self):
        return lambda field, src: gb.copy(field.interior, src)


@dataclass(frozen=True)
class FieldWrap(Work):
    """Fill the ghosts around `cells`, which come from `with_ghosts`, from the opposite sides."""

    cells: Operand

    @property
    def operands(self):
        return (self.cells,)

    @property
    def copies(self):
        """A peer's fewest: two slabs for each axis, with the ghosts of the axes before it."""
        width = self.cells.index[0].start
        ends = [np.s_[-2 * width : -width, :width], np.s_[width : 2 * width, -width:]]
        return [
            Copy(*(self.cells[(slice(None),) * axis + (part,)] for part in parts))
            for axis in range(len(self.cells.shape))
            for parts in ends
        ]

    def trials(self, library, memory):
        whole, copies = replace(self.cells, index=()), self.copies
        values = memory.sources(whole, memory.rotation(whole.nbytes))
        expected = np.pad(self.cells.view_of(values[0]), self.cells.index[0].start, "wrap")

        def trial(way, first_parent, *rotations):
            def is_right():
                way.call(*(rotation[0] for rotation in rotations))
                return parent_holds(library, memory, first_parent, whole, expected)

            return Trial(way, is_right, in_rotation(way.call, *rotations))

        if library.tier == OURS:
            fields = [_field(self.cells) for _ in values]
            for field, array in zip(fields, values, strict=True):
                library.write(field.data, array)
            yield trial(Way(OURS, "wrap_periodic", gb.Field.wrap_periodic), fields[0].data, fields)
            return
        for way in library.pairs_ways(copies[0]):
            parents = [place(library, whole, array.copy()) for array in values]
            dsts = [[library.view(parent, copy.dst) for copy in copies] for parent in parents]
            srcs = [[library.view(parent, copy.src) for copy in copies] for parent in parents]
            yield trial(way, parents[0], dsts, srcs)
