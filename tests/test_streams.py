"""Streams and events, and the `stream` and `after` arguments, where nothing is held up."""

import time

import numpy as np
import pytest
from support import assert_identical, random_array

import gpubuf as gb


class Foreign:
    def __init__(self, answer):
        self.answer = answer

    def __cuda_stream__(self):
        return self.answer


def into_zeros(write):
    def call(src, **order):
        dst = gb.zeros(src.shape, src.dtype, kind=src.kind)
        write(dst, src, **order)
        return dst

    return call


def fill_each_item(dst, src, **order):
    for index in range(len(src)):
        dst[index].fill(src[index].item(), **order)


def copy_halves(dst, src, **order):
    gb.copy_many([(dst[:2], src[:2]), (dst[2:], src[2:])], **order)


# Each gives the values of a Buffer back.
COPIES = {
    "copy": into_zeros(gb.copy),
    "copy_many": into_zeros(copy_halves),
    "copy_async": into_zeros(gb.copy_async),
}
CALLS = COPIES | {
    "fill": into_zeros(fill_each_item),
    "full": lambda src, **order: gb.full(src.shape, src, kind=src.kind, **order),
    "from_numpy": lambda src, **order: gb.from_numpy(src.to_numpy(), kind=src.kind, **order),
    "stack": lambda src, **order: gb.stack(list(src), kind=src.kind, **order),
    "Buffer.copy": lambda src, **order: src.copy(**order),
    "to_numpy": lambda src, **order: src.to_numpy(**order),
    "wrap": lambda src, **order: gb.wrap(src.to_numpy(), **order),
    "from_dlpack": lambda src, **order: gb.from_dlpack(src, **order),
}
OTHER_CALLS = {
    "empty": lambda src, **order: gb.empty(3, **order),
    "empty_like": gb.empty_like,
    "zeros": lambda src, **order: gb.zeros(3, **order),
    "ptr_for": lambda src, stream: src.ptr_for(stream),
}
each_copy = pytest.mark.parametrize("call", COPIES.values(), ids=COPIES)


@pytest.fixture
def stream():
    return gb.Stream()


def spellings_of(stream):
    return [stream, stream.handle, Foreign((0, stream.handle)), Foreign((0, 0)), None, 0, 1, 2]


def test_a_stream_describes_itself(stream, backend):
    assert stream.device == gb.empty(1).device
    assert stream.__cuda_stream__() == (0, stream.handle)
    assert stream.handle == 0 if backend == "cpu" else stream.handle not in (0, gb.Stream().handle)


def test_a_stream_on_the_cpu_completes_its_calls_on_return():
    stream, array = gb.Stream("cpu"), np.zeros(3)
    assert (stream.device, stream.handle) == ("cpu", 0)
    assert gb.copy_async(array, gb.full(3, 7.0), stream=stream).done()
    assert stream.record().done()
    assert (array == 7).all()


@pytest.mark.parametrize("priority", [-100, -1, 100])
def test_any_priority_will_do(priority):
    assert gb.full((), 7, stream=gb.Stream(priority=priority)).item() == 7


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: gb.Stream(device=63), gb.DeviceError),
        (lambda: gb.Stream(priority="high"), TypeError),
        (lambda: gb.Stream().wait(None), TypeError),
        (lambda: gb.Stream().record().elapsed(0.0), TypeError),
        (lambda: gb.synchronize(63), gb.DeviceError),
        (gb.Event, TypeError),
        (gb.Future, TypeError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_takes_every_spelling_of_a_stream(stream, kind, call):
    for spelling in spellings_of(stream):
        values = random_array(5, "i4")
        assert_identical(call(gb.from_numpy(values, kind=kind), stream=spelling), values)


def test_the_other_calls_take_them_too(stream, kind):
    for spelling in spellings_of(stream):
        zeros = gb.zeros(5, "i4", kind=kind, stream=spelling)
        assert_identical(zeros, np.zeros(5, "i4"))
        assert zeros[1:].ptr_for(spelling) == zeros.ptr + 4
        assert gb.empty_like(zeros, stream=spelling).shape == gb.empty(5, stream=spelling).shape


@pytest.mark.parametrize(
    ("bad", "error"),
    [("0", TypeError), (1.0, TypeError), (Foreign(7), TypeError), (-1, ValueError)],
    ids=["text", "float", "no pair", "negative"],
)
def test_what_is_no_stream_is_refused(bad, error):
    for call in (CALLS | OTHER_CALLS).values():
        with pytest.raises(error, match="stream"):
            call(gb.zeros(5), stream=bad)


def test_another_version_of_the_stream_protocol_is_refused():
    with pytest.raises((TypeError, ValueError), match="__cuda_stream__"):
        gb.zeros(3, stream=Foreign((1, 0)))


@each_copy
def test_after_takes_one_or_many(stream, call):
    event, future = stream.record(), gb.copy_async(np.empty(3), 1.0)
    for on in (None, stream):
        for after in (event, future, [], (event, future, event), iter([future])):
            values = random_array(5, "i4")
            assert_identical(call(gb.from_numpy(values), stream=on, after=after), values)


@each_copy
def test_after_takes_nothing_else(stream, call):
    for after in (3, stream, [stream.record(), None]):
        with pytest.raises(TypeError):
            call(gb.zeros(5), after=after)


def test_events_measure_the_seconds_between_them(stream):
    outer_start = time.monotonic()
    earlier = stream.record()
    earlier.synchronize()
    assert earlier.done()
    time.sleep(0.02)
    later = stream.record()
    seconds = earlier.elapsed(later)
    assert 0.019 < seconds < time.monotonic() - outer_start + 0.001
    assert later.elapsed(earlier) == pytest.approx(-seconds)
    assert later.elapsed(later) == 0


def test_an_event_outlives_its_stream(stream):
    event = gb.Stream().record()
    stream.wait(event)
    stream.synchronize()
    assert event.done()
