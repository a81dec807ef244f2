"""Which GPU is the default, and that the caller's current context is left alone."""

from concurrent.futures import ThreadPoolExecutor

import foreign
import numpy as np
import pytest
from support import MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")


def test_the_current_context_comes_before_gpu_0():
    assert gb.empty(3).device == "cuda:0"
    with foreign.on_device(1):
        assert gb.empty(3).device == "cuda:1"
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(gb.empty, 3).result().device == "cuda:0"
    assert gb.empty(3).device == "cuda:0"


@pytest.mark.isolated(GPUBUF_DEVICE="1")
def test_the_keyword_then_set_device_then_the_environment_then_the_context():
    with foreign.on_device(0):
        assert gb.empty(3).device == "cuda:1"
        gb.set_device("cpu")
        assert gb.empty(3).device == "cpu"
        assert gb.empty(3, device=0).device == "cuda:0"


@pytest.mark.isolated(GPUBUF_DEVICE="cuda:1", FAKE_CUDA_DEVICES=1)
def test_the_environment_names_a_gpu_that_does_not_exist():
    with pytest.raises(gb.DeviceError, match="1"):
        gb.empty(3)
    assert gb.empty(3, device=0).device == "cuda:0"


def steps_on_gpu_0(kind):
    """Uses most of the driver, and yields after each call."""
    values = random_array((MiB // 100, 100), "i4")
    yield (buffer := gb.from_numpy(values, kind=kind, device=0))
    yield buffer.ptr
    yield assert_identical(buffer.T.copy(), values.T)
    yield gb.stack([values[0], values[1]], device=0)
    yield buffer.fill(0)
    yield (stream := gb.Stream(0))
    yield gb.copy_async(buffer, 1, stream=stream, after=stream.record()).result()
    yield gb.copy_async(values, buffer).result()
    yield buffer.ptr_for(stream)
    yield stream.synchronize()
    with pytest.raises(gb.OutOfMemoryError):
        gb.empty(2**50, "u1", device=0)
    del buffer, stream
    yield
    yield gb.trim()


@pytest.mark.backends("fake", "gpu")
def test_a_thread_without_a_context_is_left_without(kind):
    gb.devices()
    assert {foreign.current_device() for _ in steps_on_gpu_0(kind)} == {None}


@pytest.mark.backends("fake", "gpu")
def test_the_callers_context_stays_current(kind):
    last_gpu = len(gb.devices()) - 2
    with foreign.on_device(last_gpu):
        assert {foreign.current_device() for _ in steps_on_gpu_0(kind)} == {last_gpu}
    assert foreign.current_device() is None


@pytest.mark.backends("fake", "gpu")
@pytest.mark.parametrize("kind", ["device", "mapped", "managed"])
def test_another_library_finds_the_data_at_ptr(kind):
    values = random_array(1000, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    with foreign.Stream() as stream:
        seen = stream.read(buffer[10:].ptr, 990)
    np.testing.assert_array_equal(seen, values[10:])
