"""What must not wait. Each test fails by outlasting its stall.

Whatever has to get on during a stall is done once beforehand, so that it allocates nothing then.
"""

import foreign
import numpy as np
import pytest
from accesses import (
    GPU_KINDS,
    KINDS,
    PENDING,
    READS,
    SIZE,
    WRITES,
    each_driver,
    each_how,
    start_copy,
)
from stalling import stalled, with_own_queues
from support import MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = [pytest.mark.backends("fake", "gpu"), with_own_queues]


def read_in_every_way(buffer, values, stream):
    for name, read in READS.items():
        # An array that is mapped in place is exposed, and so waits for the device.
        if name not in ("map", "np.array") or buffer.kind == "device":
            result = read(buffer)
            assert_identical(result, values[: len(result)], name)
    assert_identical(buffer.copy(kind="device", stream=stream), values)


def write_in_every_way(buffer, stream):
    for name, write in WRITES.items():
        if name != "map" or buffer.kind == "device":
            write(buffer)
    buffer.fill(0, stream=stream)
    stream.synchronize()


def use_new_buffers(values):
    for kind in KINDS:
        buffer = gb.from_numpy(values, kind=kind)
        buffer[...] = buffer[::-1]
        assert_identical(gb.stack([buffer, buffer])[1], values[::-1])
        assert_identical(gb.copy_async(np.empty_like(values), buffer).result(), values[::-1])


def test_reads_do_not_wait_for_reads():
    held, stream, seen = gb.Stream(), gb.Stream(), gb.empty(SIZE, "u1")
    for kind, how in PENDING:
        values = random_array(SIZE, "u1")
        buffer = gb.from_numpy(values, kind=kind)
        read_in_every_way(buffer, values, stream)
        with stalled(held):
            start_copy(how, seen, buffer, held)
            read_in_every_way(buffer, values, stream)
        assert_identical(seen, values)


def test_neighbouring_bytes_do_not_wait_for_each_other():
    held, stream, ones = gb.Stream(), gb.Stream(), gb.full(SIZE, 1, "u1")
    for kind, how in PENDING:
        rows = gb.zeros((3, SIZE), "u1", kind=kind)
        write_in_every_way(rows[0], stream)
        with stalled(held):
            start_copy(how, rows[1], ones, held)
            write_in_every_way(rows[0], stream)
            write_in_every_way(rows[2][::-1], stream)
        assert rows.to_numpy().sum(axis=1).tolist() == [0, SIZE, 0]


@pytest.mark.parametrize("handle", [None, foreign.LEGACY_STREAM, foreign.PER_THREAD_STREAM])
def test_new_buffers_wait_for_nothing(handle):
    held, busy = foreign.Stream(handle=handle), gb.zeros(SIZE, "u1")
    for nbytes in (SIZE, 4 * MiB):
        use_new_buffers(random_array(nbytes, "u1"))
        with stalled(held):
            busy.fill(1, stream=held)
            use_new_buffers(random_array(nbytes, "u1"))


@each_how
def test_a_new_buffer_does_not_get_memory_that_is_still_in_use(how):
    held, seen = gb.Stream(), gb.empty(SIZE, "u1")
    for kind in GPU_KINDS:
        spare, buffer = (gb.full(SIZE, 7, "u1", kind=kind) for _ in range(2))
        del spare
        with stalled(held):
            start_copy(how, seen, buffer, held)
            del buffer
            gb.full(SIZE, 9, "u1", kind=kind)
        assert (seen.to_numpy() == 7).all()
        gb.synchronize()


def test_a_stream_frees_exposed_memory_from_waiting_for_the_device():
    held, stream, values = foreign.Stream(), gb.Stream(), random_array(4 * MiB, "u1")
    for kind in GPU_KINDS:
        buffer = gb.from_numpy(values[::-1], kind=kind)
        buffer.to_numpy()
        with stalled(held):
            assert buffer.ptr == buffer.ptr_for(stream)
            gb.copy(buffer, values, stream=stream)
            assert_identical(buffer.to_numpy(stream=stream), values)


@each_driver
def test_thousands_of_waiting_copies_hold_up_no_other(driver):
    values, count = random_array(4 * MiB, "u1"), 5000
    held, rows = gb.Stream(), random_array((count, 16), "u1")
    there, back = gb.zeros(rows.shape, "u1"), np.zeros_like(rows)
    exposed = gb.empty((40, values.size), "u1")
    assert exposed.ptr
    use_new_buffers(values)
    with stalled(held):
        event = held.record()
        for index in range(count):
            gb.copy_async(there[index], rows[index], after=event)
            gb.copy_async(back[index], there[index])
        for row in exposed:  # more than the staging memory holds
            gb.copy_async(row, values)
        use_new_buffers(values)
        assert not back.any()
    gb.synchronize()
    assert_identical(back, rows)
    assert_identical(exposed[-1], values)


def test_a_long_chain_of_waiting_copies_runs_in_order():
    held, counts, cell = gb.Stream(), np.arange(10_000), np.array([-1])
    seen = np.empty_like(counts)
    with stalled(held):
        start_copy("deferred", cell, 0, held)
        for index in counts:
            gb.copy_async(cell, counts[index, None])
            last = gb.copy_async(seen[index, None], cell)
    last.result()
    assert_identical(seen, counts)


def test_synchronize_of_a_stream_or_an_event_waits_for_nothing_else():
    held, stream, buffer = gb.Stream(), gb.Stream(), gb.empty((2, SIZE), "u1")
    with stalled(held):
        earlier = stream.record()
        buffer[0].fill(1, stream=held)
        future = gb.copy_async(buffer[1], 2, stream=stream)
        stream.synchronize()
        assert future.done()
        stream.wait(held.record())
        earlier.synchronize()
