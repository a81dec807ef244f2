"""How a .npy file travels: its memory, its threads, what it waits for, and how it stops."""

import gc
import itertools
import os

import numpy as np
import pytest
from stalling import stalled
from support import MiB, assert_identical, random_array

import gpubuf as gb
from gpubuf import _streaming


@pytest.fixture
def values(npy, small_chunks):
    """What `npy` holds, in many chunks."""
    values = random_array((100, 250), "u4")
    np.save(npy, values)
    return values


@pytest.fixture
def before_each_read(monkeypatch):
    def install(hook, read_into=_streaming.read_into):
        def hooked(*arguments):
            hook()
            read_into(*arguments)

        monkeypatch.setattr(_streaming, "read_into", hooked)

    return install


@pytest.mark.parametrize(
    ("shape", "dtype", "order"),
    [
        ((1, 2**25), "<f4", "C"),
        ((2**18, 128), ">f4", "F"),
        ((), [("field", "<f4", 2**25)], "C"),
    ],
    ids=["one row", "swapped and transposed", "one item"],
)
def test_host_memory_is_bounded(run_child, npy, shape, dtype, order):
    """The Buffer is of kind "host", so that its own 128 MiB count alike on every backend."""
    np.lib.format.open_memmap(npy, "w+", dtype, shape, fortran_order=order == "F")
    child = run_child(f"""
        import gpubuf as gb
        from test_peak_memory import host_bytes

        gb.configure(threads=4)
        before = host_bytes("VmRSS")
        buffer = gb.load({str(npy)!r}, kind="host")
        gb.save({str(npy.with_name("copy.npy"))!r}, buffer)
        print(host_bytes("VmHWM|VmRSS") - before - buffer.nbytes)
    """)
    assert int(child.stdout) < 48 * MiB
    assert np.load(npy.with_name("copy.npy"), mmap_mode="r").shape == shape


def test_a_file_large_enough_to_pin_for(npy):
    values = random_array((_streaming.LEAST_BYTES_TO_PIN // 4096 + 1, 1025), "u4")
    gb.save(npy, gb.from_numpy(values))
    assert np.array_equal(np.load(npy, mmap_mode="r"), values)
    assert np.array_equal(gb.load(npy, pitched=True).to_numpy(), values)


def test_a_small_file_takes_no_pinned_memory(npy, before_each_read):
    np.save(npy, np.zeros(MiB - 1, "u1"))
    pinned_before, seen = gb.memory_stats("pinned").live_bytes, []
    before_each_read(lambda: seen.append(gb.memory_stats("pinned").live_bytes))
    gb.load(npy)
    assert seen == [pinned_before]


def test_no_pinned_memory_is_needed(npy, values):
    gb.configure(pinned_limit=0)
    assert_identical(gb.load(npy), values)


@pytest.mark.parametrize("missing", [1, 2 * MiB, 3 * MiB])
def test_whichever_thread_meets_the_end_of_the_file_reports_it(npy, missing, before_each_read):
    np.save(npy, np.zeros(3 * MiB, "u1"))
    length = npy.stat().st_size - missing
    before_each_read(lambda: os.truncate(npy, length))
    with pytest.raises(ValueError, match="truncated while"):
        gb.load(npy)


def test_a_read_that_fails_raises_its_error(npy):
    with npy.open("wb") as unreadable, pytest.raises(OSError, match="Bad file descriptor"):
        _streaming.read_into(memoryview(bytearray(MiB)), unreadable.fileno(), 0)


def test_a_file_that_shrinks_raises_and_frees_the_buffer(npy, values, before_each_read):
    before_each_read(lambda: os.truncate(npy, values.nbytes // 2))
    gc.disable()
    try:
        with pytest.raises(ValueError, match=r"array\.npy.*truncated while"):
            gb.load(npy, label="shrinking")
        gb.synchronize()
        assert "shrinking" not in [allocation.label for allocation in gb.allocations()]
    finally:
        gc.enable()


@pytest.mark.usefixtures("values")
def test_ctrl_c_between_chunks_keeps_no_memory(npy, before_each_read):
    reads = itertools.count()

    def interrupt_the_fifth():
        if next(reads) == 4:
            raise KeyboardInterrupt

    before_each_read(interrupt_the_fifth)
    gb.synchronize()
    before = gb.allocations()
    with pytest.raises(KeyboardInterrupt):
        gb.load(npy)
    gb.synchronize()
    assert gb.allocations() == before


@pytest.mark.backends("fake", "gpu")
def test_saving_waits_for_pending_work(npy, values):
    buffer, stream = gb.from_numpy(values), gb.Stream()
    with stalled(stream) as stall:
        buffer.fill(7, stream=stream)
        stall.release_after()
        gb.save(npy, buffer)
    assert_identical(np.load(npy), np.full_like(values, 7))


@pytest.mark.backends("fake", "gpu")
def test_loading_does_not_wait_for_other_work(run_child, npy, values):
    child = run_child(f"""
        import gpubuf as gb
        from gpubuf import _streaming
        from stalling import stalled

        _streaming.CHUNK_BYTES, _streaming.LEAST_BYTES_TO_PIN = 1000, 0
        gb.configure(threads=3)
        stream = gb.Stream()
        [gb.load({str(npy)!r}) for _ in range(2)]  # so that the next ones find memory cached
        cached = gb.memory_stats("pinned").cached_bytes
        with stalled(stream) as stall:
            for _ in range(5):
                loaded = gb.load({str(npy)!r})
                assert gb.memory_stats("pinned").cached_bytes == cached
            print(loaded[-1, -1].item(), stall.is_over)
    """)
    assert child.stdout.split() == [str(values[-1, -1]), "False"]


@pytest.mark.backends("fake")
def test_another_device_and_a_stream(npy, values):
    loaded = gb.load(npy, device=1, stream=gb.Stream(1))
    assert loaded.device == "cuda:1"
    assert_identical(loaded, values)
