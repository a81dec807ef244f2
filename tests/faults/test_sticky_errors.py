"""After an error that ends CUDA for the process, as a kernel's illegal address does.

Each test also shows that its process exits cleanly, with Buffers and Futures still alive.
"""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor

import fake_driver
import foreign
import numpy as np
import pytest
from forking import TIME_LIMIT_SECONDS
from stalling import stalled

import gpubuf as gb

pytestmark = [pytest.mark.backends("fake"), pytest.mark.isolated]

kept_until_exit = []


def crash_the_gpu():
    """Another library meets the error, so gpubuf has to find out for itself."""
    with (
        foreign.on_device(),
        fake_driver.failing("cuMemGetInfo", error=fake_driver.ILLEGAL_ADDRESS),
    ):
        assert foreign.status_of("cuMemGetInfo", 0, 0) == fake_driver.ILLEGAL_ADDRESS


def raises_the_error():
    return pytest.raises(gb.DeviceError, match="CUDA_ERROR_ILLEGAL_ADDRESS")


async def awaited(future):
    return await future


@pytest.mark.parametrize(
    "version",
    [pytest.param(n, marks=pytest.mark.isolated(FAKE_CUDA_VERSION=n)) for n in (12020, 13000)],
)
def test_every_waiter_wakes(version):
    stream, called_back = gb.Stream(), queue.SimpleQueue()
    source, exposed = gb.zeros(100), gb.zeros(100)
    pinned, pageable = gb.zeros(100, kind="pinned"), np.zeros(100)
    assert exposed.ptr
    with stalled(stream), ThreadPoolExecutor(16) as pool:
        source.fill(1, stream=stream)
        queued = gb.copy_async(pinned, source, stream=stream)
        event = stream.record()
        futures = [
            queued,
            gb.copy_async(np.empty(100), exposed),
            gb.copy_async(np.empty(100), pageable, after=event),
            # Each of these follows the one before, and needs no GPU.
            gb.copy_async(pageable, pinned),
            gb.copy_async(np.empty(100), pageable),
        ]
        queued.add_done_callback(called_back.put)
        waits = [
            *(future.result for future in futures),
            *(stream.synchronize, event.synchronize, gb.synchronize),
            *(source.to_numpy, exposed.to_numpy, pinned.to_numpy, pinned.__array__),
            lambda: asyncio.run(awaited(queued)),
        ]
        waiters = [pool.submit(wait) for wait in waits]
        fake_driver.await_blocked_thread()
        crash_the_gpu()
        for waiter in waiters:
            with raises_the_error():
                waiter.result(TIME_LIMIT_SECONDS)
    assert called_back.get(timeout=TIME_LIMIT_SECONDS) is queued
    kept_until_exit.append(locals())


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_memory_that_a_lost_copy_was_to_write_cannot_be_read(kind):
    stream, source, stale = gb.Stream(), gb.full(100, 1.0), gb.zeros(100, kind=kind)
    with stalled(stream):
        future = gb.copy_async(stale, source, stream=stream)
        crash_the_gpu()
        with raises_the_error():
            future.result()
    reads = [
        *(stale.to_numpy, stale[0].item, stale.__array__, stale.__dlpack__),
        lambda: stale.ptr,
        lambda: stale.map("r").__enter__(),
        lambda: stale.copy(kind="host"),
        lambda: gb.copy_async(np.empty(100), stale).result(),
    ]
    for read in reads:
        with raises_the_error():
            read()
    kept_until_exit.append(locals())


def test_buffers_on_the_cpu_stay_usable():
    on_the_gpu, on_the_cpu = gb.zeros(100), gb.full(100, 7.0, device="cpu")
    crash_the_gpu()
    with raises_the_error():
        on_the_gpu.to_numpy()
    copied = gb.copy_async(gb.empty_like(on_the_cpu), on_the_cpu).result()
    assert (copied.to_numpy() == 7).all()


def test_exit_does_not_wait_for_copies_that_will_never_run():
    stream, buffer = gb.Stream(), gb.zeros(100)
    with stalled(stream):
        buffer.fill(1, stream=stream)
        kept_until_exit.append(gb.copy_async(np.empty(100), buffer))
        assert not kept_until_exit[-1].done()
        crash_the_gpu()


@pytest.mark.parametrize("error", [226, 710, 719, 721, 810])
def test_what_an_abandoned_copy_was_to_write_is_not_read(error):
    pinned, source, stream = gb.zeros(9, kind="pinned"), gb.full(9, 1.0), gb.Stream()
    with stalled(stream):
        future = gb.copy_async(pinned, source, stream=stream)
        with fake_driver.failing("cuMemGetInfo", error=error), pytest.raises(gb.DeviceError):
            gb.empty(2**30, "u1")
        with pytest.raises(gb.DeviceError):
            np.asarray(pinned)
    kept_until_exit.append(future)
