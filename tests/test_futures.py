"""copy_async and its Future, where nothing is held up."""

import asyncio
import itertools
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    PATIENCE_SECONDS,
    PLACES,
    MiB,
    Twin,
    assert_identical,
    copy_models,
    put,
    random_array,
)

import gpubuf as gb


@pytest.fixture(params=["no stream", "stream"])
def stream(request):
    return gb.Stream() if request.param == "stream" else None


@pytest.fixture
def unraisable(monkeypatch):
    """A queue of the types of the errors that reach sys.unraisablehook."""
    errors = queue.SimpleQueue()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: errors.put(report.exc_type))
    return errors


def failing_copy():
    return gb.copy_async(np.empty(2), np.array(["1", "pear"]), casting="unsafe")


@pytest.mark.parametrize("dst_place", PLACES)
@pytest.mark.parametrize("src_place", PLACES)
def test_it_copies_as_copy_does(stream, dst_place, src_place):
    dst, src = Twin.random((60, 70), "f4", dst_place), Twin.random((70, 70), "f4", src_place)
    for to, source in [
        (dst, src[:60]),
        (dst[1:, 3:50], src[:59, :47]),
        (dst[::-2], src.transpose()[:30]),
        (dst[5:9], Twin.random(70, "i2", src_place)),
        (dst[1:], dst[:-1]),
    ]:
        future = gb.copy_async(to.actual, source.actual, stream=stream)
        assert future.result() is to.actual
        assert future.done()
        copy_models(to, source)
        dst.check()


@pytest.mark.parametrize("src", [7, [7, 7, 7], b"\7\7\7", np.uint8(7)], ids=repr)
def test_a_source_need_not_be_an_array(stream, src):
    dst = gb.copy_async(gb.zeros(3, "i4"), src, stream=stream).result()
    assert_identical(dst, np.full(3, 7, "i4"))


def test_copies_that_nobody_waits_for_happen_in_order():
    values = random_array(MiB, "u1")
    stops = [put(np.zeros(MiB, "u1"), place) for place in PLACES * 2]
    streams = itertools.cycle([None, gb.Stream(), None, None, gb.Stream()])
    for src, dst in itertools.pairwise([values.copy(), *stops]):
        gb.copy_async(dst, src, stream=next(streams))
        gb.copy_async(src, 0, stream=next(streams))
    assert_identical(stops[-1].to_numpy(), values)
    gb.synchronize()
    assert not any(gb.wrap(stop).to_numpy().any() for stop in stops[:-1])


@pytest.mark.parametrize(
    ("dst", "src", "error"),
    [
        (np.zeros(3), np.ones(4), ValueError),
        (np.zeros(3, "i4"), np.ones(3), TypeError),
        (np.broadcast_to(0.0, 3), 1, ValueError),
    ],
    ids=["shape", "casting", "read-only"],
)
def test_arguments_are_checked_at_once(stream, dst, src, error):
    with pytest.raises(error):
        gb.copy_async(dst, src, stream=stream)


def test_an_empty_copy_has_a_real_future(stream):
    dst = gb.empty((0, 3))
    future = gb.copy_async(dst, np.empty(3), stream=stream)
    assert isinstance(future, gb.Future)
    assert future.result() is dst


def test_the_error_is_raised_by_each_result():
    future = failing_copy()
    for _ in range(2):
        with pytest.raises(ValueError, match="pear"):
            future.result()
    assert future.done()


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize(
    "call",
    [
        gb.copy,
        lambda *pair, **order: gb.copy_many([pair], **order),
        lambda *pair, **order: gb.copy_async(*pair, **order).result(),
    ],
    ids=["copy", "copy_many", "copy_async"],
)
def test_a_call_after_a_failure_fails_and_copies_nothing(stream, call, size):
    dst, failure = gb.zeros(size), failing_copy()
    with pytest.raises(ValueError, match="pear"):
        call(dst, gb.full(size, 1.0), stream=stream, after=failure)
    assert not dst.to_numpy().any()
    with pytest.raises(ValueError, match="pear"):
        failure.result()


