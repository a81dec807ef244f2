"""Rule 5: memory, operands and streams last as long as anything can touch them."""

import ctypes
import faulthandler
import queue
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import foreign
import numpy as np
import pytest
from accesses import (
    GPU_KINDS,
    KINDS,
    SIZE,
    each_driver,
    each_gpu_kind,
    each_how,
    each_pending,
    start_copy,
)
from holdings import held_after_trim, is_live
from stalling import A_MOMENT, delayed, stalled, warm_up, with_own_queues
from support import AT_LENGTH, PATIENCE_SECONDS, KiB, MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")

# What has to gather before exposed memory is put behind a fence.
BATCH_BYTES, BATCH_BLOCKS = 128 * MiB, 512


@pytest.mark.parametrize(
    "nbytes", [KiB, MiB, pytest.param(256 * MiB, marks=pytest.mark.backends("gpu"))]
)
@pytest.mark.parametrize("memory", ["pageable", "pinned"])
@pytest.mark.parametrize("how", ["copy", "copy_async", "after"])
def test_a_temporary_source_may_be_dropped(nbytes, memory, how):
    def filled(value):
        array = np.full(nbytes, value, "u1")
        return array if memory == "pageable" else gb.from_numpy(array, kind="pinned")

    buffer, sevens = gb.zeros(nbytes, "u1"), filled(7)
    with delayed(stream := gb.Stream()):
        order = {"after": stream.record()} if how == "after" else {"stream": stream}
    (gb.copy if how == "copy" else gb.copy_async)(buffer, sevens, **order)
    del sevens
    for _ in range(2):
        filled(9)
    assert (buffer.to_numpy() == 7).all()


@each_pending
@pytest.mark.parametrize("then", ["reuse", "trim"])
def test_a_buffer_may_be_dropped_under_its_copy(kind, how, then):
    values, allocating = random_array(SIZE, "u1"), gb.Stream()
    buffer, seen = gb.from_numpy(values, kind=kind, stream=allocating), gb.zeros(SIZE, "u1")
    with delayed(stream := gb.Stream()):
        start_copy(how, seen, buffer, stream)
        del buffer
    if then == "trim":
        gb.trim()
    gb.zeros(SIZE, "u1", kind=kind, stream=allocating)
    assert_identical(seen, values)


def test_the_temporary_of_an_overlapping_copy_is_kept():
    values = random_array(MiB, "u1")
    buffer = gb.from_numpy(values)
    gb.synchronize()
    gb.trim()
    with delayed(stream := gb.Stream()):
        gb.copy(buffer, buffer[::-1], stream=stream)
    successor = gb.zeros(MiB, "u1")
    assert_identical(buffer, values[::-1])
    assert not successor.to_numpy().any()


class Owner:
    """Another library's array on the GPU."""

    def __init__(self):
        self.memory = gb.full(SIZE, 7, "u1")
        self.__cuda_array_interface__ = self.memory.__cuda_array_interface__


ENDINGS = {
    "result": lambda future, stream: future.result(),
    "synchronize": lambda future, stream: gb.synchronize(),
    "stream": lambda future, stream: stream.synchronize(),
}


@pytest.mark.parametrize(
    ("how", "ending"),
    [*(("queued", name) for name in ENDINGS), ("deferred", "result"), ("deferred", "synchronize")],
)
def test_a_foreign_source_is_kept_until_the_copy_is_over(how, ending):
    dst, src = gb.zeros(SIZE, "u1"), Owner()
    alive = weakref.ref(src)
    with stalled(stream := gb.Stream()):
        future = start_copy(how, dst, src, stream)
        del src
        time.sleep(A_MOMENT)
        assert alive()
    ENDINGS[ending](future, stream)
    assert not alive()


@pytest.mark.parametrize("call", [gb.copy, gb.copy_async], ids=["copy", "copy_async"])
def test_operands_are_let_go_though_nobody_waits(call):
    operands, stream = [Owner(), Owner()], gb.Stream()
    gone = threading.Semaphore(0)
    for index in range(2):
        weakref.finalize(operands[index], gone.release)
    with stalled(stream):
        call(*operands, stream=stream)
        operands.clear()
        assert not gone.acquire(timeout=A_MOMENT)
    assert all(gone.acquire(timeout=PATIENCE_SECONDS) for _ in range(2))


@pytest.mark.parametrize("owner", ["gpubuf", "foreign"])
def test_a_buffer_outlives_the_stream_that_made_it(backend, owner):
    warm_up()
    before = backend == "fake" and held_after_trim()
    stream = gb.Stream() if owner == "gpubuf" else foreign.Stream()
    with delayed(stream):
        pass
    buffer = gb.full(SIZE, 7, "u1", stream=stream, label="orphan")
    if owner == "foreign":
        stream.destroy()
    del stream
    successors = [gb.Stream() for _ in range(100)]
    assert (buffer.copy(stream=successors[0]).to_numpy() == 7).all()
    del buffer
    gb.synchronize()
    assert not is_live("orphan")
    assert before == (backend == "fake" and held_after_trim())


