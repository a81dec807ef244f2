"""Uploads of many small arrays, any one of which could be page-locked."""

import fake_driver
import foreign
import numpy as np
import pytest
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = [
    pytest.mark.backends("fake", "gpu"),
    pytest.mark.parametrize(
        "threads", [1, 8], ids=["asking first", "asking meanwhile"], indirect=True
    ),
]

COUNT, LENGTH = 300, 256


@pytest.fixture(autouse=True)
def without_pins(threads):
    gb.synchronize()  # Undoes the pins of earlier tests.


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
def test_a_stack_of_like_arrays_travels_as_one_array_would():
    values = random_array((COUNT, 16, 16, 3), "u1")
    calls = []
    for upload in gb.from_numpy, lambda frames, dtype: gb.stack(list(frames), dtype):
        fake_driver.reset_counters()
        upload(values.transpose(0, 3, 1, 2), "f4")
        calls.append((fake_driver.calls("cuLaunchKernel"), fake_driver.moved_bytes("upload")))
    assert calls[0] == calls[1]


def test_a_stack_follows_a_pending_download_into_one_of_its_arrays():
    expected = random_array((COUNT, LENGTH), "i4")
    arrays, source, stream = list(expected.copy()), gb.from_numpy(expected[170]), gb.Stream()
    gb.stack(arrays)
    arrays[170][:] = 0
    with stalled(stream) as stall:
        gb.copy_async(arrays[170], source, after=stream.record())
        stall.release_after()
        assert_identical(gb.stack(arrays), expected)


def crossings_with(last):
    arrays = [np.zeros(1024, "u1")] * COUNT + [last]
    fake_driver.reset_counters()
    gb.stack(arrays)
    return fake_driver.moved_bytes("upload") // (len(arrays) * 1024)


@pytest.mark.backends("fake")
def test_nothing_is_read_early_while_a_released_pin_could_be_undone():
    array = np.zeros(1024, "u1")
    gb.pin(array)
    assert crossings_with(array) == 1


@pytest.mark.backends("fake")
@pytest.mark.parametrize(
    ("concurrent", "crossings"),
    [
        pytest.param(n, n + 1, marks=pytest.mark.isolated(FAKE_CUDA_CONCURRENT_MANAGED_ACCESS=n))
        for n in (0, 1)
    ],
)
def test_nothing_is_read_early_where_managed_memory_can_fault(concurrent, crossings):
    gb.configure(threads=8)
    assert crossings_with(np.asarray(gb.zeros(1024, "u1", kind="pinned"))) == crossings