def test_a_failure_is_not_passed_on_by_the_memory(stream):
    dst = gb.empty(2)
    failure = gb.copy_async(dst, np.array(["1", "pear"]), casting="unsafe")
    assert_identical(gb.copy_async(dst, 7, stream=stream).result(), np.full(2, 7.0))
    with pytest.raises(ValueError, match="pear"):
        failure.result()


def test_an_error_that_nobody_retrieved_is_reported(unraisable):
    failing_copy()
    assert unraisable.get(timeout=PATIENCE_SECONDS) is ValueError


def test_an_error_that_was_retrieved_is_not(unraisable):
    with pytest.raises(ValueError, match="pear"):
        failing_copy().result()
    gb.synchronize()
    assert unraisable.empty()


def test_a_callback_on_a_future_that_is_done_runs_at_once(unraisable):
    future, seen = gb.copy_async(np.empty(3), 1), []
    future.result()
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(seen.append)
    assert seen == [future]
    assert unraisable.get_nowait() is ZeroDivisionError


@pytest.mark.parametrize(
    "call", [lambda f: f.add_done_callback(3), lambda f: f.result("soon")], ids=["callback", "time"]
)
def test_bad_arguments(call):
    with pytest.raises(TypeError):
        call(gb.copy_async(np.empty(3), 1))


def test_await_gives_the_result_or_the_error(stream):
    rows = random_array((4, MiB), "u1")

    async def round_trip(row):
        buffer = await gb.copy_async(gb.empty_like(row), row, stream=stream)
        return await gb.copy_async(np.empty_like(row), buffer, stream=stream)

    async def main():
        with pytest.raises(ValueError, match="pear"):
            await failing_copy()
        return await asyncio.gather(*map(round_trip, rows))

    assert_identical(np.array(asyncio.run(main())), rows)


def test_exit_finishes_copies_and_reports_their_errors(run_child, tmp_path):
    code = f"""
        import numpy as np
        import gpubuf as gb

        file = np.memmap({str(tmp_path / "out")!r}, "u1", "w+", shape=2**22)
        buffer = gb.empty_like(file)
        for value in range(20):
            gb.copy_async(buffer, np.full_like(file, value))
            last = gb.copy_async(file, buffer)
        gb.copy_async(np.empty(1), np.array(["pear"]), casting="unsafe", after=last)
    """
    assert "pear" in run_child(code).stderr
    assert (np.fromfile(tmp_path / "out", "u1") == 19).all()


def test_a_forked_worker_of_multiprocessing_finishes_its_copies(run_child):
    code = """
        import mmap, multiprocessing
        import numpy as np
        import gpubuf as gb

        def start_copies():
            for value in range(20):
                gb.copy_async(shared, value)

        shared = np.frombuffer(mmap.mmap(-1, 2**25), "u1")
        worker = multiprocessing.get_context("fork").Process(target=start_copies)
        worker.start()
        worker.join()
        print(shared.min())
    """
    assert run_child(code).stdout == "19\n"


def test_a_small_copy_that_nothing_waits_for_still_runs():
    """A thread that waits runs a small copy itself, so no thread of gpubuf's is woken for it."""
    dst, ended = gb.zeros(100, "i4"), queue.SimpleQueue()
    for number in range(50):
        gb.copy_async(dst, np.full(100, -1, "i4")).result()
        gb.copy_async(dst, np.full(100, number, "i4")).add_done_callback(ended.put)
        assert ended.get(timeout=PATIENCE_SECONDS).result().to_numpy().tolist() == [number] * 100


@pytest.mark.parametrize("in_place", [True, False], ids=["left to a runner", "taken over"])
def test_threads_that_wait_for_the_same_small_copies_run_each_once(in_place):
    row = gb.from_numpy(np.arange(400))
    spare = row if in_place else row.copy()  # A waiting thread runs no copy that overlaps.
    with ThreadPoolExecutor(3) as threads:
        for _ in range(200):
            shift = gb.copy_async(spare[:-1], row[1:])
            row, spare = spare, row
            waits = [threads.submit(shift.result) for _ in range(3)]
            assert all(wait.result(PATIENCE_SECONDS) is shift.result() for wait in waits)
    assert_identical(row, np.minimum(np.arange(400) + 200, 399))
