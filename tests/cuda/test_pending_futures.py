"""Rule 3: a Future whose copy is held up by a stalled stream."""

import asyncio
import gc
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import foreign
import numpy as np
import pytest
from accesses import SIZE, each_driver, each_how, start_copy
from stalling import A_MOMENT, delayed, stall_stream, stalled
from support import PATIENCE_SECONDS, PLACES, MiB, assert_identical, put, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")


def prepare():
    """A stream, and a destination with a source of sevens."""
    return gb.Stream(), gb.zeros(SIZE, "u1"), gb.full(SIZE, 7, "u1")


@each_how
def test_result_times_out_and_can_be_tried_again(how):
    stream, dst, src = prepare()
    with delayed(stream) as stall:
        future = start_copy(how, dst, src, stream)
        for timeout in (0, -1, 0.001):
            with pytest.raises(TimeoutError):
                future.result(timeout)
    assert future.result(timeout=PATIENCE_SECONDS) is dst
    assert stall.is_over


@each_how
def test_polling_alone_sees_the_end(how):
    stream, dst, src = prepare()
    with delayed(stream) as stall:
        future, event = start_copy(how, dst, src, stream), stream.record()
        assert not event.done()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (future.done() and event.done()):
        assert time.monotonic() < deadline
    assert stall.is_over


@each_how
def test_many_threads_may_wait_for_one_future(how):
    stream, dst, src = prepare()
    with ThreadPoolExecutor(4) as threads:
        with delayed(stream):
            future = start_copy(how, dst, src, stream)
            results = threads.map(future.result, [None] * 4)
        assert all(result is dst for result in results)


@pytest.mark.parametrize("dst_place", PLACES)
@pytest.mark.parametrize("src_place", PLACES)
def test_without_a_stream_it_never_blocks(dst_place, src_place):
    values, stream = random_array(MiB, "u1"), gb.Stream()
    dst, src = put(np.zeros(MiB, "i2"), dst_place), put(np.zeros(MiB, "u1"), src_place)
    with stalled(stream):
        start_copy("deferred", src, values, stream)
        future = gb.copy_async(dst, src[::-1])
        assert not future.done()
    assert_identical(future.result(), values[::-1].astype("i2"))


@each_driver
def test_without_a_stream_it_follows_foreign_work_on_exposed_memory(driver):
    values, stream = random_array(SIZE, "u1"), foreign.Stream()
    for kind in ("device", "pinned"):
        buffer, seen = gb.zeros(SIZE, "u1", kind=kind), np.zeros(SIZE, "u1")
        with delayed(stream):
            stream.write(buffer.ptr, values)
            future = gb.copy_async(seen, buffer)
            assert not future.done()
        assert_identical(future.result(), values)


@each_how
def test_callbacks_run_in_order_on_another_thread_though_the_future_is_dropped(how, monkeypatch):
    (stream, dst, src), reports = prepare(), queue.SimpleQueue()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.put(report.exc_type))
    with stalled(stream):
        future = start_copy(how, dst, src, stream)
        future.add_done_callback(lambda _: reports.put(threading.get_ident()))
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(lambda done: reports.put(done.done() and done.result()))
        del future
        time.sleep(A_MOMENT)
        assert reports.empty()
    thread, error, result = (reports.get(timeout=PATIENCE_SECONDS) for _ in range(3))
    assert thread != threading.get_ident()
    assert error is ZeroDivisionError
    assert result is dst


@each_how
def test_a_callback_may_wait_for_other_copies(how):
    (stream, dst, src), reports = prepare(), queue.SimpleQueue()

    def download(done):
        array = gb.copy_async(np.zeros(SIZE, "u1"), done.result(), after=stream.record()).result()
        gb.synchronize()
        reports.put(array)

    with stalled(stream):
        start_copy(how, dst, src, stream).add_done_callback(download)
    assert (reports.get(timeout=PATIENCE_SECONDS) == 7).all()


@each_how
def test_await_leaves_the_event_loop_running_and_can_be_cancelled(how):
    stream, dst, src = prepare()

    async def main(future, stall):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.001)
        asyncio.get_running_loop().call_later(A_MOMENT, stall.release)
        return await future

    with stalled(stream) as stall:
        assert asyncio.run(main(start_copy(how, dst, src, stream), stall)) is dst


@each_how
def test_a_copy_may_outlast_the_event_loop_that_awaited_it(how):
    (stream, dst, src), finished = prepare(), threading.Event()
    with stalled(stream):
        future = start_copy(how, dst, src, stream)
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(future, 0.001))
        future.add_done_callback(lambda _: finished.set())
    assert finished.wait(PATIENCE_SECONDS)


@pytest.mark.isolated
def test_ctrl_c_interrupts_a_wait_and_the_copy_goes_on():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for how in ("queued", "deferred"):
        stream, dst, src = prepare()
        with stalled(stream):
            future = start_copy(how, dst, src, stream)
            interrupt = threading.Timer(A_MOMENT, os.kill, [os.getpid(), signal.SIGINT])
            with pytest.raises(KeyboardInterrupt):
                (interrupt.start(), future.result())
        assert (future.result().to_numpy() == 7).all()


def test_the_error_of_a_copy_whose_await_was_cancelled_is_reported(monkeypatch):
    errors, stream = queue.SimpleQueue(), gb.Stream()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: errors.put(report.exc_type))

    async def give_up(future):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.001)

    with stalled(stream):
        text, after = np.array(["pear"]), stream.record()
        asyncio.run(give_up(gb.copy_async(np.empty(1), text, casting="unsafe", after=after)))
    gb.synchronize()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while errors.empty() and time.monotonic() < deadline:
        gc.collect()  # asyncio's own objects hold the Future in a cycle
    assert errors.get_nowait() is ValueError


def test_among_many_copies_on_a_stream_only_those_before_a_stall_end():
    stream, dst, src = prepare()
    ended = queue.SimpleQueue()
    with stalled(stream):
        earlier = [gb.copy_async(dst, src, stream=stream) for _ in range(40)]
        stall = stall_stream(stream)
        later = [gb.copy_async(dst, src, stream=stream) for _ in range(40)]
    with closing(stall):
        earlier[-1].add_done_callback(ended.put)
        assert ended.get(timeout=PATIENCE_SECONDS) is earlier[-1]
        time.sleep(A_MOMENT)
        assert [future.done() for future in earlier + later] == [True] * 40 + [False] * 40
