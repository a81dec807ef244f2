"""The sorts of work that involve streams, futures, or another library's arrays."""

import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import gpubuf as gb

from .arrays import CopyArrays, owner, parent_holds
from .ceilings import LINK_BOTH_WAYS
from .host_memory import threads
from .libraries import (
    EXPERT,
    KERNEL_ALONE,
    OURS,
    UPLOAD_ALONE,
    Gpubuf,
    Library,
    Way,
    ours_into,
    start_future,
)
from .operands import Operand
from .timing import QUICK_CALL_LOOPS, expression_sampler, time_call
from .work import Copy, Trial, Work


def completed(starting):
    """Make an ordinary Way of one that only starts its copy."""
    start = starting.call
    return starting._replace(call=lambda dst, src: start(dst, src)())


def _ordinary_ways(library, work):
    return (way for way in library.copy_ways(work) if way.tier != EXPERT)


def _by_gpubuf(library, name, call):
    """Make a Way of a gpubuf call on the arrays of `library`."""
    if library.tier == OURS:
        return Way(OURS, name, call)
    return Way(ours_into(library.name), f"array by gb.{name}", call)


class IntoEach(Copy):
    """`gb.copy` into every library's arrays, beside the peers' ordinary calls."""

    def our_way(self, library):
        return _by_gpubuf(library, "copy", gb.copy)

    def ways(self, library):
        yield self.our_way(library)
        if library.tier != OURS:
            yield from _ordinary_ways(library, self)


class Awaited(IntoEach):
    """The same with `copy_async`, until its result is there."""

    nbytes = None

    def our_way(self, library):
        return _by_gpubuf(library, "copy_async", lambda dst, src: gb.copy_async(dst, src).result())


class Started(Copy):
    """A copy that runs in the background, timed only until its call returns."""

    nbytes = None
    traffic = Work.traffic

    def ways(self, library):
        yield _by_gpubuf(library, "copy_async", start_future)
        if library.tier != OURS:
            yield library.starting_way(self)

    def trial(self, way, arrays):
        def sample():
            dst, src = arrays.next_pair()
            start = time.perf_counter()
            wait = way.call(dst, src)
            seconds = time.perf_counter() - start
            wait()
            return seconds

        return Trial(way, partial(arrays.is_right, completed(way)), sample)


class Queued(Copy):
    """One of many small copies that are queued on a stream, and waited for together."""

    traffic = Work.traffic

    def ways(self, library):
        yield library.queueing_way(self)

    def trial(self, way, arrays):
        def queue_many(start, dst, src):
            for _ in range(QUICK_CALL_LOOPS):
                wait = start(dst, src)
            wait()

        def sample():
            return time_call(queue_many, way.call, *arrays.next_pair()) / QUICK_CALL_LOOPS

        return Trial(way, partial(arrays.is_right, completed(way)), sample)


@dataclass(frozen=True)
class Hidden(Work):
    """An upload while the GPU is busy: into a new array, or else on a side stream.

    The same kernel keeps the GPU busy for every library. It is gpubuf's copy `kernel`, queued
    `launches` times on a stream of its own.
    """

    upload: Copy
    kernel: Copy
    launches: int

    @property
    def operands(self):
        return (*self.upload.operands, *self.kernel.operands)

    def _upload_ways(self, library):
        if self.upload.allocates:
            return _ordinary_ways(library, self.upload)
        return [completed(library.queueing_way(self.upload))]

    def trials(self, library, memory):
        uploads = CopyArrays(self.upload, library, memory)
        if not self.upload.allocates:
            library.expose(uploads.dsts)
        kernels = CopyArrays(self.kernel, Gpubuf(), memory)
        kernel_pair = kernels.next_pair()
        launch = Gpubuf().queueing_way(self.kernel).call

        def start_kernel(dst, src):
            for _ in range(self.launches):
                wait = launch(dst, src)
            return wait

        def together(upload, dst, src):
            wait = start_kernel(*kernel_pair)
            result = upload(dst, src)
            wait()
            return result

        for way in self._upload_ways(library):
            if way.tier == OURS:
                kernel_alone = completed(Way(KERNEL_ALONE, "kernel alone", start_kernel))
                yield self.kernel.trial(kernel_alone, kernels)
                yield self.upload.trial(Way(UPLOAD_ALONE, "upload alone", way.call), uploads)
            yield self.upload.trial(way._replace(call=partial(together, way.call)), uploads)


