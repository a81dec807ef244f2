"""Controls injector.c, which makes the host fail gpubuf's extension.

Its first use attaches it for the life of the process, so it is for `isolated` tests.
"""

import ctypes
import os
import sysconfig
from contextlib import contextmanager
from ctypes import c_int64, c_void_p
from functools import cache
from pathlib import Path

from fake_driver.build import build_library

from gpubuf import _core

HOST_MEMORY, THREADS, PYTHON_MEMORY = 1, 2, 3


@cache
def attach():
    """The library. The other functions call this, but a process may do so before it forks."""
    source = Path(__file__).with_suffix(".c")
    headers = sysconfig.get_path("include")
    name = f"injector.{sysconfig.get_config_var('SOABI')}.so"
    library = ctypes.PyDLL(str(build_library(name, [source], "-isystem", headers)))
    library.injector_attach(c_void_p(ctypes.CDLL(_core.__file__)._handle))
    for counter in ("failures", "live_blocks", "mapped_bytes"):
        getattr(library, f"injector_{counter}").restype = c_int64
    return library


@contextmanager
def failing(resource, *, nth=1, persistent=False):
    """Fails the nth request for the resource from now, and if persistent all later ones."""
    attach().injector_fail(resource, c_int64(nth), persistent)
    try:
        yield
    finally:
        attach().injector_stop_failing()


def failures():
    """How many requests the latest `failing` block has failed."""
    return attach().injector_failures()


def live_blocks():
    """The extension's allocations less its frees, since the injector was attached."""
    return attach().injector_live_blocks()


def mapped_bytes():
    return attach().injector_mapped_bytes()


def set_file_root(folder):
    """Has the extension read /proc and /sys from under that folder."""
    attach().injector_set_file_root(os.fsencode(folder))
