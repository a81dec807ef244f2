"""Random programs of allocations, views, copies, exports and drops, against a NumPy model.

The model does each step at once, so gpubuf agrees with it only if it keeps the five rules. Nothing
waits between steps: streams are held up for several steps at a time, and most reads are left
pending, to be compared later with what the model held when they were started.
"""

import sys
import weakref
from dataclasses import dataclass, field, replace

import foreign
import numpy as np
from holdings import is_live
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy_versions import DLPACK_IMPORTS_ARE_WRITABLE
from offers import DLPackOf, InterfaceOf
from stalling import stall_stream
from support import assert_identical, places, put, random_array

import gpubuf as gb

LABEL = "state machine"
HOLD_SECONDS = 0.005
HOST_VIEWS = [np.asarray, np.from_dlpack] if DLPACK_IMPORTS_ARE_WRITABLE else [np.asarray]
# Steps choose among the arrays that were used last, so that most of them meet pending work.
RECENT = 4
STREAMS_PER_DEVICE = 2

VIEWS = {
    "transposed": lambda array: array.T,
    "upper half": lambda array: array[: (len(array) + 1) // 2],
    "lower half": lambda array: array[len(array) // 2 :],
    "right half": lambda array: array[:, array.shape[1] // 2 :],
    "stepped": lambda array: array[::2, ::3],
    "reversed": lambda array: array[::-1, ::-1],
}

# A number stands for an array, a stream or a device, modulo how many there are.
arrays = st.integers(0, RECENT - 1)
streams = st.integers(0, 2 * STREAMS_PER_DEVICE - 1)
streams_or_none = st.sampled_from([None, None, 0, 0, 1, 1, 2, 3])
seldom = st.sampled_from([False, False, False, True])
# Few sizes, so that released memory is soon reused. Integers, so that every conversion is defined.
designs = st.fixed_dictionaries(
    {
        "place": places,
        "shape": st.sampled_from([(12, 40)] * 6 + [(40, 12), (1, 1), (65, 130), (300, 700)]),
        "dtype": st.sampled_from(["i4"] * 4 + ["u1", "i8"]),
        "pitched": st.booleans(),
        "device": st.sampled_from([0, 0, 1]),
    }
)


@dataclass
class Memory:
    """What all views and wraps of one allocation share."""

    design: dict
    # By stream, an Event behind the other library's latest work on this memory.
    foreign_work: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Array:
    """A Buffer or a NumPy array of two axes, and its model."""

    actual: object
    model: np.ndarray
    memory: Memory
    follows: object = None  # the Event of foreign work that was handed over with its import

    def view(self, take):
        return replace(self, actual=take(self.actual), model=take(self.model))

    def __getitem__(self, index):
        return self.view(lambda array: array[index])

    @property
    def buffer(self):
        return gb.wrap(self.actual)


def common_corners(dst, src):
    corner = tuple(map(slice, map(min, dst.model.shape, src.model.shape)))
    return dst[corner], src[corner]


def foreign_work_on(operands, stream):
    """The Events that are the caller's to follow, by rule 2. Rule 1 leaves none."""
    return [
        event
        for operand in operands
        for theirs, event in operand.memory.foreign_work.items()
        if stream not in (None, theirs) and event is not operand.follows
    ]


def follow_foreign_work(array, stream):
    for event in foreign_work_on([array], stream):
        stream.wait(event)


def suits_dlpack(buffer):
    return min(buffer.strides) > 0


def is_on_a_gpu(buffer):
    return buffer.device != "cpu"


@dataclass(frozen=True)
class Loan:
    """A contiguous Array that another library works on, on one of our streams."""

    array: Array
    stream: gb.Stream
    library: foreign.Stream

    def read(self):
        """Gives a function that finishes the read."""
        model = self.array.model
        seen = self.library.read(self._address(), model.nbytes).view(model.dtype)
        end = self._note_work()

        def finish():
            end.synchronize()
            return seen

        return finish

    def write(self):
        """Gives an Event behind the write."""
        model = self.array.model
        model[...] = random_array(model.shape, model.dtype)
        self.library.write(self._address(), model)
        return self._note_work()

    def _address(self):
        return self.array.buffer.ptr_for(self.stream)

    def _note_work(self):
        end = self.array.memory.foreign_work[self.stream] = self.stream.record()
        return end


def by_dlpack(buffer, stream):
    return gb.from_dlpack(DLPackOf(buffer), stream=stream)


def by_interface(buffer, stream):
    offer = InterfaceOf(buffer)
    offer.__cuda_array_interface__["stream"] = stream and stream.handle
    return gb.wrap(offer)


def by_pointer(buffer, _stream):
    return gb.from_pointer(
        buffer.ptr, buffer.shape, buffer.dtype, strides=buffer.strides, owner=buffer
    )


def exports_of(buffer):
    """The ways in which this Buffer can be exported and taken in again."""
    ways = [by_pointer]
    if suits_dlpack(buffer):
        ways.append(by_dlpack)
    if is_on_a_gpu(buffer) and buffer.kind != "pinned":
        ways.append(by_interface)
    return ways


class Program(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.gpus = [info.device for info in gb.devices() if info.device != "cpu"][:2]
        self.devices = self.gpus or ["cpu"]
        self.streams = [gb.Stream(each) for each in self.devices for _ in range(STREAMS_PER_DEVICE)]
        self.arrays = []  # the one that was used last comes first
        self.reads = []  # a function that finishes each pending read, and what it has to give
        self.stalls = []
        self.wraps = 0
        self.owners = []  # a weak reference to each NumPy array that gpubuf was lent

    def use(self, number):
        self.arrays.insert(0, self.arrays.pop(number % len(self.arrays)))
        return self.arrays[0]

    def use_pair(self, dst, src):
        return common_corners(self.use(dst), self.use(src))

    def add_alias(self, array, alias, follows=None):
        self.arrays.insert(0, replace(array, actual=alias, follows=follows))
        self.wraps += 1

    def stream(self, number, held=False):
        """That stream or None. What is queued on a `held` one starts a few steps later."""
        if number is None:
            return None
        stream = self.streams[number % len(self.streams)]
        if held and self.gpus:
            self.stalls.append(stall_stream(stream))
            self.stalls[-1].release_after(HOLD_SECONDS)
        return stream

    @initialize(first=designs, second=designs)
    def start(self, first, second):
        self.allocate(first, None)
        self.allocate(second, None)

    @rule(design=designs, stream=streams_or_none)
    def allocate(self, design, stream):
        values = random_array(design["shape"], design["dtype"])
        device = self.devices[design["device"] % len(self.devices)]
        placement = {"device": device, "pitched": design["pitched"], "label": LABEL}
        actual = put(values, design["place"], stream=self.stream(stream), **placement)
        if design["place"] == "numpy":
            self.owners.append(weakref.ref(actual))
        self.arrays.insert(0, Array(actual, values, Memory(design)))

    @rule(array=arrays, name=st.sampled_from(list(VIEWS)))
    def view(self, array, name):
        self.arrays.insert(0, self.use(array).view(VIEWS[name]))

    @rule(array=arrays, way=st.integers(0, 2), stream=streams_or_none)
    def export_and_wrap(self, array, way, stream):
        array = self.use(array)
        ways = exports_of(array.buffer)
        self.add_alias(array, ways[way % len(ways)](array.buffer, self.stream(stream)))

    @rule(array=arrays, make_view=st.sampled_from(HOST_VIEWS))
    def view_on_the_host(self, array, make_view):
        """The view is read only now. Later on, only gpubuf knows what is pending on it."""
        array = self.use(array)
        buffer = array.buffer
        if buffer.kind != "device":
            view = make_view(buffer) if suits_dlpack(buffer) else np.asarray(buffer)
            assert_identical(view, array.model, "in a new host view")
            self.add_alias(array, view)

    @rule(array=arrays)
    def pin(self, array):
        """Only whole allocations, since the driver may refuse a pin that overlaps another."""
        array = self.use(array)
        design = array.memory.design
        if design["place"] in ("numpy", "host") and array.model.size == np.prod(design["shape"]):
            self.add_alias(array, gb.pin(array.actual))

    @rule(dst=arrays, src=arrays, stream=streams_or_none, held=st.booleans())
    def copy(self, dst, src, stream, held):
        self.transfer(gb.copy, *self.use_pair(dst, src), self.stream(stream, held))

    @rule(dst=arrays, src=arrays, stream=streams_or_none, held=st.booleans())
    def copy_async(self, dst, src, stream, held):
        self.transfer(gb.copy_async, *self.use_pair(dst, src), self.stream(stream, held))

    @rule(dst=arrays, src=arrays, gate=streams)
    def copy_async_behind_a_gate(self, dst, src, gate):
        """Leaves the copy to a thread of gpubuf's, which cannot start it yet."""
        opened = self.stream(gate, held=True).record()
        self.transfer(gb.copy_async, *self.use_pair(dst, src), None, after=[opened])

    @staticmethod
    def transfer(call, dst, src, stream, after=()):
        after = [*after, *foreign_work_on([dst, src], stream)]
        call(dst.actual, src.actual, casting="unsafe", stream=stream, after=after)
        dst.model[...] = src.model.copy()

    @rule(
        pairs=st.lists(st.tuples(arrays, arrays), min_size=1, max_size=3),
        rows=st.sampled_from([1, 2, 12]),
        stream=streams_or_none,
        held=st.booleans(),
    )
    def copy_many(self, pairs, rows, stream, held):
        corners = [self.use_pair(*pair) for pair in pairs]
        pieces = [
            (dst[row], src[row]) for dst, src in corners for row in range(min(rows, len(dst.model)))
        ]
        stream = self.stream(stream, held)
        after = foreign_work_on([side for pair in corners for side in pair], stream)
        actual_pieces = [(dst.actual, src.actual) for dst, src in pieces]
        gb.copy_many(actual_pieces, casting="unsafe", stream=stream, after=after)
        for dst, src in pieces:
            dst.model[...] = src.model.copy()

    @rule(array=arrays, stream=streams_or_none, held=st.booleans())
    def fill(self, array, stream, held):
        array, stream = self.use(array), self.stream(stream, held)
        value = random_array((), array.model.dtype)[()]
        follow_foreign_work(array, stream)
        array.buffer.fill(value, stream=stream)
        array.model.fill(value)

    def lend(self, array, stream, held):
        """The first row or else the first item, a stream of its GPU, and the other library there.

        None for memory that no GPU reaches.
        """
        run = array[:1] if array.buffer[:1].c_contiguous else array[:1, :1]
        if not is_on_a_gpu(run.buffer):
            return None
        gpu = self.gpus.index(run.buffer.device)
        stream = self.stream(gpu * STREAMS_PER_DEVICE + stream % STREAMS_PER_DEVICE, held)
        follow_foreign_work(run, stream)
        return Loan(run, stream, foreign.Stream(gpu, stream.handle))

    @precondition(lambda self: self.gpus)
    @rule(array=arrays, stream=streams, held=st.booleans(), then_drop=seldom)
    def start_a_foreign_read(self, array, stream, held, then_drop):
        if loan := self.lend(self.use(array), stream, held):
            self.reads.append((loan.read(), loan.array.model.flatten()))
        del loan
        if then_drop:
            self.drop(0, with_its_aliases=True, then_trim=True)

    @precondition(lambda self: self.gpus)
    @rule(
        array=arrays,
        stream=streams,
        held=st.booleans(),
        way_back=st.sampled_from([None, by_dlpack, by_interface]),
        reader=streams,
    )
    def start_a_foreign_write(self, array, stream, held, way_back, reader):
        """The library may hand the array back at once, and its pending write along with it."""
        if loan := self.lend(self.use(array), stream, held):
            written = loan.write()
            if way_back and loan.array.buffer.kind in ("device", "managed"):
                alias = way_back(loan.array.buffer, loan.stream)
                self.add_alias(loan.array, alias, follows=written)
                self.start_a_read(0, reader, held=False)

    @rule(array=arrays, stream=streams_or_none)
    def read(self, array, stream):
        array, stream = self.use(array), self.stream(stream)
        follow_foreign_work(array, stream)
        assert_identical(array.buffer.to_numpy(stream=stream), array.model)

    @rule(array=arrays, stream=streams_or_none, held=st.booleans())
    def start_a_read(self, array, stream, held):
        """Into memory to which a stream can copy without blocking the caller."""
        array = self.use(array)
        device = array.buffer.device if is_on_a_gpu(array.buffer) else None
        seen = gb.empty_like(array.model, kind="device", device=device, label=LABEL)
        stream = self.stream(stream, held)
        gb.copy_async(seen, array.actual, stream=stream, after=foreign_work_on([array], stream))
        self.reads.append((seen.to_numpy, array.model.copy()))

    # No precondition, since what is drawn must not depend on timing, as the end of a pin does.
    @rule()
    def finish_a_read(self):
        if self.reads:
            finish, expected = self.reads.pop(0)
            assert_identical(finish(), expected, "in a read that was left pending")

    @rule(array=arrays, with_its_aliases=st.booleans(), then_trim=seldom)
    def drop(self, array, with_its_aliases, then_trim):
        """Allocates the like at once, which overwrites memory that was released too soon."""
        memory = self.use(array).memory
        del self.arrays[0]
        if with_its_aliases:
            self.arrays = [each for each in self.arrays if each.memory is not memory]
        if then_trim:
            gb.trim()
        self.allocate(memory.design, None)

    @rule(scope=st.sampled_from(["stream", "device", "everything"]), stream=streams)
    def synchronize(self, scope, stream):
        if scope == "stream":
            self.stream(stream).synchronize()
        else:
            gb.synchronize(self.stream(stream).device if scope == "device" else None)

    def teardown(self):
        # After an exception, its traceback holds arrays, and a second failure would hide it.
        completed = sys.exception() is None
        try:
            if completed:
                self.read_everything()
        finally:
            self.arrays.clear()
            self.reads.clear()
            # A wrap of a wrap is set aside only once its holder has been reclaimed.
            for _ in range(1 + self.wraps):
                gb.synchronize()
            for stall in self.stalls:
                stall.close()
        if completed:
            assert not is_live(LABEL), gb.report(detail=True)
            assert all(owner() is None for owner in self.owners)

    def read_everything(self):
        for array in self.arrays:
            assert_identical(array.buffer, array.model, "at the end")
        while self.reads:
            self.finish_a_read()


def test_any_program_agrees_with_the_model():
    run_state_machine_as_test(Program)