@each_how
@pytest.mark.parametrize("thread", ["this", "another"])
@with_own_queues
def test_a_release_never_blocks(how, thread):
    held, stream = foreign.Stream(), gb.Stream()
    sizes = {"device": 300 * MiB, "managed": 300 * MiB}  # too large for the cache
    doomed = [gb.empty(sizes.get(kind, 4 * MiB), "u1", kind=kind) for kind in KINDS * 2]
    assert all(buffer.ptr for buffer in doomed[::2])
    doomed += [gb.empty(SIZE, "u1", shareable=True), gb.pin(np.ones(MiB))]
    operands = [gb.empty(SIZE, "u1"), gb.zeros(SIZE, "u1")]
    with ThreadPoolExecutor(1) as other, stalled(held), stalled(stream):
        doomed += [start_copy(how, *operands, stream), stream.record(), stream, *operands]
        del stream, operands
        doomed.clear() if thread == "this" else other.submit(doomed.clear).result()


def read_and_release(stream, buffers):
    """Has the stream read the last Buffer, which is then dropped. Gives its address."""
    address = buffers.pop().ptr
    stream.read(address, SIZE)
    return address


def new_address(kind):
    return gb.empty(SIZE, "u1", kind=kind).ptr


@each_driver
@with_own_queues
def test_exposed_memory_is_reused_only_after_foreign_work(driver):
    stream = foreign.Stream()
    for kind in GPU_KINDS:
        gb.synchronize()
        spares = [gb.empty(SIZE, "u1", kind=kind) for _ in range(2 * BATCH_BLOCKS)]
        victims = [spares.pop()]
        spares.clear()
        with stalled(stream) as stall:
            address = read_and_release(stream, victims)
            # One batch is fenced meanwhile, which does not block. The second has to.
            assert address not in [new_address(kind) for _ in range(2 * BATCH_BLOCKS - 2)]
            stall.release_after()
            for _ in range(3):
                new_address(kind)
            assert stall.is_over
        assert address in [new_address(kind) for _ in range(2 * BATCH_BLOCKS)]


@each_driver
@with_own_queues
def test_a_fence_does_not_cover_what_is_released_after_it(driver):
    stream, victims = foreign.Stream(), [gb.empty(SIZE, "u1")]
    warm_up()
    assert gb.empty(BATCH_BYTES, "u1").ptr
    gb.empty(1, "u1")  # puts that behind a fence, which is soon reached
    time.sleep(A_MOMENT)
    with stalled(stream):
        address = read_and_release(stream, victims)
        gb.empty(12345, "u1")  # is not in the cache, so it looks for what can be reclaimed
        assert address not in [new_address("device") for _ in range(10)]


@pytest.mark.parametrize("reclaim", [gb.trim, gb.synchronize], ids=["trim", "synchronize"])
@each_gpu_kind
def test_reclaiming_waits_for_foreign_work(kind, reclaim):
    stream, values = foreign.Stream(), random_array(SIZE, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    with delayed(stream) as stall:
        seen = stream.read(buffer.ptr, SIZE)
        del buffer
    reclaim()
    assert stall.is_over
    gb.zeros(SIZE, "u1", kind=kind)
    stream.wait()
    assert_identical(seen, values)


@each_gpu_kind
def test_synchronize_reclaims_exposed_memory(kind):
    gb.synchronize()
    address = new_address(kind)
    gb.synchronize()
    assert new_address(kind) == address


@pytest.mark.isolated
def test_threads_churn_while_another_library_queues_python_callbacks():
    """Each callback holds its stream until a Python thread's next heartbeat.

    So a call that kept the GIL while it waited for that stream would stop the heart for good.
    """
    seconds = 30 if AT_LENGTH else 0.5
    faulthandler.dump_traceback_later(seconds + 60, exit=True)
    stream, stop, beat = foreign.Stream(), threading.Event(), threading.Event()
    answers = queue.SimpleQueue()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def callback(_):
        beat.clear()
        answers.put(beat.wait(PATIENCE_SECONDS))

    def heart():
        while True:
            beat.set()
            time.sleep(0.001)

    def churn(number):
        values = np.full(SIZE << number, number, "u1")
        while not stop.is_set():
            own, buffer = gb.Stream(), gb.empty_like(values, kind=KINDS[number % len(KINDS)])
            upload = gb.copy_async(buffer, values, after=own.record())
            on_the_gpu = buffer.copy(kind="device", stream=stream if number % 2 else own)
            assert on_the_gpu.ptr_for(own)
            assert_identical(on_the_gpu, values)
            assert upload.done()
            if number == 0:
                gb.trim()

    warm_up()
    threading.Thread(target=heart, daemon=True).start()
    with ThreadPoolExecutor(8) as threads:
        churning = threads.map(churn, range(8))
        deadline, queued = time.monotonic() + seconds, 0
        while time.monotonic() < deadline:
            stream.command("cuLaunchHostFunc", callback, None)
            queued += 1
            time.sleep(0.004)
        stop.set()
    list(churning)
    stream.wait()
    assert [answers.get_nowait() for _ in range(queued)] == [True] * queued
