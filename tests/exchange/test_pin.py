"""pin: page-locking an array in place."""

import contextlib
import ctypes
import mmap
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import shared_memory

import fake_driver
import foreign
import numpy as np
import pytest
from dlpack import Producer
from foreign_arrays import each_view, needs_driver, read_on
from stalling import stalled
from support import KiB, MiB, Twin, assert_identical, check_copy, random_array

import gpubuf as gb

MEMORY_TYPE = 2  # the pointer attribute


@pytest.fixture(autouse=True)
def _undo_pins():
    yield
    gb.trim()


def whole_pages(nbytes=64 * KiB):
    """Random bytes that share no page with anything else."""
    array = np.frombuffer(mmap.mmap(-1, nbytes), "u1")
    array[:] = random_array(nbytes, "u1")
    return array


def is_locked(array):
    """Whether the driver knows the first byte of an array."""
    attribute, memory_type = ctypes.c_int(MEMORY_TYPE), ctypes.c_uint()
    values = ctypes.pointer(ctypes.pointer(memory_type))
    with foreign.on_device():
        foreign.call(
            "cuPointerGetAttributes", 1, ctypes.byref(attribute), values, array.ctypes.data
        )
    return memory_type.value != 0


def check_both_ways(operand, array):
    """Copies between device memory and an operand that views `array`."""
    host = Twin(operand, (model := array.copy()), array, model)
    check_copy(Twin.random(array.shape, array.dtype, "device"), host)
    check_copy(host, Twin.random(array.shape, array.dtype, "device"))


@each_view
def test_a_pin_is_a_mapped_view(backend, take):
    view = take(whole_pages().view("i4").reshape(64, -1))
    buffer = gb.pin(view)
    assert (buffer.kind, buffer.device) == ("mapped", "cpu" if backend == "cpu" else "cuda:0")
    assert (np.asarray(buffer).ctypes.data, buffer.strides) == (view.ctypes.data, view.strides)
    check_both_ways(buffer, view)
    check_both_ways(buffer.device_view(), view)
    check_both_ways(view, view)


@needs_driver
def test_kernels_can_address_a_pin():
    array = whole_pages()[3:-5]
    buffer = gb.pin(array)
    assert is_locked(array[0:])
    assert is_locked(array[-1:])
    assert_identical(read_on(foreign.LEGACY_STREAM, buffer.ptr, array.shape, "u1"), array)


@pytest.mark.backends("fake")
@pytest.mark.isolated(FAKE_CUDA_ALIAS_REGISTERED=1)
def test_a_pin_with_another_address_on_the_device():
    array = whole_pages()
    buffer = gb.pin(array)
    address, _ = buffer[8:].__cuda_array_interface__["data"]
    assert address == buffer.ptr + 8 != array.ctypes.data + 8
    assert np.from_dlpack(buffer).ctypes.data == array.ctypes.data
    check_both_ways(buffer.device_view(), array)
    check_both_ways(gb.from_pointer(buffer.ptr, array.shape, "u1"), array)
    assert np.asarray(gb.from_pointer(address, 8, "u1")).tobytes() == array[8:16].tobytes()


def test_other_protocols_can_be_pinned(allocate):
    data, array = bytearray(b"abc"), allocate("host", MiB // 4)
    gb.pin(data).fill(ord("z"))
    assert data == b"zzz"
    gb.trim()
    assert_identical(gb.pin(Producer(array)).device_view(), array.model)


def test_a_host_buffer_can_be_pinned():
    buffer = gb.zeros(KiB, "u1", kind="host")
    gb.pin(buffer).device_view().fill(7)
    assert_identical(buffer, np.full(KiB, 7, "u1"))


def test_an_empty_array_can_be_pinned():
    buffer = gb.pin(np.empty((0, 3)))
    assert (buffer.kind, buffer.shape) == ("mapped", (0, 3))


@pytest.mark.parametrize("kind", ["device", "managed"])
def test_gpu_memory_cannot_be_pinned(kind):
    with pytest.raises(TypeError, match=kind):
        gb.pin(gb.empty(3, kind=kind))


@needs_driver
def test_a_pin_is_shared_until_its_last_user_has_gone():
    array = whole_pages()
    pins = [gb.pin(array), gb.pin(array), gb.pin(array[100:200]), gb.wrap(array[::-1])]
    while pins:
        gb.trim()
        assert is_locked(array)
        pins.pop(0)
    gb.trim()
    assert not is_locked(array)


@pytest.mark.parametrize("reclaim", [gb.trim, gb.synchronize])
def test_a_pin_holds_its_array_until_it_is_undone(reclaim):
    array = whole_pages()
    view, watched, values = gb.pin(array)[8:], weakref.ref(array), array.copy()
    del array
    reclaim()
    assert_identical(view.device_view(), values[8:])
    del view
    reclaim()
    assert watched() is None


@needs_driver
def test_a_released_pin_outlasts_foreign_work(foreign_stream):
    array, values = whole_pages(), random_array(64 * KiB, "u1")
    buffer = gb.pin(array)
    address = buffer.ptr
    with stalled(foreign_stream) as stall:
        foreign_stream.write(address, values)
        del buffer
        assert is_locked(array)
        stall.release_after()
        gb.trim()
        assert_identical(array, values)
    assert not is_locked(array)


@needs_driver
@pytest.mark.parametrize("reclaimed", [False, True])
@pytest.mark.parametrize("first", [np.s_[:], np.s_[: 32 * KiB]], ids=["whole", "half"])
def test_pinning_again_after_a_release(first, reclaimed):
    array = whole_pages()
    gb.pin(array[first])
    if reclaimed:
        gb.trim()
    buffer = gb.pin(array)
    gb.trim()
    assert is_locked(array[-1:])
    check_both_ways(buffer.device_view(), array)


@pytest.mark.backends("fake")
def test_released_pins_do_not_pile_up():
    gb.trim()
    fake_driver.reset_counters()
    held_before = fake_driver.held_bytes("pinned")
    for _ in range(64):
        gb.pin(mmap.mmap(-1, 32 * MiB))
    assert fake_driver.peak_bytes("pinned") - held_before <= 512 * MiB


@needs_driver
def test_threads_pin_and_release_one_array():
    array = whole_pages()

    def use(_):
        assert_identical(gb.pin(array).device_view(), array)
        gb.trim()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(use, range(40)))
    gb.trim()
    assert not is_locked(array)


