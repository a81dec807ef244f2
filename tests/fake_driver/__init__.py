"""Controls the stand-in libcuda.so.1, which driver.h describes.

Its hardware is chosen by the FAKE_CUDA_* variables of settings.c, read when it is loaded.
"""

import ctypes
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p
from functools import cache

OUT_OF_MEMORY = 2
ILLEGAL_ADDRESS = 700  # sticky: every later call fails with it, and queued work never runs
UNKNOWN_ERROR = 999

_DIRECTIONS = ("upload", "download", "peer")
_RESOURCES = ("device", "pinned", "managed")


@cache
def _control(name, result=None, *parameters):
    function = ctypes.CDLL("libcuda.so.1")[f"fake_{name}"]
    function.restype, function.argtypes = result, parameters
    return function


def _encode(name):
    return name and name.encode()


def reset_counters():
    """Zeroes the counts of calls and of bytes moved, and lowers each peak to what is held."""
    _control("reset_counters")()


def calls(*names):
    """How often these driver functions were called in all; with no name, any function."""
    return sum(_control("calls", c_int64, c_char_p)(_encode(name)) for name in names or [None])


def moved_bytes(direction):
    """What copies and kernels have moved by "upload", by "download", or between "peer" devices."""
    return _control("moved_bytes", c_int64, c_int)(_DIRECTIONS.index(direction))


def held_bytes(resource):
    """The "device", "pinned" or "managed" memory in use, counting what the driver's pools keep."""
    return _control("held_bytes", c_int64, c_int)(_RESOURCES.index(resource))


def held_handles():
    """The streams, events, textures and opened blocks of other processes that exist."""
    return _control("held_handles", c_int64)()


def peak_bytes(resource):
    return _control("peak_bytes", c_int64, c_int)(_RESOURCES.index(resource))


@contextmanager
def failing(name=None, *, nth=1, persistent=False, error=UNKNOWN_ERROR):
    """Fails the nth call from now, of one function or of any, and if persistent all later ones."""
    arm = _control("fail", None, c_char_p, c_int64, c_bool, c_int)
    arm(_encode(name), nth, persistent, error)
    try:
        yield
    finally:
        _control("stop_failing")()


def failures():
    """How many calls the latest `failing` block has failed."""
    return _control("failures", c_int64)()


def capture_spoiler():
    """The first driver function that spoilt the latest graph capture, or None."""
    name = _control("capture_spoiler", c_char_p)()
    return name and name.decode()


def await_blocked_thread():
    """Returns once some thread is blocked on a stalled stream."""
    _control("await_blocked_thread")()


def has_pending_work(stream):
    """Whether the stream has work left. Unlike a query, this never advances it."""
    return _control("has_pending_work", c_bool, c_void_p)(stream)