@dataclass(frozen=True)
class Duplex(Work):
    """An upload and a download at once. The rate counts both."""

    upload: Copy
    download: Copy

    @property
    def operands(self):
        return (*self.upload.operands, *self.download.operands)

    @property
    def nbytes(self):
        return self.upload.src.nbytes + self.download.src.nbytes

    @property
    def traffic(self):
        return {LINK_BOTH_WAYS: self.nbytes}

    def _ways(self, library):
        up, down = library.starting_way(self.upload), library.starting_way(self.download)

        def start_both(up_pair, down_pair):
            for wait in [up.call(*up_pair), down.call(*down_pair)]:
                wait()

        def from_two_threads(up_pair, down_pair):
            uploading = threads.submit(lambda: up.call(*up_pair)())
            down.call(*down_pair)()
            uploading.result()

        yield Way(up.tier, f"{up.name}, twice", start_both)
        # The driver holds the calling thread for the length of a pageable copy.
        if library.tier != OURS and self.upload.src.kind == "host":
            yield Way(EXPERT, f"{up.name}, from two threads", from_two_threads)

    def trials(self, library, memory):
        uploads = CopyArrays(self.upload, library, memory)
        downloads = CopyArrays(self.download, library, memory)

        def is_right(call):
            up_pair, uploaded = uploads.poisoned_pair()
            down_pair, downloaded = downloads.poisoned_pair()
            call(up_pair, down_pair)
            return downloaded() and uploaded()  # The second check overwrites the download.

        def sample(call):
            return time_call(call, uploads.next_pair(), downloads.next_pair())

        for way in self._ways(library):
            yield Trial(way, partial(is_right, way.call), partial(sample, way.call))


class _Exchangers(NamedTuple):
    name: str
    tier: str
    producer: Library
    consumer: Library


@dataclass(frozen=True)
class Exchange(Work):
    """View an array without copying it: one of `partner`'s or, if `exports`, in `partner`."""

    array: Operand
    partner: str
    exports: bool

    @property
    def operands(self):
        return (self.array,)

    def contenders(self, libraries):
        partner = next((library for library in libraries if library.name == self.partner), None)
        for library in super().contenders(libraries):
            if partner not in (None, library):
                sides = (library, partner) if self.exports else (partner, library)
                yield _Exchangers(library.name, library.tier, *sides)

    def trials(self, exchangers, memory):
        _, tier, producer, consumer = exchangers
        (values,) = memory.sources(self.array, 1)
        array = producer.allocate(self.array)
        names = {"array": array, "share": consumer.share}

        def is_right():
            view = consumer.share(array)
            owner(producer, array).write(array, values)  # Only now, so that a copy would miss it.
            return parent_holds(consumer, memory, view, self.array, values)

        way = Way(tier, f"{'to' if self.exports else 'from'} {self.partner}", "share(array)")
        yield Trial(way, is_right, expression_sampler(way.call, names))


@dataclass(frozen=True)
class PinInPlace(Work):
    """Page-lock an ordinary array, and undo that."""

    array: Operand

    @property
    def operands(self):
        return (self.array,)

    def trials(self, library, memory):
        (array,) = memory.sources(self.array, 1)

        def is_right(pinning):
            with pinning(array):
                kind_inside = gb.wrap(array).kind
                uploaded = gb.from_numpy(array)
            locked = kind_inside == "pinned" or uploaded.device == "cpu"
            undone = gb.wrap(array).kind == "host"
            intact = parent_holds(Gpubuf(), memory, uploaded, self.array, array)
            return locked and undone and intact

        def pin_and_undo(pinning):
            with pinning(array):
                pass

        for way in library.pinning_in_place_ways():
            sample = partial(time_call, pin_and_undo, way.call)
            yield Trial(way, partial(is_right, way.call), sample)
