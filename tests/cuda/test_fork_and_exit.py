"""A forked child and an exiting interpreter neither hang nor disturb the driver."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import foreign
import numpy as np
import pytest
from accesses import KINDS, start_copy
from forking import run_forked
from stalling import stalled
from support import AT_LENGTH, MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")

# Made once, since a child that is forked while NumPy's generator runs inherits its lock, held.
VALUES = random_array(8 * MiB, "u1")


def round_trip(**placement):
    buffer = gb.from_numpy(VALUES, **placement)
    assert_identical(buffer, VALUES)
    return buffer


def refuses_the_gpu_and_uses_the_cpu(buffers):
    for call in (lambda: gb.empty(8 * MiB, "u1"), buffers[0].to_numpy, lambda: buffers[0].fill(0)):
        with pytest.raises(gb.DeviceError, match="fork"):
            call()
    buffers.clear()
    gb.trim()
    return round_trip(device="cpu").device == "cpu"


@pytest.mark.isolated
def test_a_child_forked_before_cuda_started_has_the_gpu():
    ctypes.CDLL("libcuda.so.1")  # as importing another library may
    round_trip(kind="host")  # starts the workers, which the child does not inherit
    assert run_forked(lambda: round_trip().device == "cuda:0")


@pytest.mark.isolated
def test_a_child_forked_after_cuda_started():
    buffers = [round_trip(kind=kind) for kind in KINDS]
    assert all(buffer.ptr for buffer in buffers[1::2])
    round_trip()  # leaves a block in the cache, which the child must not be given
    assert run_forked(refuses_the_gpu_and_uses_the_cpu, buffers)
    for buffer in buffers:
        assert_identical(buffer, VALUES)
    round_trip()


@pytest.mark.isolated
def test_a_child_forked_after_only_another_library_started_cuda():
    def child():
        with pytest.raises(gb.DeviceError, match="fork"):
            gb.empty(3)
        return round_trip(device="cpu").device == "cpu"

    foreign.context_of(0)
    assert run_forked(child)


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_a_child_does_not_wait_for_a_container_that_another_thread_had():
    vector, mirror, held = gb.Vector(9, "u1"), gb.Mirror(9, "u1"), gb.Stream()
    source = gb.empty(9, "u1")

    def look():
        with mirror.host("r"):
            pass

    def child():
        with pytest.raises(gb.DeviceError, match="fork"):
            look()
        return vector.count == 0

    with ThreadPoolExecutor(2) as threads, stalled(held):
        source.fill(1, stream=held)
        with mirror.device() as lent:
            lent.fill(1, stream=held)
        blocked = threads.submit(vector.extend, source), threads.submit(look)
        assert not wait(blocked, timeout=0.2).done
        assert run_forked(child)


@pytest.mark.isolated
def test_children_forked_while_another_thread_copies():
    buffers, stop = [round_trip()], threading.Event()

    def keep_copying():
        while not stop.is_set():
            gb.copy_async(np.empty_like(VALUES), round_trip(stream=gb.Stream())).result()
            gb.trim()

    with ThreadPoolExecutor(1) as thread:
        copying = thread.submit(keep_copying)
        try:
            assert all(run_forked(refuses_the_gpu_and_uses_the_cpu, buffers) for _ in range(10))
        finally:
            stop.set()
    copying.result()


def disowns_pending_work(futures, others):
    event, stream, *buffers = others
    calls = [future.result for future in futures] + [event.synchronize, stream.synchronize]
    for call in (*calls, stream.record, lambda: gb.copy(np.empty(1), 0, after=futures)):
        with pytest.raises(gb.DeviceError, match="fork"):
            call()
    del event, stream, call, calls
    futures.clear()
    others.clear()
    on_the_host = gb.copy_async(np.empty_like(VALUES), VALUES)
    assert_identical(on_the_host.result(), VALUES)
    return refuses_the_gpu_and_uses_the_cpu(buffers)


@pytest.mark.isolated
def test_a_child_forked_while_copies_are_pending():
    src, dsts, stream = round_trip(), gb.zeros((2, VALUES.size), "u1"), gb.Stream()
    with stalled(stream):
        futures = [
            start_copy(how, dst, src, stream)
            for how, dst in zip(["queued", "deferred"], dsts, strict=True)
        ]
        assert run_forked(disowns_pending_work, futures, [stream.record(), stream, src])
    for future in futures:
        assert_identical(future.result(), VALUES)


def test_a_forked_child_exits_normally(run_child):
    code = f"""
        import os, warnings
        import numpy as np
        import gpubuf as gb

        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        buffers = [gb.from_numpy(np.ones(2**20), kind=kind) for kind in {KINDS}]
        stream = gb.Stream()
        pending = [gb.copy_async(buffers[0], buffers[-1], after=stream.record()) for _ in range(9)]
        pending[-1].add_done_callback(id)
        if child := os.fork():
            print(os.waitpid(child, 0)[1], buffers[0].to_numpy().sum())
    """
    result = run_child(code)
    assert (result.stdout.split(), result.stderr) == (["0", f"{2**20}.0"], "")


@pytest.mark.backends("fake")
def test_a_child_forked_while_another_thread_copies_exits_normally(run_child):
    code = """
        import os, signal, sys, threading, warnings
        import numpy as np
        import gpubuf as gb

        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        values = np.arange(2**21)
        buffer, stop = gb.from_numpy(values), threading.Event()

        def keep_copying():
            while not stop.is_set():
                gb.copy_async(buffer, buffer.to_numpy()).result()

        thread = threading.Thread(target=keep_copying)
        thread.start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    gb.empty(3)
                except gb.DeviceError as error:
                    del buffer
                    sys.exit("fork" not in str(error))
                sys.exit("the child was given the GPU")
            print(os.waitpid(child, 0)[1], flush=True)
        stop.set()
        thread.join()
        print((buffer.to_numpy() == values).all())
    """
    result = run_child(code)
    assert (result.stdout.split(), result.stderr) == (["0"] * 5 + ["True"], "")


@pytest.mark.parametrize("items", [2**16, 2**19, 2**22])
def test_exit_with_live_buffers_and_a_thread_in_the_middle_of_a_copy(run_child, items):
    code = f"""
        import threading
        import numpy as np
        import gpubuf as gb

        cycle = [gb.zeros(2**20, kind=kind) for kind in {KINDS}]
        cycle += [np.asarray(cycle[1]), cycle]
        copying = threading.Event()

        def copy_for_ever(values):
            while True:
                gb.from_numpy(values).to_numpy(values)
                gb.copy_async(values, cycle[0][:1]).add_done_callback(id)
                copying.set()

        values = np.ones({items})
        threading.Thread(target=copy_for_ever, args=[values], daemon=True).start()
        copying.wait()
    """
    assert run_child(code).stderr == ""


@pytest.mark.parametrize("how", ["queued", "deferred"])
def test_exit_with_copies_pending_on_a_stalled_stream(run_child, tmp_path, how):
    code = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import numpy as np
        from accesses import start_copy
        from stalling import stall_stream
        import gpubuf as gb

        file = np.memmap({str(tmp_path / "out")!r}, "u1", "w+", shape=2**20)
        stream, buffer, sevens = gb.Stream(), gb.empty_like(file), gb.full(2**20, 7, "u1")
        capsule = gb.zeros(3).__dlpack__()
        stall = stall_stream(stream)
        cycle = [start_copy({how!r}, buffer, sevens, stream), stream.record(), stream]
        cycle.append(cycle)
        gb.copy_async(file, buffer).add_done_callback(lambda future: future.result())
        stall.release_after(0.1)
    """
    assert run_child(code).stderr == ""
    assert (np.fromfile(tmp_path / "out", "u1") == 7).all()


