"""How a .npy file travels: its memory, its threads, what it waits for, and how it stops."""

import gc
import os
import threading
import time

import numpy as np
import pytest
from stalling import stalled
from support import MiB, assert_identical, random_array

import gpubuf as gb
from gpubuf import _streaming


@pytest.fixture
def values(npy, small_chunks):
    """What `npy` holds, in 100 chunks."""
    values = random_array((100, 250), "u4")
    np.save(npy, values)
    return values


@pytest.fixture
def before_each_read(monkeypatch):
    def install(hook, preadv=os.preadv):
        def hooked(*arguments):
            hook()
            return preadv(*arguments)

        monkeypatch.setattr(os, "preadv", hooked)

    return install


def readers_alive():
    return [thread for thread in threading.enumerate() if thread.name == "gpubuf.load"]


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


def test_the_configured_threads_read_at_once(npy, values, before_each_read):
    readers, all_reading = set(), threading.Barrier(3, timeout=10)

    def meet_once():
        if threading.current_thread() not in readers:
            readers.add(threading.current_thread())
            all_reading.wait()

    before_each_read(meet_once)
    assert_identical(gb.load(npy), values)
    assert len(readers) == 3
    assert not readers_alive()


def test_a_small_file_takes_no_thread_and_no_pinned_memory(npy, before_each_read):
    np.save(npy, np.zeros(MiB - 1, "u1"))
    pinned_before, seen = gb.memory_stats("pinned").live_bytes, []
    before_each_read(lambda: seen.append((readers_alive(), gb.memory_stats("pinned").live_bytes)))
    gb.load(npy)
    assert seen == [([], pinned_before)]


def test_no_pinned_memory_is_needed(npy, values):
    gb.configure(pinned_limit=0)
    assert_identical(gb.load(npy), values)


def test_short_reads_are_continued(npy, values, monkeypatch):
    def read_a_little(descriptor, rooms, offset, preadv=os.preadv):
        return preadv(descriptor, [rooms[0][:333]], offset)

    monkeypatch.setattr(os, "preadv", read_a_little)
    assert_identical(gb.load(npy), values)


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
def test_ctrl_c_stops_every_reader(npy, before_each_read):
    reads = []

    def read_slowly():
        reads.append(threading.current_thread())
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.02)

    before_each_read(read_slowly)
    with pytest.raises(KeyboardInterrupt):
        gb.load(npy)
    assert len(reads) < 50
    assert not readers_alive()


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
