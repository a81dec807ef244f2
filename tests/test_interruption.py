"""Signals' handlers run during a long copy or wait, and Ctrl-C ends it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import fake_driver
import foreign
import numpy as np
import pytest
from stalling import stalled
from support import GiB, MiB, assert_identical, random_array

import gpubuf as gb

PROMISED_SECONDS = 0.1
# A loaded machine can delay any one attempt.
ATTEMPTS = 5
with_a_driver = pytest.mark.backends("fake", "gpu")


@contextmanager
def alarm(handler, seconds=0.005):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def seconds_to_interrupt(call, after):
    """Python gives Ctrl-C no other treatment than this handler."""
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler, after):
        call()
    return time.perf_counter() - start - after


def check_prompt(call, after=0.005):
    assert any(seconds_to_interrupt(call, after) < PROMISED_SECONDS for _ in range(ATTEMPTS))


def long_copy_into(kind, strides=(128, 64)):
    """Half a GiB of bytes that each lie in another cache line, from far less memory."""
    src = np.lib.stride_tricks.as_strided(np.zeros(5 * MiB, "u1"), (2**15, 2**14), strides)
    dst = gb.empty(src.shape, "u1", kind=kind)
    return lambda: gb.copy(dst, src)


def long_upload():
    return long_copy_into("device")


def long_transposing_upload():
    return long_copy_into("device", strides=(32, 64))


def long_host_copy():
    return long_copy_into("host")


def long_download():
    src = gb.empty(GiB // 8, "f2")
    return lambda: src.to_numpy(dtype="c16")


def long_conversion_by_numpy():
    text, dst = np.full(8 * MiB, b"7"), gb.empty(8 * MiB, "u1")
    return lambda: gb.copy(dst, text, casting="unsafe")


def long_list():
    pairs = [(gb.empty(64 * 1024, "u1", kind="host"), np.zeros(64 * 1024, "f2"))] * 20_000
    return lambda: gb.copy_many(pairs, casting="unsafe")


@pytest.mark.parametrize(
    "prepare",
    [
        long_upload,
        # The stand-in can take longer than is promised to emulate the kernels that are queued.
        pytest.param(long_transposing_upload, marks=pytest.mark.backends("cpu", "gpu")),
        long_host_copy,
        long_download,
        long_conversion_by_numpy,
        long_list,
    ],
)
def test_a_long_copy_is_interrupted(threads, prepare):
    call = prepare()
    gb.from_numpy(np.zeros((64, 64))[:, ::2].T)  # Starts all that a first copy does.
    check_prompt(call, after=0.05)
    values = random_array(3 * MiB, "u1")
    assert_identical(gb.from_numpy(values), values)


@pytest.mark.backends("gpu")
def test_a_long_transfer_from_pinned_memory_is_interrupted():
    row, dst = gb.empty(64 * MiB, "u1"), gb.empty((160, 64 * MiB), "u1", kind="pinned")
    check_prompt(lambda: gb.copy(dst, row))


@pytest.mark.backends("fake")
@pytest.mark.parametrize(("dst_place", "src_place"), [("pinned", 0), (1, 0), (0, "pinned")])
def test_the_copy_engine_gets_at_most_a_gib_at_a_time(dst_place, src_place):
    def allocate(place):
        where = {"kind": place} if place == "pinned" else {"device": place}
        return gb.empty(GiB + MiB, "u1", **where)

    dst, src = allocate(dst_place), allocate(src_place)
    marks = random_array(1025, "u1")
    src[::MiB] = marks
    fake_driver.reset_counters()
    gb.copy(dst, src)
    assert fake_driver.calls("cuStreamSynchronize") == 2
    assert_identical(dst[::MiB], marks)


@pytest.mark.backends("fake")
def test_over_a_gib_of_the_wider_type_is_cut_into_parts(threads):
    src = gb.empty((GiB + MiB) // 16, "c16", kind="pinned")
    dst, marks = gb.empty(src.shape, "c8"), np.arange(1025, dtype="c8")
    src[:: MiB // 16] = marks
    dst[:MiB] = src[:MiB]  # Allocates the staging, which is waited for too.
    fake_driver.reset_counters()
    gb.copy_async(dst, src).result()  # The main thread would also wait whenever it pauses.
    assert fake_driver.moved_bytes("upload") == src.nbytes
    parts, streams = 2, 2
    assert fake_driver.calls("cuStreamSynchronize") == parts * streams
    assert_identical(dst[:: MiB // 16], marks)


WAITS = {
    "its own work": lambda buffer, stream: buffer.to_numpy(),
    "a host view": lambda buffer, stream: np.asarray(buffer),
    "a copy by NumPy": lambda buffer, stream: np.array(buffer),
    "a memoryview": lambda buffer, stream: memoryview(buffer),
    "an address": lambda buffer, stream: buffer.ptr,
    "a stream": lambda buffer, stream: stream.synchronize(),
    "a staged copy on it": lambda buffer, stream: gb.from_numpy(np.ones(99), stream=stream),
    "an event": lambda buffer, stream: stream.record().synchronize(),
    "a future": lambda buffer, stream: gb.copy_async(np.empty(9), buffer).result(),
    "everything": lambda buffer, stream: gb.synchronize(),
}


@with_a_driver
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_is_interrupted_and_the_work_goes_on(wait):
    buffer, stream = gb.zeros(9, kind="managed"), gb.Stream()
    wait(buffer, stream)
    with stalled(stream):
        buffer.fill(5, stream=stream)
        check_prompt(lambda: wait(buffer, stream))
    assert_identical(buffer, np.full(9, 5.0))


@with_a_driver
@pytest.mark.parametrize("wait", [gb.Buffer.to_numpy, lambda _: gb.trim()], ids=["copy", "trim"])
def test_a_wait_for_foreign_work_is_interrupted(wait):
    exposed, released = gb.full(9, 5), gb.empty(9)
    assert exposed.ptr != released.ptr
    with stalled(gb.Stream()):
        del released
        check_prompt(lambda: wait(exposed))
    assert_identical(exposed, np.full(9, 5))


@with_a_driver
@pytest.mark.parametrize("consume", [lambda buffer: bytearray(72) == buffer, b"".__add__])
def test_a_consumer_of_the_buffer_cannot_swallow_it(consume):
    buffer, stream = gb.zeros(9, kind="managed"), gb.Stream()

    def consume_and_go_on():
        with suppress(TypeError):
            consume(buffer)
        time.sleep(0)

    with stalled(stream):
        buffer.fill(5, stream=stream)
        check_prompt(consume_and_go_on)


@with_a_driver
@pytest.mark.parametrize("view", [np.asarray, memoryview])
def test_one_signal_raises_once(view):
    buffer, other, stream = gb.zeros(9, kind="managed"), gb.zeros(9, kind="host"), gb.Stream()
    with stalled(stream), alarm(signal.default_int_handler, 0.02):
        buffer.fill(5, stream=stream)
        try:
            saved = view(buffer)
        except KeyboardInterrupt:
            saved = np.asarray(other)
    assert not any(saved)


@pytest.mark.backends("fake")
def test_a_handler_runs_with_the_programs_own_context():
    stream, seen = gb.Stream(1), []
    with stalled(stream) as stall:

        def handler(*_):
            seen.append((foreign.current_device(), gb.empty(1).device))
            stall.release()

        with alarm(handler):
            stream.synchronize()
    assert seen == [(None, "cuda:0")]


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_a_queued_copy_that_waits_for_its_temporary_is_interrupted():
    buffer, stream = gb.from_numpy(np.arange(99_999)), gb.Stream()
    batches = [gb.empty(128 * MiB, "u1") for _ in range(2)]
    with stalled(stream):
        assert batches.pop().ptr
        gb.empty(1)  # Puts that batch behind a fence, so that the next has to wait for it.
        assert batches.pop().ptr
        check_prompt(lambda: gb.copy(buffer, buffer[::-1], stream=stream))
    assert_identical(buffer, np.arange(99_999))


@pytest.mark.backends("fake")
def test_a_wait_for_staging_is_interrupted_and_long_copies_take_turns(threads):
    """Three of these hold all the staging that there is."""
    gb.configure(staging_bytes=16 * MiB)
    calls, values = [long_transposing_upload() for _ in range(4)], random_array(16 * MiB, "u1")
    try:
        with ThreadPoolExecutor(3) as others:
            running = [others.submit(call) for call in calls[1:]]
            time.sleep(0.2)
            # The only limit is the others' end, since all four queue for the stand-in's one lock.
            seconds_to_interrupt(calls[0], after=0.005)
            assert_identical(gb.from_numpy(values), values)
            assert not any(each.done() for each in running)
    finally:
        gb.configure(staging_bytes=None)


@with_a_driver
def test_a_handler_cannot_change_a_container_that_its_thread_is_changing():
    vector, mirror, stream = gb.Vector(9, "u1"), gb.Mirror(3, "u1"), gb.Stream()
    items = gb.empty(3, "u1")

    def look():
        with mirror.host():
            pass

    with stalled(stream):
        items.fill(1, stream=stream)
        with mirror.device() as lent:
            lent.fill(1, stream=stream)
        for change, again in (lambda: vector.extend(items), vector.clear), (look, look):
            with (
                pytest.raises(RuntimeError, match="middle of changing"),
                alarm(lambda *_, f=again: f()),
            ):
                change()
    vector.extend(items)
    with mirror.host() as array:
        assert_identical(vector.data, array)


def is_under_way_when_a_handler_runs(direction, rows):
    """Checks a copy during which a handler uses gpubuf."""
    values = random_array((rows, MiB), "u1")
    # The host takes long over these, and the GPU does not.
    array = np.zeros((*values.shape, 2), "u1")[..., ::-1, 1]
    buffer = gb.zeros(values.shape, "u1", kind="host" if direction == "host" else "device")
    dst, src = (array, buffer) if direction == "download" else (buffer, array)
    gb.copy(src, values)
    written_rows = []

    def handler(*_):
        written_rows.append(gb.wrap(dst)[:, :64].to_numpy().any(axis=1).sum())
        gb.configure(staging_bytes=32 * MiB)  # This waits for all who hold staging.
        gb.configure(staging_bytes=None)

    with alarm(handler):
        gb.copy_many(zip(dst, src, strict=True) if direction == "batch" else [(dst, src)])
    assert_identical(dst, values)
    return any(0 < count < rows for count in written_rows)


@pytest.mark.parametrize("direction", ["upload", "download", "host", "batch"])
@pytest.mark.parametrize("threads", [1, 2], indirect=True)
def test_a_handler_that_returns_may_use_gpubuf_and_the_copy_is_whole(direction, threads):
    assert any(is_under_way_when_a_handler_runs(direction, rows) for rows in (128, 384, 1152))


@pytest.mark.usefixtures("threads")
def test_a_small_result_that_is_slow_to_gather_is_left_to_another_thread():
    """The thread that waits for a short copy runs it, and cannot then be interrupted."""
    src = np.lib.stride_tricks.as_strided(np.zeros(64 * MiB, "u1"), (2**11, 2**13), (8192, 4096))
    dst, tiny = np.empty(src.shape, "u1"), np.empty(1)
    for _ in range(ATTEMPTS):
        gb.copy_async(tiny, 0).result()  # After this, no thread is woken for a short copy.
        future, start = gb.copy_async(dst, src), time.thread_time()
        future.result()
        assert time.thread_time() - start < 0.01
