"""Rules 1 and 4: every call, and every way to the bytes, waits for gpubuf's own pending work.

No address leaves gpubuf beforehand, since the wait for a whole device would hide a missing one.
"""

import resource

import foreign
import numpy as np
import pytest
from accesses import PENDING, SIZE, each_how, each_pending, each_read, each_write, start_copy
from stalling import delayed, stalled
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")


def being_written(kind, how):
    """A Buffer, and the values that it will hold in a moment."""
    values = random_array(SIZE, "u1")
    buffer, source = gb.zeros(SIZE, "u1", kind=kind), gb.from_numpy(values)
    with delayed(stream := gb.Stream()):
        start_copy(how, buffer, source, stream)
    return buffer, values


def check_write_follows_read(kind, how, write):
    values = random_array(SIZE, "u1")
    buffer, seen = gb.from_numpy(values, kind=kind), gb.zeros(SIZE, "u1")
    with delayed(stream := gb.Stream()):
        start_copy(how, seen, buffer, stream)
    write(buffer)
    assert_identical(seen, values)
    assert not buffer.to_numpy().any()


@each_pending
@each_read
def test_a_read_follows_a_write(kind, how, read):
    buffer, values = being_written(kind, how)
    result = read(buffer)
    assert_identical(result, values[: len(result)])


@each_pending
@each_write
def test_a_write_follows_a_read(kind, how, write):
    check_write_follows_read(kind, how, write)


@each_pending
def test_a_write_follows_a_write(kind, how):
    buffer, _ = being_written(kind, how)
    buffer.fill(0)
    gb.synchronize()
    assert not buffer.to_numpy().any()


@each_how
@pytest.mark.parametrize("index", [np.s_[:101], np.s_[199:], np.s_[100::-1], 150], ids=str)
def test_one_shared_byte_is_enough(how, index):
    buffer, ones, model = gb.zeros(SIZE, "u1"), gb.full(100, 1, "u1"), np.zeros(SIZE, "u1")
    with delayed(stream := gb.Stream()):
        start_copy(how, buffer[100:200], ones, stream)
    model[100:200] = 1
    assert_identical(buffer[index], model[index, ...])


@each_how
@pytest.mark.parametrize("first", ["reads", "writes"])
def test_work_is_not_forgotten_when_later_work_covers_part_of_it(how, first):
    buffer, other = gb.full(SIZE, 1, "u1"), gb.full(SIZE, 2, "u1")
    with delayed(stream := gb.Stream()) as stall:
        start_copy(how, *((other, buffer) if first == "reads" else (buffer, other)), stream)
        gb.copy_async(buffer[:100], 3)
    buffer[100:] = 4
    assert stall.is_over


def test_a_write_follows_every_read():
    buffer, streams = gb.full(SIZE, 1, "u1"), [gb.Stream(), gb.Stream()]
    seen = gb.zeros((2, SIZE), "u1")
    with delayed(streams[0]):
        for row, stream in zip(seen, streams, strict=True):
            gb.copy(row, buffer, stream=stream)
    buffer.fill(0)
    assert seen.to_numpy().all()


@pytest.mark.parametrize("view", [lambda array: array[::-1], memoryview, gb.wrap])
def test_ordinary_memory_is_known_by_its_address(view):
    array, sevens, seen = np.zeros(SIZE, "u1"), gb.full(SIZE, 7, "u1"), np.zeros(SIZE, "u1")
    alias = view(array)
    with delayed(stream := gb.Stream()):
        start_copy("deferred", array, sevens, stream)
    gb.copy(seen, alias)
    assert (seen == 7).all()


@pytest.mark.parametrize(("kind", "how"), [each for each in PENDING if each[0] != "device"])
@pytest.mark.parametrize("view", [np.asarray, memoryview], ids=["asarray", "memoryview"])
class TestHostViews:
    def test_it_follows_a_write(self, kind, how, view):
        buffer, values = being_written(kind, how)
        assert bytes(view(buffer)) == values.tobytes()

    def test_it_follows_a_read(self, kind, how, view):
        check_write_follows_read(kind, how, lambda buffer: np.asarray(view(buffer)).fill(0))


ADDRESSES = {
    "ptr": lambda buffer, _: buffer.ptr,
    "pitched_ptr": lambda buffer, _: buffer.reshape(1, -1).pitched_ptr.ptr,
    "interface": lambda buffer, _: buffer.__cuda_array_interface__["data"][0],
    "ptr_for": lambda buffer, stream: buffer.ptr_for(stream),
}


@each_how
@pytest.mark.parametrize("address_of", ADDRESSES.values(), ids=ADDRESSES)
class TestAddresses:
    def test_it_follows_a_write(self, how, address_of):
        with foreign.Stream() as consumer:
            buffer, values = being_written("device", how)
            seen = consumer.read(address_of(buffer, consumer), SIZE)
        assert_identical(seen, values)

    def test_it_follows_a_read(self, how, address_of):
        consumer = foreign.Stream()

        def write(buffer):
            consumer.write(address_of(buffer, consumer), np.zeros(SIZE, "u1"))
            consumer.wait()

        check_write_follows_read("device", how, write)


@pytest.mark.parametrize("handle", [None, 0, foreign.LEGACY_STREAM, foreign.PER_THREAD_STREAM])
def test_ptr_for_holds_up_the_stream_and_not_the_host(handle):
    buffer, stream = gb.zeros(SIZE, "u1"), gb.Stream()
    with foreign.Stream(handle=handle) as consumer, stalled(stream) as stall:
        buffer.fill(7, stream=stream)
        seen = consumer.read(buffer.ptr_for(consumer.handle), SIZE)
        stall.release_after()
        consumer.wait()
        assert (seen == 7).all()


@each_how
@pytest.mark.parametrize("device", [None, 0])
def test_synchronize_waits_for_copies(how, device):
    dst, src = gb.zeros(SIZE, "u1"), gb.zeros(SIZE, "u1")
    with delayed(stream := gb.Stream()):
        futures = [start_copy(how, dst, src, stream)]
        futures += [gb.copy_async(np.empty(SIZE, "u1"), dst) for _ in range(100)]
    gb.synchronize(device)
    assert all(future.done() for future in futures)


def test_synchronize_waits_for_copies_on_the_host():
    with delayed(stream := gb.Stream()):
        future = start_copy("deferred", np.empty(3), np.ones(3), stream)
    gb.synchronize("cpu")
    assert future.done()


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_waiting_writes_to_columns_take_memory_in_proportion_to_their_number():
    stream, columns = gb.Stream(), random_array((4000, 4), "u1")
    matrix = gb.empty(columns.shape[::-1], "u1")
    with stalled(stream):
        event, before = stream.record(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for index, column in enumerate(columns):
            gb.copy_async(matrix[:, index], column, after=event)
        grown_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    assert_identical(matrix, columns.T)
    assert grown_kib < 8 * len(columns)
