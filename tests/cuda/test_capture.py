"""Another library captures a graph in global mode. `capturing` raises if gpubuf spoils that."""

import time
from concurrent.futures import ThreadPoolExecutor

import foreign
import numpy as np
import pytest
from accesses import KINDS, SIZE, start_copy
from holdings import held_after_trim
from stalling import A_MOMENT, stalled, warm_up
from support import MiB, assert_identical, random_array

import gpubuf as gb

# In global mode, a capture is at the mercy of every thread of its process.
pytestmark = [pytest.mark.backends("fake", "gpu"), pytest.mark.isolated]


def check_capture_survives(disturb):
    values, stream, memory = random_array(SIZE, "u1"), foreign.Stream(), gb.zeros(SIZE, "u1")
    address = memory.ptr
    with stream, stream.capturing():
        stream.write(address, values)
        disturb(stream)
        seen = stream.read(address, SIZE)
    assert_identical(seen, values)


@pytest.mark.parametrize("thread", ["capturing", "another"])
def test_everything_may_be_dropped(backend, thread):
    check_capture_survives(lambda _: None)
    before = backend == "fake" and held_after_trim()
    doomed = [gb.empty(size, "u1", kind=kind) for size in (SIZE, 4 * MiB) for kind in KINDS * 2]
    doomed += [gb.empty(300 * MiB, "u1", kind=kind) for kind in ("device", "device", "managed")]
    assert all(buffer.ptr for buffer in doomed[1::2])
    doomed += [gb.empty(SIZE, "u1", shareable=True), gb.pin(np.ones(MiB))]
    doomed += [gb.zeros(3).__dlpack__(), gb.wrap(np.ones(3)), gb.Stream(), gb.Stream().record()]
    with ThreadPoolExecutor(1) as other:
        check_capture_survives(
            lambda _: (
                doomed.clear() if thread == "capturing" else other.submit(doomed.clear).result()
            )
        )
    assert before == (backend == "fake" and held_after_trim())


@pytest.mark.parametrize("how", ["queued", "deferred"])
def test_earlier_copies_may_go_on_and_end(how):
    warm_up()
    stream, dst, sources = gb.Stream(), gb.empty(SIZE, "u1"), [gb.empty(300 * MiB, "u1")]
    sources[0][:SIZE] = 7
    check_capture_survives(lambda _: None)  # so that the next allocates nothing

    def let_it_end(_):
        time.sleep(A_MOMENT)
        stall.release()
        future.result()

    with stalled(stream) as stall:
        future = start_copy(how, dst, sources.pop()[:SIZE], stream)
        check_capture_survives(let_it_end)
    assert (dst.to_numpy() == 7).all()


def test_memory_that_is_not_exposed_may_be_used():
    values, stream = random_array(4 * MiB, "u1"), gb.Stream()

    def round_trips(_):
        for on in (None, stream):
            assert_identical(gb.from_numpy(values, stream=on)[::-1].copy(stream=on), values[::-1])

    round_trips(None)
    check_capture_survives(round_trips)


def test_a_capturing_stream_is_refused():
    buffer, array, own = gb.zeros(3), np.ones(3), gb.Stream()
    event = own.record()
    calls = [
        lambda stream: gb.copy(buffer, array, stream=stream),
        lambda stream: gb.copy(buffer[:0], array[:0], stream=stream),
        lambda stream: gb.copy_async(buffer, buffer[::-1], stream=stream),
        lambda stream: gb.copy_many([(buffer, 1)], stream=stream),
        lambda stream: buffer.fill(1, stream=stream),
        lambda stream: buffer.to_numpy(stream=stream),
        lambda stream: buffer.copy(stream=stream),
        lambda stream: buffer.ptr_for(stream),
        lambda stream: gb.zeros(3, stream=stream),
        lambda stream: gb.from_numpy(array, stream=stream),
        lambda stream: gb.stack([array], stream=stream),
        lambda stream: own.record(),
        lambda stream: own.wait(event),
        lambda stream: own.synchronize(),
    ]
    with foreign.Stream(handle=own.handle) as stream, stream.capturing():
        for call in calls:
            for spelling in (own, own.handle, stream):
                with pytest.raises(ValueError, match="captur"):
                    call(spelling)
    assert not buffer.to_numpy().any()
