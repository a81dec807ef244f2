"""Work that is pending when an array changes hands, in either direction."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import dlpack
import foreign
import numpy as np
import pytest
from dlpack import LegacyProducer, Producer, TableProducer
from foreign import LEGACY_STREAM, PER_THREAD_STREAM
from foreign_arrays import SHAPE, Allocator, Interface, needs_driver, read_on
from numpy_versions import HAS_DLPACK_1, needs
from stalling import stalled, with_own_queues
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = needs_driver


@contextlib.contextmanager
def pending_write(buffer):
    """Queues random values for a Buffer on a stalled stream. Gives them, the stall and a Future."""
    stream, values = gb.Stream(), random_array(buffer.shape, buffer.dtype)
    source = gb.from_numpy(values)
    with stalled(stream) as stall:
        yield values, stall, gb.copy_async(buffer, source, stream=stream)


@contextlib.contextmanager
def exported(buffer, **keywords):
    tensor = dlpack.consume(buffer.__dlpack__(max_version=(1, 0), **keywords))
    yield tensor
    dlpack.delete(tensor)


@pytest.mark.parametrize("number", [None, LEGACY_STREAM, PER_THREAD_STREAM, "handle"])
def test_an_export_holds_the_consumers_stream_back_and_not_the_host(foreign_stream, number):
    number = foreign_stream.handle if number == "handle" else number
    buffer = gb.zeros(SHAPE, "i4")
    with pending_write(buffer) as (values, stall, _), exported(buffer, stream=number) as tensor:
        stall.release_after()
        assert_identical(read_on(number or LEGACY_STREAM, tensor.data), values)


@pytest.mark.parametrize("kind", ["pinned", "mapped", "managed"])
def test_host_visible_kinds_take_a_stream_too(foreign_stream, kind):
    buffer = gb.zeros(SHAPE, "i4", kind=kind)
    with pending_write(buffer) as (values, stall, _):
        stall.release_after()
        with exported(buffer, stream=foreign_stream.handle) as tensor:
            foreign_stream.wait()
            assert foreign.bytes_at(tensor.data, values.nbytes).tobytes() == values.tobytes()


def test_an_exported_copy_is_made_after_pending_work(foreign_stream):
    buffer = gb.zeros(SHAPE, "i4")
    with pending_write(buffer) as (values, stall, _):
        stall.release_after()
        with exported(buffer, stream=foreign_stream.handle, copy=True) as tensor:
            assert_identical(read_on(foreign_stream.handle, tensor.data), values)


def test_an_export_waits_on_the_host_for_work_that_is_not_yet_queued(foreign_stream):
    buffer, values, gate = gb.zeros(SHAPE, "i4"), random_array(SHAPE, "i4"), gb.Stream()
    with stalled(gate) as stall:
        gb.copy_async(buffer, values, after=gate.record())
        stall.release_after()
        with exported(buffer, stream=foreign_stream.handle) as tensor:
            assert_identical(read_on(foreign_stream.handle, tensor.data), values)


def test_a_consumer_that_may_write_follows_a_pending_read(foreign_stream):
    values = random_array(SHAPE, "i4")
    buffer, seen, stream = gb.from_numpy(values), gb.empty(SHAPE, "i4"), gb.Stream()
    with stalled(stream) as stall:
        gb.copy(seen, buffer, stream=stream)
        with exported(buffer, stream=foreign_stream.handle) as tensor:
            foreign_stream.write(tensor.data, ~values)
            stall.release_after()
            foreign_stream.wait()
    assert_identical(seen, values)


@with_own_queues
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_stream_minus_one_waits_for_nothing(kind):
    buffer = gb.zeros(SHAPE, "i4", kind=kind)
    with pending_write(buffer) as (_, _, future), exported(buffer, stream=-1) as tensor:
        assert not read_on(LEGACY_STREAM, tensor.data).any()
        assert not future.done()


@needs(HAS_DLPACK_1)
@pytest.mark.parametrize(
    ("kind", "device"),
    [("pinned", None), ("mapped", None), ("managed", None), ("managed", "cpu"), ("device", "cpu")],
)
def test_numpy_finds_the_work_complete(kind, device):
    buffer = gb.zeros(SHAPE, "i4", kind=kind)
    with pending_write(buffer) as (values, stall, _):
        stall.release_after()
        assert_identical(np.from_dlpack(buffer, device=device), values)


@pytest.mark.parametrize("kind", ["device", "mapped", "managed"])
def test_the_array_interface_finds_the_work_complete(foreign_stream, kind):
    buffer = gb.zeros(SHAPE, "i4", kind=kind)
    with pending_write(buffer) as (values, stall, _):
        stall.release_after()
        address, _ = buffer.__cuda_array_interface__["data"]
        assert_identical(read_on(foreign_stream.handle, address), values)


@pytest.mark.parametrize("protocol", ["DLPack", "interface"])
def test_an_export_makes_later_calls_follow_the_consumers_work(foreign_stream, protocol):
    buffer, values = gb.zeros(SHAPE, "i4"), random_array(SHAPE, "i4")
    if protocol == "interface":
        address, _ = buffer.__cuda_array_interface__["data"]
    else:
        with exported(buffer, stream=-1) as tensor:
            address = tensor.data
    with stalled(foreign_stream) as stall:
        foreign_stream.write(address, values)
        stall.release_after()
        assert_identical(buffer, values)


@pytest.mark.parametrize("producer_type", [Producer, LegacyProducer])
@pytest.mark.parametrize("memory", ["host", "pinned", "device", "managed"])
def test_the_stream_that_a_producer_is_given(allocate, foreign_stream, producer_type, memory):
    producer, own = producer_type(allocate(memory)), gb.Stream()
    for stream in (None, 0, LEGACY_STREAM, PER_THREAD_STREAM, foreign_stream, own):
        gb.wrap(producer, stream=stream)
    on_gpu = memory in ("device", "managed")
    assert producer.streams == (
        [1, 1, 1, 2, foreign_stream.handle, own.handle] if on_gpu else [None] * 6
    )


READS = {
    "blocking": lambda dst, src, theirs: gb.copy(dst, src),
    "async": lambda dst, src, theirs: gb.copy_async(dst, src),
    "their stream": lambda dst, src, theirs: gb.copy(dst, src, stream=theirs),
    "another stream": lambda dst, src, theirs: gb.copy(dst, src, stream=gb.Stream()),
    "copy_many": lambda dst, src, theirs: gb.copy_many([(dst, src)], stream=gb.Stream()),
    "wrapped": lambda dst, src, theirs: gb.copy(dst, gb.wrap(src), stream=gb.Stream()),
    "wrapped for a third stream": lambda dst, src, theirs: gb.copy(
        dst, gb.wrap(src, stream=gb.Stream()), stream=gb.Stream()
    ),
}
OFFERS = {
    "DLPack": lambda array, stream: Producer(array),
    "legacy DLPack": lambda array, stream: LegacyProducer(array),
    "exchange API": lambda array, stream: TableProducer(array),
    "interface": lambda array, stream: Interface(array, stream=stream),
}


@pytest.fixture(params=OFFERS.values(), ids=OFFERS)
def offer(request, foreign_stream, monkeypatch):
    """Offers a ForeignArray as a library does that works on `foreign_stream`."""
    monkeypatch.setattr(Producer, "current_stream", foreign_stream.handle)
    return lambda array: request.param(array, foreign_stream.handle)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_follows_the_producers_work(allocate, foreign_stream, offer, read):
    array, update, dst = allocate("device"), random_array(SHAPE, "i4"), gb.empty(SHAPE, "i4")
    with stalled(foreign_stream) as stall:
        foreign_stream.write(array.ptr, update)
        stall.release_after()
        read(dst, offer(array), foreign_stream)
        assert_identical(dst, update)


def test_a_write_follows_the_producers_work(allocate, foreign_stream, offer):
    array, zeros, stream = allocate("device"), gb.zeros(SHAPE, "i4"), gb.Stream()
    with stalled(foreign_stream) as stall:
        seen = foreign_stream.read(array.ptr, array.model.nbytes)
        gb.copy(offer(array), zeros, stream=stream)
        stall.release_after()
        stream.synchronize()
    foreign_stream.wait()
    assert seen.tobytes() == array.model.tobytes()


def test_a_wrap_does_not_block_and_passes_the_wait_on(allocate, foreign_stream, offer):
    array, update, consumer = allocate("device"), random_array(SHAPE, "i4"), gb.Stream()
    with stalled(foreign_stream) as stall:
        foreign_stream.write(array.ptr, update)
        buffer = gb.wrap(offer(array))
        with exported(buffer, stream=consumer.handle) as tensor:
            stall.release_after()
            assert_identical(read_on(consumer.handle, tensor.data), update)


@pytest.mark.parametrize("number", [LEGACY_STREAM, PER_THREAD_STREAM, "handle"])
def test_an_interfaces_stream_is_waited_for_by_every_call(allocate, foreign_stream, number):
    number = foreign_stream.handle if number == "handle" else number
    array, update, dst = allocate("device"), random_array(SHAPE, "i4"), gb.empty(SHAPE, "i4")
    buffer = gb.wrap(Interface(array, stream=number))
    with stalled(number) as stall:
        # Queued after the wrap, which therefore cannot have covered it.
        foreign.Stream(handle=number).write(array.ptr, update)
        gb.copy(dst, buffer, stream=gb.Stream())
        stall.release_after()
        assert_identical(dst, update)


def test_an_interfaces_stream_is_held_back_by_a_queued_call(allocate, foreign_stream):
    array = allocate("device")
    with pending_write(gb.wrap(Interface(array, stream=foreign_stream.handle))) as (
        values,
        stall,
        _,
    ):
        stall.release_after()
        assert_identical(read_on(foreign_stream.handle, array.ptr), values)


ALIASES = {
    "DLPack": Producer,
    "interface": Interface,
    "pointer": lambda array: gb.from_pointer(array.ptr, array.model.shape, "i4"),
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_two_wraps_of_one_memory_share_their_pending_work(allocate, alias):
    array, dst = allocate("device"), gb.empty(SHAPE[1], "i4")
    with pending_write(gb.wrap(Interface(array))) as (values, stall, _):
        gb.copy(dst, alias(array[5]), stream=gb.Stream())
        stall.release_after()
        assert_identical(dst, values[5])


@with_own_queues
def test_wraps_of_disjoint_parts_do_not_wait_for_each_other():
    with Allocator() as allocate:
        array, dst = allocate("device"), gb.empty(SHAPE[1], "i4")
        with pending_write(gb.wrap(Interface(array[:5]))) as (_, _, future):
            gb.copy(dst, Interface(array[5]), stream=gb.Stream())
            assert_identical(dst, array.model[5])
            assert not future.done()


def test_an_interfaces_per_thread_stream_is_that_of_the_importing_thread(allocate):
    array, update = allocate("device"), random_array(SHAPE, "i4")
    with stalled(PER_THREAD_STREAM) as stall, ThreadPoolExecutor(1) as other:
        foreign.Stream(handle=PER_THREAD_STREAM).write(array.ptr, update)
        buffer = gb.wrap(Interface(array, stream=PER_THREAD_STREAM))
        stall.release_after()
        assert_identical(other.submit(buffer.to_numpy, stream=gb.Stream()).result(), update)
