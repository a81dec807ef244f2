"""Calls wait for another library's work on exposed memory, and for nothing else."""

from concurrent.futures import ThreadPoolExecutor

import fake_driver
import foreign
import numpy as np
import pytest
from support import KiB, MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

SIZE = 4 * KiB
each_gpu_kind = pytest.mark.parametrize("kind", ["device", "pinned", "mapped", "managed"])


def read_mapped(buffer):
    with buffer.map("r") as array:
        return array.copy()


def write_mapped(buffer):
    with buffer.map() as array:
        array[:] = 0


def read_with_copy_many(buffer):
    array = np.empty(SIZE, "u1")
    gb.copy_many([(array[:9], buffer[:9]), (array[9:], buffer[9:])])
    return array


READS = {
    "to_numpy": lambda buffer: buffer.to_numpy(),
    "np.array": np.array,
    "item": lambda buffer: np.array([buffer[i].item() for i in range(3)], "u1"),
    "copy": lambda buffer: buffer.copy(kind="device"),
    "copy to the other GPU": lambda buffer: buffer.copy(kind="device", device=1),
    "stack": lambda buffer: gb.stack([buffer, buffer])[1],
    "copy_many": read_with_copy_many,
    "conversion by NumPy": lambda buffer: buffer.to_numpy(dtype="g").astype("u1"),
    "map": read_mapped,
}
WRITES = {
    "fill": lambda buffer: buffer.fill(0),
    "from NumPy": lambda buffer: gb.copy(buffer, np.zeros(SIZE, "u1")),
    "from the device": lambda buffer: gb.copy(buffer, gb.zeros(SIZE, "u1")),
    "copy_many": lambda buffer: gb.copy_many([(buffer[:9], 0), (buffer[9:], bytes(SIZE - 9))]),
    "map": write_mapped,
}


@pytest.fixture
def stream():
    with foreign.Stream() as stream:
        yield stream


@pytest.fixture
def unrelated_work_is_pending(stream):
    """Queues foreign work on other memory, and gives a function that says if it is pending."""
    gb.trim()  # so that no reclaiming is due
    elsewhere = gb.empty(SIZE, "u1")
    stream.read(elsewhere.ptr, SIZE)
    return lambda: fake_driver.has_pending_work(stream.handle)


@each_gpu_kind
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_follows_a_foreign_write(stream, kind, read):
    buffer, values = gb.zeros(SIZE, "u1", kind=kind), random_array(SIZE, "u1")
    stream.write(buffer.ptr, values)
    result = read(buffer)
    assert_identical(result, values[: len(result)])


@each_gpu_kind
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_follows_a_foreign_read(stream, kind, write):
    values = random_array(SIZE, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    seen = stream.read(buffer.ptr, SIZE)
    write(buffer)
    stream.wait()
    assert_identical(seen, values)
    assert not buffer.to_numpy().any()


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize(
    "expose",
    [lambda rows: rows[1:].ptr - rows.pitch, lambda rows: rows.pitched_ptr.ptr],
    ids=["view", "pitched_ptr"],
)
def test_any_address_exposes_the_whole_allocation(device, expose):
    rows, values = gb.zeros((2, SIZE), "u1", device=device), random_array(SIZE, "u1")
    first_row = rows[0]
    with foreign.Stream(device) as stream:
        stream.write(expose(rows), values)
        assert_identical(first_row, values)


@pytest.mark.parametrize("kind", ["pinned", "mapped", "managed"])
@pytest.mark.parametrize("view", [np.asarray, memoryview])
def test_a_host_view_follows_a_foreign_write(stream, kind, view):
    buffer, values = gb.zeros(SIZE, "u1", kind=kind), random_array(SIZE, "u1")
    stream.write(np.asarray(buffer).ctypes.data, values)
    assert bytes(view(buffer)) == values.tobytes()


@pytest.mark.parametrize("memory", ["pinned", "registered", "managed"])
@pytest.mark.parametrize("dst_kind", ["device", "host"])
def test_an_array_that_a_gpu_can_reach_is_exposed(stream, memory, dst_kind):
    values = random_array(SIZE, "u1")
    dst = gb.zeros(SIZE, "u1", kind=dst_kind)
    gb.devices()  # until gpubuf has started CUDA, it does not ask the driver about arrays
    with foreign.host_array(memory, SIZE) as array, stream:
        stream.write(array.ctypes.data, values)
        gb.copy(dst, array)
    assert_identical(dst, values)


@each_gpu_kind
@pytest.mark.parametrize("nbytes", [SIZE, 8 * MiB])
def test_memory_that_is_not_exposed_waits_for_nothing(unrelated_work_is_pending, kind, nbytes):
    values = random_array(nbytes, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    buffer[::2].fill(1)
    values[::2] = 1
    assert_identical(gb.stack([buffer, buffer])[1], values)
    del buffer
    assert unrelated_work_is_pending()


def test_exposed_memory_waits_for_its_own_device_only(unrelated_work_is_pending):
    buffer = gb.zeros(SIZE, "u1", device=1)
    assert buffer.ptr
    buffer.fill(1)
    assert unrelated_work_is_pending()


@each_gpu_kind
def test_memory_is_no_longer_exposed_once_it_is_reused(kind):
    gb.trim()
    addresses = [gb.empty(SIZE, "u1", kind=kind).ptr for _ in range(1100)]
    assert len(set(addresses)) < len(addresses)
    fake_driver.reset_counters()
    gb.zeros(SIZE, "u1", kind=kind).to_numpy()
    assert fake_driver.calls("cuCtxSynchronize") == 0


@each_gpu_kind
@pytest.mark.parametrize("nbytes", [SIZE, 4 * MiB])
def test_released_memory_is_left_alone_until_foreign_work_is_over(stream, kind, nbytes):
    gb.trim()
    values = random_array(nbytes, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    seen = stream.read(buffer.ptr, nbytes)
    del buffer
    successors = [gb.zeros(nbytes, "u1", kind=kind) for _ in range(3)]
    assert fake_driver.has_pending_work(stream.handle)
    successors.clear()
    gb.trim()
    assert_identical(seen, values)


@pytest.mark.isolated
@pytest.mark.parametrize("blocked", ["copy", "trim"])
def test_a_call_that_waits_for_a_stalled_stream_holds_up_no_other(blocked):
    stream, values = foreign.Stream(), random_array(8 * MiB, "u1")
    exposed, released = gb.empty(8 * MiB, "u1"), gb.empty(SIZE, "u1")
    stream.write(exposed.ptr, values)
    stream.write(released.ptr, values[:SIZE])
    del released
    with ThreadPoolExecutor(1) as thread, fake_driver.stalled(stream.handle):
        waiting = thread.submit({"copy": exposed.to_numpy, "trim": gb.trim}[blocked])
        fake_driver.await_blocked_thread()
        assert_identical(gb.from_numpy(values[::-1]), values[::-1])
        assert not waiting.done()
    result = waiting.result()
    assert_identical(exposed if result is None else result, values)
