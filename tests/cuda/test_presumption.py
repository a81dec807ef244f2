"""Uploads of many small arrays, which start before it is known whether one is page-locked."""

import fake_driver
import foreign
import numpy as np
import pytest
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")

COUNT, LENGTH = 300, 256


@pytest.fixture(autouse=True)
def enough_threads():
    gb.configure(threads=8)
    gb.synchronize()  # Undoes the pins of earlier tests.
    yield
    gb.configure(threads=None)


def into_separate_buffers(arrays, stream):
    whole = gb.empty((COUNT, LENGTH), "i4")
    gb.copy_many(zip(whole, arrays, strict=True), stream=stream)
    return whole


@pytest.mark.parametrize("upload", [gb.stack, into_separate_buffers])
@pytest.mark.parametrize("on_stream", [False, True])
@pytest.mark.parametrize("position", [0, 1, 170, COUNT - 1])
def test_a_locked_array_among_them_is_waited_for(upload, on_stream, position):
    expected = random_array((COUNT, LENGTH), "i4")
    arrays, source, stream = list(expected.copy()), gb.from_numpy(expected[position]), gb.Stream()
    upload(arrays, stream=None)  # Allocates whatever the upload needs.
    locked = arrays[position] = foreign.permanent_pinned_bytes(LENGTH * 4).view("i4")
    locked[:] = 0
    with stalled(stream) as stall:
        with foreign.on_device():
            foreign.call(
                "cuMemcpyAsync", locked.ctypes.data, source.ptr, locked.nbytes, stream.handle
            )
        stall.release_after()
        assert_identical(upload(arrays, stream=stream if on_stream else None), expected)


@pytest.mark.backends("fake")
def test_pageable_arrays_cross_once_and_wait_for_nothing():
    values = random_array((COUNT, LENGTH), "i4")
    with stalled(gb.Stream()) as stall:
        fake_driver.reset_counters()
        stack = gb.stack(list(values))
        assert fake_driver.moved_bytes("upload") == values.nbytes
        assert fake_driver.calls("cuPointerGetAttributes") == COUNT
        assert not stall.is_over
    assert_identical(stack, values)


@pytest.mark.backends("fake")
def test_a_question_that_fails_is_reported():
    with (
        fake_driver.failing("cuPointerGetAttributes", nth=100, persistent=True),
        pytest.raises(gb.DeviceError, match="cuPointerGetAttributes"),
    ):
        gb.stack(list(np.zeros((COUNT, LENGTH), "i4")))


@pytest.mark.backends("fake")
@pytest.mark.parametrize(("concurrent_access", "crossings"), [(1, 2), (0, 1)])
def test_nothing_is_presumed_where_managed_memory_can_fault(
    run_child, concurrent_access, crossings
):
    code = """
        import fake_driver, numpy as np, gpubuf as gb
        gb.configure(threads=8)
        arrays = [np.zeros(1024, "u1")] * 300 + [np.asarray(gb.zeros(1024, "u1", kind="pinned"))]
        fake_driver.reset_counters()
        gb.stack(arrays)
        print(fake_driver.moved_bytes("upload") // (301 * 1024))
    """
    result = run_child(code, FAKE_CUDA_CONCURRENT_MANAGED_ACCESS=concurrent_access)
    assert int(result.stdout) == crossings


@pytest.mark.backends("fake")
def test_nothing_is_presumed_while_a_released_pin_could_be_undone():
    values = random_array((COUNT, LENGTH), "i4")
    gb.pin(values[170])
    fake_driver.reset_counters()
    assert_identical(gb.stack(list(values)), values)
    assert fake_driver.moved_bytes("upload") < 2 * values.nbytes
