"""What the threads of a soak do: short errands, each of which ends by verifying what it copied.

An *operation* is a call that copies, fills, views, wraps, pins or pickles an array, or launches a
kernel. The GIL limits their rate, so an errand makes no test data and compares only bytes.
"""

import mmap
import pickle
import queue
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from offers import DLPackOf

import gpubuf as gb

DTYPE = np.dtype("i4")
# Each holds every value of the noise exactly.
OTHER_DTYPES = tuple(map(np.dtype, ["i2", "u2", "i8", "f4", "f8", ">i4"]))
SHAPES = ((2, 2), (3, 5), (8, 8), (7, 33), (16, 32))
ROOM = (40, 66)  # holds any of those at every other row and column
LARGE_SHAPES = ((512, 512), (1000, 1031))
NOISE = np.random.default_rng(0).integers(2**15, size=2**21, dtype=DTYPE)
# Managed memory is far slower than the rest, so it comes up least.
KINDS = ("device", "device", "pinned", "mapped", "host") * 4 + ("managed",)


class WrongValueError(Exception):
    pass


def verify(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise WrongValueError(f"{actual!r} in place of {expected!r}")
    if actual.tobytes() != expected.tobytes():
        wrong = np.argwhere(actual != expected)
        raise WrongValueError(f"{len(wrong)} of {expected.size} items differ, from {wrong[0]} on")


class Errand(NamedTuple):
    run: Callable
    operations: int
    weight: int  # how often it is chosen, against the others


class Worker:
    """What one thread keeps for the whole soak."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.pick = self._random.choice
        self.streams = (gb.Stream(), gb.Stream())
        self.resident = gb.empty(ROOM, DTYPE, pitched=True)
        self.pinned = gb.empty(ROOM, DTYPE, kind="pinned")
        self.array = np.empty(ROOM, DTYPE)
        self.finished = queue.SimpleQueue()

    @property
    def operands(self):
        return *self.streams, self.resident, self.pinned, self.array

    def values(self, shapes=SHAPES):
        """A new window on the noise, so that what an earlier copy left behind is never right."""
        rows, columns = self.pick(shapes)
        start = self._random.getrandbits(19)
        return NOISE[start : start + rows * columns].reshape(rows, columns)

    def choose(self, errands, operations):
        """Errands at random, until they add up to that many operations."""
        deck = [errand for errand in errands for _ in range(errand.weight)]
        while operations > 0:
            errand = self.pick(deck)
            operations -= errand.operations
            yield errand

    def run(self, errand):
        errand.run(self)
        return errand.operations


def round_trip(worker):
    values = worker.values()
    verify(gb.from_numpy(values, kind=worker.pick(KINDS)).to_numpy(), values)


def round_trip_through_views(worker):
    values = worker.values()
    rows, columns = values.shape
    window = worker.resident[: 2 * rows : 2, 1 : 2 * columns : 2]
    gb.copy(window[::-1], values)
    verify(window.T.to_numpy(worker.array[:columns, :rows]), values[::-1].T)


def convert(worker):
    values, dtype = worker.values(), worker.pick(OTHER_DTYPES)
    verify(gb.from_numpy(values, dtype, pitched=True).to_numpy(dtype=DTYPE), values)


def fill_a_row(worker):
    expected, stream = worker.values().copy(), worker.pick(worker.streams)
    buffer = gb.from_numpy(expected)
    buffer[1].fill(expected[0, 0], stream=stream)
    expected[1] = expected[0, 0]
    verify(buffer.to_numpy(), expected)


def relay_between_streams(worker):
    """Each Buffer is dropped while the copy that reads it may still be pending."""
    values, (first, second) = worker.values(), worker.streams
    buffer = gb.from_numpy(values, stream=first)
    buffer = buffer.T.copy(stream=second)
    buffer = buffer[::-1].copy(stream=first, pitched=True)
    verify(buffer.to_numpy(stream=second), values.T[::-1])


def queue_page_locked_transfers(worker):
    values, (first, second) = worker.values(), worker.streams
    rows, columns = values.shape
    there, back = worker.pinned[:rows, :columns], worker.pinned[-rows:, :columns]
    buffer = gb.empty(values.shape, DTYPE)
    gb.copy(there, values)
    gb.copy_async(buffer, there, stream=first)
    verify(gb.copy_async(back, buffer, stream=second).result().to_numpy(), values)


def chain_futures(worker):
    values = worker.values()
    buffer = gb.empty(values.shape, DTYPE)
    gb.copy_async(buffer, values)
    verify(gb.copy_async(np.empty_like(values), buffer).result(), values)


def call_back(worker):
    values = worker.values()
    upload = gb.copy_async(gb.empty(values.shape, DTYPE), values)
    upload.add_done_callback(worker.finished.put)
    verify(worker.finished.get().result().to_numpy(), values)


def use_a_new_stream(worker):
    values, stream = worker.values(), gb.Stream()
    buffer, reversed_rows = gb.from_numpy(values), gb.empty(values.shape, DTYPE)
    gb.copy(reversed_rows, buffer[::-1], stream=stream)
    array = np.empty_like(values)
    gb.copy(array, reversed_rows, after=stream.record())
    verify(array, values[::-1])


def gather_and_scatter(worker):
    values = worker.values()
    buffer, array = gb.stack(list(values)), np.empty_like(values)
    gb.copy_many(zip(array, buffer, strict=True))
    verify(array, values)


def write_through_a_map(worker):
    values = worker.values()
    buffer = gb.zeros(values.shape, DTYPE)
    with buffer.map() as array:
        array += values
    verify(buffer.to_numpy(), values)


def view_on_the_host(worker):
    values = worker.values()
    buffer = gb.from_numpy(values).copy(kind=worker.pick(("pinned", "host")))
    verify(worker.pick((np.asarray, np.from_dlpack))(buffer), values)


def export_and_import(worker):
    values, stream = worker.values(), worker.pick(worker.streams)
    buffer = gb.from_numpy(values).copy(stream=stream)
    imported = gb.from_dlpack(DLPackOf(buffer))
    alias = gb.from_pointer(imported.ptr, values.shape, DTYPE, owner=imported)
    verify(alias.to_numpy(), values)


def pin(worker):
    """Pages of its own, since other libraries may stumble over a page that is partly locked."""
    values = worker.values()
    array = np.ndarray(values.shape, DTYPE, mmap.mmap(-1, values.nbytes))
    gb.copy_async(gb.pin(array), gb.from_numpy(values), stream=worker.streams[0]).result()
    verify(array, values)


def pickle_and_unpickle(worker):
    values = worker.values()
    buffer = gb.from_numpy(values, kind=worker.pick(KINDS))
    verify(pickle.loads(pickle.dumps(buffer, worker.pick((4, 5)))).to_numpy(), values)


def move_mebibytes(worker):
    values = worker.values(LARGE_SHAPES)
    buffer = gb.from_numpy(values, worker.pick((DTYPE, OTHER_DTYPES[0])), pitched=True)
    transposed = buffer.T.copy(stream=worker.streams[0])
    # Compared by NumPy, which lets go of the GIL for it.
    if not np.array_equal(transposed.T.to_numpy(dtype=DTYPE), values):
        raise WrongValueError(f"an array of {values.shape} came back changed")


ERRANDS = [
    Errand(round_trip, operations=2, weight=60),
    Errand(round_trip_through_views, operations=5, weight=50),
    Errand(convert, operations=2, weight=30),
    Errand(fill_a_row, operations=4, weight=20),
    Errand(relay_between_streams, operations=6, weight=40),
    Errand(queue_page_locked_transfers, operations=6, weight=15),
    Errand(chain_futures, operations=2, weight=8),
    Errand(call_back, operations=2, weight=3),
    Errand(use_a_new_stream, operations=4, weight=1),
    Errand(gather_and_scatter, operations=3, weight=8),
    Errand(write_through_a_map, operations=3, weight=5),
    Errand(view_on_the_host, operations=3, weight=5),
    Errand(export_and_import, operations=5, weight=10),
    Errand(pin, operations=3, weight=1),
    Errand(pickle_and_unpickle, operations=4, weight=4),
    Errand(move_mebibytes, operations=5, weight=1),
]
