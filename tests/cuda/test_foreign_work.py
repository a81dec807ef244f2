"""Rule 1: calls wait for another library's work on exposed memory."""

from concurrent.futures import ThreadPoolExecutor

import fake_driver
import foreign
import numpy as np
import pytest
from accesses import SIZE, each_gpu_kind, each_read, each_write
from stalling import delayed, stalled
from support import MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")

on_the_stand_in = pytest.mark.backends("fake")


@pytest.fixture
def stream():
    with foreign.Stream() as stream:
        yield stream


@each_gpu_kind
@each_read
def test_a_read_follows_a_foreign_write(stream, kind, read):
    buffer, values = gb.zeros(SIZE, "u1", kind=kind), random_array(SIZE, "u1")
    with delayed(stream):
        stream.write(buffer.ptr, values)
    result = read(buffer)
    assert_identical(result, values[: len(result)])


@each_gpu_kind
@each_write
def test_a_write_follows_a_foreign_read(stream, kind, write):
    values = random_array(SIZE, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    with delayed(stream):
        seen = stream.read(buffer.ptr, SIZE)
    write(buffer)
    stream.wait()
    assert_identical(seen, values)
    assert not buffer.to_numpy().any()


@pytest.mark.parametrize("device", [0, pytest.param(1, marks=on_the_stand_in)])
@pytest.mark.parametrize(
    "expose",
    [
        lambda rows: rows[1:].ptr - rows.pitch,
        lambda rows: rows.pitched_ptr.ptr,
        lambda rows: rows.ptr_for(0),
    ],
    ids=["view", "pitched_ptr", "ptr_for"],
)
def test_any_address_exposes_the_whole_allocation(device, expose):
    rows, values = gb.zeros((2, SIZE), "u1", device=device), random_array(SIZE, "u1")
    first_row = rows[0]
    with foreign.Stream(device) as stream:
        with delayed(stream):
            stream.write(expose(rows), values)
        assert_identical(first_row, values)


@pytest.mark.parametrize("kind", ["pinned", "mapped", "managed"])
@pytest.mark.parametrize("view", [np.asarray, memoryview])
def test_a_host_view_follows_a_foreign_write(stream, kind, view):
    buffer, values = gb.zeros(SIZE, "u1", kind=kind), random_array(SIZE, "u1")
    address = np.asarray(buffer).ctypes.data
    with delayed(stream):
        stream.write(address, values)
    assert bytes(view(buffer)) == values.tobytes()


@pytest.mark.parametrize("memory", ["pinned", "registered", "managed"])
@pytest.mark.parametrize("dst_kind", ["device", "host"])
def test_an_array_that_a_gpu_can_reach_is_exposed(stream, memory, dst_kind):
    values = random_array(SIZE, "u1")
    dst = gb.zeros(SIZE, "u1", kind=dst_kind)
    gb.devices()  # until gpubuf has started CUDA, it does not ask the driver about arrays
    with foreign.host_array(memory, SIZE) as array, stream:
        with delayed(stream):
            stream.write(array.ctypes.data, values)
        gb.copy(dst, array)
    assert_identical(dst, values)


@on_the_stand_in
@each_gpu_kind
def test_memory_is_no_longer_exposed_once_it_is_reused(kind):
    gb.trim()
    addresses = [gb.empty(SIZE, "u1", kind=kind).ptr for _ in range(1100)]
    assert len(set(addresses)) < len(addresses)
    fake_driver.reset_counters()
    gb.zeros(SIZE, "u1", kind=kind).to_numpy()
    assert fake_driver.calls("cuCtxSynchronize") == 0


@on_the_stand_in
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


@on_the_stand_in
@pytest.mark.isolated
@pytest.mark.parametrize("blocked", ["copy", "trim"])
def test_a_call_that_waits_for_a_stalled_stream_holds_up_no_other(blocked):
    stream, values = foreign.Stream(), random_array(8 * MiB, "u1")
    exposed, released = gb.empty(8 * MiB, "u1"), gb.empty(SIZE, "u1")
    with ThreadPoolExecutor(1) as thread, stalled(stream):
        stream.write(exposed.ptr, values)
        stream.write(released.ptr, values[:SIZE])
        del released
        waiting = thread.submit({"copy": exposed.to_numpy, "trim": gb.trim}[blocked])
        fake_driver.await_blocked_thread()
        assert_identical(gb.from_numpy(values[::-1]), values[::-1])
        assert not waiting.done()
    result = waiting.result()
    assert_identical(exposed if result is None else result, values)


@pytest.mark.parametrize("first_call", ["copy", "synchronize"])
@pytest.mark.isolated
def test_foreign_work_counts_before_gpubuf_has_asked_for_a_gpu(first_call):
    pinned, values = foreign.permanent_pinned_bytes(SIZE), random_array(SIZE, "u1")
    foreign.Stream().write(pinned.ctypes.data, values)
    seen = pinned if first_call == "synchronize" else np.empty_like(pinned)
    gb.synchronize() if first_call == "synchronize" else gb.copy(seen, pinned)
    assert_identical(seen, values)
