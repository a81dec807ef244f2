"""Stalls a stream, on a real GPU or on the stand-in, so that a missing wait shows every time.

    with stalled(stream) as stall:
        buffer.fill(5, stream=stream)   # queued behind the stall
        stall.release_after(0.02)       # because the next call has to block
        assert buffer[0].item() == 5
        assert stall.is_over

A real GPU adds two rules. Allocate beforehand, since freeing and some allocations wait for the
whole device. And streams share a few hardware queues, where a stall holds up its neighbours too,
so a test that needs another stream to make progress meanwhile is marked `with_own_queues`.
"""

import ctypes
import itertools
import os
import threading
from contextlib import contextmanager
from functools import cache

import foreign
import numpy as np
import pytest

import gpubuf as gb

# A stall that lasts this long ends by itself and fails its test.
TIME_LIMIT_SECONDS = 5
# Long enough for a call that lacks its wait to have gone ahead.
A_MOMENT = 0.02

# The most hardware queues there can be. It counts if set before CUDA starts.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
# A fresh process has fewer streams than that.
with_own_queues = pytest.mark.isolated

_SEMAPHORE_WORDS, _MAX_STALLS = 8, 2**14
_SIGEV_THREAD, _CLOCK_MONOTONIC, _AT_LEAST = 2, 1, 0
_libc, _librt = ctypes.CDLL(None), ctypes.CDLL("librt.so.1")
_stall_numbers = itertools.cycle(range(_MAX_STALLS))  # one that old is long over


class _Sigevent(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("method", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("rest", ctypes.c_byte * 40),
    )


@cache
def _semaphores():
    words = foreign.permanent_pinned_bytes(_MAX_STALLS * _SEMAPHORE_WORDS * 4).view("u4")
    return words.reshape(_MAX_STALLS, _SEMAPHORE_WORDS)


@cache
def warm_up():
    """Has gpubuf load its kernels and set up its staging, which may wait for the whole device."""
    square = gb.from_numpy(np.ones((1024, 1024), "f4"), device=0)
    for dtype in ("f4", "f8"):
        square.T.copy().to_numpy(dtype=dtype)
        gb.stack([square[0], square[:, 0]], dtype, device=0)
        gb.copy(gb.empty(square.shape, dtype, device=0), square.T)
    square[::2, ::3] = 0


class Stall:
    """The stream waits for the count of a semaphore in mapped memory to leave zero.

    A timer of the C library posts it, so the stall ends even if a faulty call keeps the GIL.
    """

    def __init__(self):
        self._semaphore = _semaphores()[next(_stall_numbers)]
        self._semaphore[:] = 0
        self._timer = ctypes.c_void_p()
        self._release_requested = False
        self._expired = False
        self.address = self._semaphore.ctypes.data
        post = ctypes.cast(_libc.sem_post, ctypes.c_void_p)
        action = _Sigevent(argument=self.address, method=_SIGEV_THREAD, function=post)
        failed = _librt.timer_create(
            _CLOCK_MONOTONIC, ctypes.byref(action), ctypes.byref(self._timer)
        )
        assert not failed
        self._set_timer(TIME_LIMIT_SECONDS)

    def _set_timer(self, seconds):
        interval_and_delay = (ctypes.c_long * 4)(0, 0, *divmod(round(seconds * 1e9), 10**9))
        failed = _librt.timer_settime(self._timer, 0, interval_and_delay, None)
        assert not failed

    def _note_request(self):
        self._expired |= self.is_over and not self._release_requested
        self._release_requested = True

    @property
    def is_over(self):
        return bool(self._semaphore[0])

    def release(self):
        self._note_request()
        self._semaphore[0] = 1

    def release_after(self, seconds=A_MOMENT):
        self._note_request()
        self._set_timer(seconds)

    def close(self):
        self.release()
        _librt.timer_delete(self._timer)
        assert not self._expired, "something waited for the stalled stream"


def stall_stream(stream, device=0):
    """Holds up what is queued from now on, until the Stall is released.

    `stream` is a handle or has `__cuda_stream__`. `device` says whose default stream 0, 1 or 2 is.
    """
    handle = stream if isinstance(stream, int) else stream.__cuda_stream__()[1]
    warm_up()
    stall, context = Stall(), ctypes.c_uint64()
    with foreign.on_device(device):
        foreign.call("cuStreamGetCtx", handle, ctypes.byref(context))
    with foreign.in_context(context.value):
        foreign.call("cuStreamWaitValue32", handle, stall.address, 1, _AT_LEAST)
    return stall


@contextmanager
def stalled(stream, device=0):
    """Stalls a stream until the block ends at the latest. The end waits for nothing."""
    stall = stall_stream(stream, device)
    try:
        yield stall
    finally:
        stall.close()


@contextmanager
def delayed(stream, device=0):
    """What the block queues starts a moment after it ends, unless a waiting call keeps the GIL."""
    stall = stall_stream(stream, device)
    try:
        yield stall
    finally:
        threading.Timer(A_MOMENT, stall.close).start()
