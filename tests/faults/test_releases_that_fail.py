"""A release that fails is reported: by the call that asked for it, or to sys.unraisablehook."""

import queue
import sys

import fake_driver
import numpy as np
import pytest
from forking import TIME_LIMIT_SECONDS
from holdings import is_live
from operations import SMALL, every_kind
from sharing import peers
from stalling import stalled

import gpubuf as gb

pytestmark = [pytest.mark.backends("fake"), pytest.mark.isolated]

TOO_LARGE_TO_CACHE = 300 * 2**20


def check_reported(call, release):
    reports = queue.SimpleQueue()
    sys.unraisablehook = lambda report: reports.put(report.exc_value)
    with fake_driver.failing(call):
        release()
        error = reports.get(timeout=TIME_LIMIT_SECONDS)
    assert isinstance(error, gb.DeviceError)
    assert f"{call} failed with CUDA_ERROR_UNKNOWN" in str(error)
    every_kind()


def test_trim_raises():
    releases = {
        "cuMemFreeAsync": lambda: gb.empty(1024),
        "cuMemFree": lambda: gb.empty(1024, kind="managed"),
        "cuMemFreeHost": lambda: gb.empty(1024, kind="pinned"),
        "cuMemHostUnregister": lambda: gb.pin(np.empty(1024)),
    }
    for call, release in releases.items():
        release()
        with fake_driver.failing(call), pytest.raises(gb.DeviceError, match=call):
            gb.trim()
        every_kind()


def test_of_a_buffer():
    check_reported("cuMemFreeAsync", [gb.empty(TOO_LARGE_TO_CACHE, "u1")].clear)


def test_of_a_stream():
    check_reported("cuStreamDestroy", [gb.Stream()].clear)


def test_of_a_texture():
    gb.from_numpy(SMALL, pitched=True).texture()
    check_reported("cuTexObjectDestroy", gb.synchronize)


def test_on_the_thread_that_watches_streams():
    stream = gb.Stream()
    with stalled(stream) as stall:
        gb.empty(TOO_LARGE_TO_CACHE, "u1")[:1].fill(1, stream=stream)
        check_reported("cuMemFreeAsync", stall.release)


def test_of_the_memory_of_another_process():
    with peers.Peer() as exporter:
        check_reported("cuIpcCloseMemHandle", [exporter(peers.share_new, SMALL).open()].clear)
        exporter(gb.synchronize)
        assert exporter(is_live, None), "a mapping that stays open keeps the memory"