@needs_driver
@pytest.mark.parametrize("memory", ["pinned", "registered"])
def test_memory_that_is_already_locked_is_wrapped_and_left_locked(memory):
    with foreign.host_array(memory, MiB) as array:
        buffer = gb.pin(array[KiB:])
        assert buffer.kind == "mapped"
        check_both_ways(buffer.device_view(), array[KiB:])
        del buffer
        gb.trim()
        assert is_locked(array[KiB:])


@pytest.mark.parametrize("first_to_go", [0, 1])
def test_arrays_that_share_a_page(first_to_go):
    array = whole_pages()
    parts = [array[100:5000], array[5000:9000]]
    pins = [gb.pin(part) for part in parts]
    check_both_ways(array[100:9000], array[100:9000])
    del pins[first_to_go], parts[first_to_go]
    gb.trim()
    check_both_ways(pins[0].device_view(), parts[0])


@needs_driver
@pytest.mark.parametrize(
    "lock",
    [foreign.registered, lambda part: contextlib.nullcontext(gb.pin(part))],
    ids=["foreign", "own"],
)
@pytest.mark.parametrize(
    "locked",
    [np.s_[: 32 * KiB], np.s_[32 * KiB :], np.s_[16 * KiB : 48 * KiB]],
    ids=["head", "tail", "middle"],
)
def test_a_partly_locked_array_can_be_copied_but_not_pinned(lock, locked):
    array = whole_pages()
    with lock(array[locked]) as _pin:
        with pytest.raises(ValueError, match=r"part|overlap"):
            gb.pin(array)
        for view in (array, array[8 * KiB : 40 * KiB]):
            check_both_ways(view, view)
            check_both_ways(gb.wrap(view), view)
        assert gb.wrap(array).kind == "host"


def test_a_file_mapped_read_only(tmp_path):
    values = random_array((300, 1000), "i4")
    np.save(tmp_path / "values.npy", values)
    buffer = gb.pin(np.load(tmp_path / "values.npy", mmap_mode="r"))
    assert (buffer.kind, buffer.readonly) == ("mapped", True)
    assert_identical(buffer.device_view().T.copy(kind="device"), values.T)
    with pytest.raises(ValueError, match="read-only"):
        buffer.device_view().fill(0)


def test_a_read_only_pin_does_not_stop_a_later_one_from_writing():
    array = whole_pages()
    frozen = gb.pin(memoryview(array).toreadonly())
    check_both_ways(gb.pin(array).device_view(), array)
    assert frozen.readonly
    assert_identical(frozen, array)


def test_shared_memory():
    values = random_array(MiB, "u1")
    shared = shared_memory.SharedMemory(create=True, size=MiB)
    with (
        contextlib.closing(shared),
        contextlib.closing(shared_memory.SharedMemory(shared.name)) as other,
    ):
        shared.unlink()
        gb.copy(gb.pin(shared.buf).device_view(), gb.from_numpy(values))
        assert other.buf == values.tobytes()
        gb.trim()  # lets the memory go, without which it cannot be closed


@pytest.mark.backends("fake")
def test_a_refused_registration_holds_nothing():
    gb.devices()
    array = whole_pages()
    watched = weakref.ref(array)
    failing = fake_driver.failing(
        "cuMemHostRegister", persistent=True, error=fake_driver.OUT_OF_MEMORY
    )
    with failing, pytest.raises(gb.OutOfMemoryError):
        gb.pin(array)
    check_both_ways(gb.pin(array).device_view(), array)
    del array
    gb.trim()
    assert watched() is None


@needs_driver
def test_memory_cannot_be_unmapped_while_it_is_still_locked():
    memory = mmap.mmap(-1, MiB)
    gb.pin(np.ndarray(MiB, "u1", memory))  # an array that does not keep the map open by itself
    with pytest.raises(BufferError):
        memory.close()
    gb.synchronize()
    memory.close()


@pytest.mark.backends("fake")
def test_pinning_again_takes_the_released_lock_back_without_waiting():
    array, stream = whole_pages(), gb.Stream()
    with stalled(stream):
        gb.pin(array)
        fake_driver.reset_counters()
        assert all(gb.pin(array).kind == "mapped" for _ in range(1000))
        assert fake_driver.calls("cuMemHostRegister", "cuMemHostUnregister") == 0
