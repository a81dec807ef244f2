"""A forked child and an exiting interpreter neither hang nor disturb the driver."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from forking import run_forked
from support import MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")

KINDS = ("device", "pinned", "mapped", "managed", "host")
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
def test_children_forked_while_another_thread_copies():
    buffers, stop = [round_trip()], threading.Event()

    def keep_copying():
        while not stop.is_set():
            round_trip()
            gb.trim()

    with ThreadPoolExecutor(1) as thread:
        copying = thread.submit(keep_copying)
        try:
            assert all(run_forked(refuses_the_gpu_and_uses_the_cpu, buffers) for _ in range(10))
        finally:
            stop.set()
    copying.result()


def test_a_forked_child_exits_normally(run_child):
    code = f"""
        import os, warnings
        import numpy as np
        import gpubuf as gb

        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        buffers = [gb.from_numpy(np.ones(2**20), kind=kind) for kind in {KINDS}]
        if child := os.fork():
            print(os.waitpid(child, 0)[1], buffers[0].to_numpy().sum())
    """
    result = run_child(code)
    assert (result.stdout.split(), result.stderr) == (["0", f"{2**20}.0"], "")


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
                copying.set()

        values = np.ones({items})
        threading.Thread(target=copy_for_ever, args=[values], daemon=True).start()
        copying.wait()
    """
    assert run_child(code).stderr == ""
