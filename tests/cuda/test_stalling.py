"""Stalls, captures and streams behave as the ordering tests rely on them to."""

import ctypes
import time

import fake_driver
import foreign
import numpy as np
import pytest
import stalling
from foreign import NOT_READY, create, status_of
from stalling import A_MOMENT, stalled

pytestmark = pytest.mark.backends("fake", "gpu")

SIZE = 4096
ONES = np.ones(SIZE, "u1")


@pytest.fixture
def memory():
    with foreign.on_device(), foreign.host_array("pinned", SIZE) as array:
        array[:] = 0
        yield array.ctypes.data


@pytest.mark.parametrize("handle", [None, 0, foreign.LEGACY_STREAM, foreign.PER_THREAD_STREAM])
def test_a_stall_holds_up_copies_but_not_their_caller(memory, handle):
    with foreign.Stream(handle=handle) as stream, stalled(stream) as stall:
        stream.write(memory, ONES)
        seen = stream.read(memory, SIZE)
        time.sleep(A_MOMENT)
        assert [status_of("cuStreamQuery", stream.handle) for _ in range(3)] == [NOT_READY] * 3
        assert not seen.any()
        stall.release_after()
        stream.wait()
        assert stall.is_over
        assert seen.all()


def test_a_stall_that_is_waited_for_ends_by_itself_and_fails(monkeypatch):
    monkeypatch.setattr(stalling, "TIME_LIMIT_SECONDS", A_MOMENT)
    stream = foreign.Stream()
    with pytest.raises(AssertionError, match="waited"), stalled(stream):
        stream.wait()


def test_a_stream_waits_for_an_event_as_it_was_recorded(memory):
    event, writer, reader = create("cuEventCreate", 0), foreign.Stream(), foreign.Stream()
    with writer, reader, stalled(writer) as stall:
        writer.write(memory, ONES)
        writer.call("cuEventRecord", event)
        reader.command("cuStreamWaitEvent", event, 0)
        reader.call("cuEventRecord", event)
        seen = reader.read(memory, SIZE)
        stall.release_after()
        reader.wait()
        assert seen.all()


def test_a_destroyed_stream_still_runs(memory):
    stream = foreign.Stream()
    stream.write(memory, ONES)
    seen = stream.read(memory, SIZE)
    stream.destroy()
    foreign.call("cuCtxSynchronize")
    assert seen.all()


def test_captured_work_runs_when_the_graph_is_launched(memory):
    with foreign.Stream() as stream, stream.capturing():
        stream.write(memory, ONES)
        seen = stream.read(memory, SIZE)
        assert not seen.any()
    assert seen.all()


@pytest.mark.backends("fake")
@pytest.mark.parametrize(
    ("name", "relaxed", "spoils"),
    [
        ("cuStreamQuery", False, True),
        ("cuStreamQuery", True, False),
        ("cuCtxSynchronize", True, True),
    ],
)
def test_what_spoils_a_capture(name, relaxed, spoils):
    stream, other, mode = foreign.Stream(), foreign.Stream(), ctypes.c_int(2 * relaxed)
    with foreign.on_device():
        stream.command("cuStreamBeginCapture", 0)
        foreign.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        status_of(name, other.handle)
        foreign.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        ending = status_of("cuStreamEndCapture", stream.handle, ctypes.byref(ctypes.c_uint64()))
    assert (ending != 0) == spoils
    assert fake_driver.capture_spoiler() == (name if spoils else None)
