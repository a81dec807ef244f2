"""Ordering where streams, events and memory belong to different GPUs."""

import fake_driver
import foreign
import numpy as np
import pytest
from accesses import SIZE, each_how, start_copy
from stalling import delayed, stalled
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")


def on_gpu(device, value=0, kind="device"):
    return gb.full(SIZE, value, "u1", device=device, kind=kind)


def test_a_stream_is_on_the_device_that_it_is_asked_for():
    with foreign.on_device(1):
        assert [gb.Stream(each).device for each in (None, 0)] == ["cuda:1", "cuda:0"]


@each_how
@pytest.mark.parametrize("stream_device", [None, 0, 1])
def test_a_copy_between_gpus_follows_work_on_either(how, stream_device):
    stream = None if stream_device is None else gb.Stream(stream_device)
    for device in (0, 1):
        src, sevens, dst = on_gpu(device), on_gpu(device, 7), on_gpu(1 - device)
        with delayed(held := gb.Stream(device)):
            start_copy(how, src, sevens, held)
        gb.copy(dst, src, stream=stream)
        assert (dst.to_numpy() == 7).all()


@pytest.mark.parametrize("call", [gb.copy, gb.copy_async], ids=["copy", "copy_async"])
def test_a_call_on_a_stream_of_another_gpu_waits_for_it_and_is_complete(call):
    buffer, sevens, reader = on_gpu(0), on_gpu(0, 7), foreign.Stream(0)
    address = buffer.ptr
    with delayed(stream := foreign.Stream(1)) as stall:
        pass
    call(buffer, sevens, stream=stream)
    assert stall.is_over
    with reader:
        seen = reader.read(address, SIZE)
    assert (seen == 7).all()


def test_a_stream_follows_another_gpu_without_blocking():
    sevens, pinned, dst = on_gpu(0, 7), on_gpu(0, kind="pinned"), on_gpu(1)
    first, second = gb.Stream(0), gb.Stream(1)
    with delayed(first) as stall:
        start_copy("queued", pinned, sevens, first)
        future = start_copy("queued", dst, pinned, second)
        second.wait(first.record())
    future.result()
    assert stall.is_over
    assert (dst.to_numpy() == 7).all()


@pytest.mark.parametrize("handle", [0, foreign.LEGACY_STREAM, foreign.PER_THREAD_STREAM])
@pytest.mark.parametrize("kind", ["device", "host"])
def test_a_default_stream_is_that_of_the_operands_gpu(handle, kind):
    values, src, dst = random_array(SIZE, "u1"), on_gpu(1), on_gpu(1, kind=kind)
    with stalled(handle, device=0):
        with delayed(handle, device=1):
            foreign.Stream(1, handle).write(src.ptr, values)
        gb.copy(dst, src, stream=handle)
        assert_identical(dst, values)


@pytest.mark.parametrize("device", [0, 1])
def test_a_default_stream_of_a_copy_between_gpus_is_that_of_both(device):
    dst, src = on_gpu(0), on_gpu(1)
    with delayed(foreign.LEGACY_STREAM, device) as stall:
        pass
    gb.copy(dst, src, stream=foreign.LEGACY_STREAM)
    assert stall.is_over


def test_device_memory_and_synchronize_wait_for_their_own_gpu_only():
    exposed, busy, held = on_gpu(1), on_gpu(0), gb.Stream(0)
    with stalled(held):
        busy.fill(1, stream=held)
        assert exposed.ptr
        assert on_gpu(0).ptr  # is set aside, and cannot be reclaimed yet
        exposed.fill(1)
        gb.copy_async(exposed, 2).result()
        gb.synchronize(1)


@pytest.mark.parametrize("kind", ["pinned", "mapped", "managed"])
class TestMemoryThatEveryGpuReaches:
    @pytest.mark.parametrize("read", [np.array, lambda src: gb.copy_async(on_gpu(0), src).result()])
    def test_a_call_waits_for_all(self, kind, read):
        values, buffer = random_array(SIZE, "u1"), on_gpu(0, kind=kind)
        with delayed(stream := foreign.Stream(1)):
            stream.write(buffer.ptr, values)
        assert_identical(read(buffer), values)

    def test_reclaiming_waits_for_all(self, kind):
        gb.trim()
        buffer = on_gpu(0, 7, kind)
        with delayed(stream := foreign.Stream(1)):
            seen = stream.read(buffer.ptr, SIZE)
            del buffer
            gb.synchronize(0)
        gb.trim()
        assert (seen == 7).all()


@pytest.mark.isolated
def test_a_gpu_that_nobody_uses_is_not_started():
    buffer = on_gpu(1, kind="pinned")
    assert buffer.ptr
    buffer.fill(1)
    gb.copy_async(buffer, 2).result()
    del buffer
    gb.synchronize()
    assert fake_driver.calls("cuDevicePrimaryCtxRetain") == 1


def test_no_time_is_measured_between_gpus():
    with pytest.raises(ValueError, match="device"):
        gb.Stream(0).record().elapsed(gb.Stream(1).record())