def test_exit_with_everything_at_once(backend, run_child):
    code = f"""
        import threading
        import numpy as np
        from stalling import stall_stream
        import gpubuf as gb

        in_globals = [gb.zeros(2**16, kind=kind) for kind in {KINDS}]
        cycle = [gb.zeros(2**16, kind=kind) for kind in {KINDS}]
        cycle.append(cycle)
        del cycle
        capsule = gb.zeros(3).__dlpack__()
        copying = threading.Event()

        def copy_for_ever(values):
            while True:
                gb.from_numpy(values).to_numpy(values)
                copying.set()

        threading.Thread(target=copy_for_ever, args=[np.ones(2**20)], daemon=True).start()
        copying.wait()
        stream = gb.Stream()
        stall_stream(stream).release_after(0.2)
        pending = gb.copy_async(in_globals[0], in_globals[1], stream=stream)
    """
    for _ in range(100 if AT_LENGTH else 1 if backend == "gpu" else 3):
        assert run_child(code).stderr == ""


def refuses_what_the_parent_is_writing(dst, src):
    for call in (dst.to_numpy, lambda: np.asarray(dst), lambda: gb.copy_async(dst, 0)):
        with pytest.raises(gb.DeviceError, match="fork"):
            call()
    src.fill(1)
    return src[0].item() == 1


@pytest.mark.isolated
def test_a_child_cannot_read_a_copy_that_was_pending_at_the_fork():
    stream, dst, src = gb.Stream(), gb.zeros(9, kind="host"), gb.zeros(9, kind="host")
    with stalled(stream):
        start_copy("deferred", dst, src, stream)
        assert run_forked(refuses_what_the_parent_is_writing, dst, src)


def test_a_future_that_is_done_during_exit_has_really_arrived(run_child):
    code = """
        import atexit

        @atexit.register  # before gpubuf's own handler, so it runs after that
        def copy_at_exit():
            with stalled(stream) as stall:
                stall.release_after()
                gb.copy_async(buffer, 5, stream=stream).result()
                print(stall.is_over)

        import gpubuf as gb
        from stalling import stalled

        buffer, stream = gb.zeros(9), gb.Stream()
    """
    assert run_child(code).stdout == "True\n"
