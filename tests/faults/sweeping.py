"""Runs an operation with its first request failing, then its second, and so on until none does.

Each run has to give the right values or the fault's exception. Then nothing may have leaked, the
sources have to be unchanged, and the operation has to work.
"""

import gc
import itertools
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import fake_driver
import foreign
import injector
from forking import run_forked
from operations import SOURCES

import gpubuf as gb

# The least staging is the quickest to set up. Workers help even on a machine with one CPU.
SETTINGS = {"threads": 6, "staging_bytes": 16 * 2**20, "device_limit": None}
ON_THE_STAND_IN = os.environ.get("CUDA_VISIBLE_DEVICES") != ""

# What the driver refuses to take back is lost. Any release starts by making its context current.
REFUSED_RELEASE = re.compile(r"cu\w*(Free|Unregister|Destroy|Close|PushCurrent)\w* failed")
LOST_WITH_A_RELEASE = {"handles", "device bytes", "pinned bytes", "managed bytes", "mapped bytes"}
# Python drops the exception of a Python function if it has no memory for the caller's frame.
LOST_BY_PYTHON = re.compile(r"<function \S+ at \w+> returned NULL without setting an exception")
# How long gpubuf's threads get to let go, on each attempt to show that a run leaks nothing.
GRACE_SECONDS = (0.01, 0.01, 0.05, 0.2, 1, 5)

_ORIGINALS = [source.tobytes() for source in SOURCES]


@dataclass(frozen=True)
class Fault:
    failing: Callable
    failures: Callable
    exception: type
    words: str = ""


def _of_driver(error, exception, words=""):
    return Fault(partial(fake_driver.failing, error=error), fake_driver.failures, exception, words)


def _of_host(resource, exception, words=""):
    return Fault(partial(injector.failing, resource), injector.failures, exception, words)


FAULTS = {
    "driver": _of_driver(fake_driver.UNKNOWN_ERROR, gb.DeviceError, "CUDA_ERROR_UNKNOWN"),
    "sticky": _of_driver(fake_driver.ILLEGAL_ADDRESS, gb.DeviceError, "CUDA_ERROR_ILLEGAL_ADDRESS"),
    "host memory": _of_host(injector.HOST_MEMORY, MemoryError),
    "python memory": _of_host(injector.PYTHON_MEMORY, MemoryError),
    "threads": _of_host(injector.THREADS, gb.OutOfMemoryError, "thread"),
}


def holdings():
    """All that a leak would add to."""
    gb.synchronize()
    gc.collect()
    gb.trim()
    sys._clear_type_cache()  # it keeps the names of attributes
    held = {
        "allocations": len(gb.allocations()),
        "host blocks": injector.live_blocks(),
        "mapped bytes": injector.mapped_bytes(),
        "Python's blocks": sys.getallocatedblocks(),
        "references": sum(map(sys.getrefcount, (*SOURCES, SOURCES[0].dtype, gb.Buffer))),
    }
    for kind in gb.devices()[-1].kinds:
        held[f"counted {kind} bytes"] = sum(gb.memory_stats(kind)[:2])
    if ON_THE_STAND_IN:
        held["handles"] = fake_driver.held_handles()
        for memory in ("device", "pinned", "managed"):
            held[f"{memory} bytes"] = fake_driver.held_bytes(memory)
    return held


class Gauge:
    """Compares each reading of the holdings with the one before."""

    def __init__(self):
        self._level = holdings()

    def growth(self, grace_seconds, excused):
        deadline = time.monotonic() + grace_seconds
        while True:
            now = holdings()
            grown = {
                name: now[name] - was
                for name, was in self._level.items()
                if now[name] > was and name not in excused
            }
            if not grown or time.monotonic() > deadline:
                self._level = now
                return grown
            del now, grown  # or the next reading would count them
            time.sleep(0.0005)


def run_under(fault, operation, **when):
    """The messages of the errors that the operation raised or reported. All are the fault's."""
    errors = []
    sys.unraisablehook = lambda report: errors.append((report.exc_type, str(report.exc_value)))
    with fault.failing(**when):
        try:
            operation()
        except fault.exception as error:
            errors.append((type(error), str(error)))
        except SystemError as error:
            if fault is not FAULTS["python memory"] or not LOST_BY_PYTHON.match(str(error)):
                raise
    if fault is not FAULTS["sticky"]:
        gb.synchronize()  # for what is still to be reported
    for exception, message in errors:
        assert fault.failures() > 0, message
        assert issubclass(exception, fault.exception), (exception, message)
        assert fault.words in message, message
    assert [source.tobytes() for source in SOURCES] == _ORIGINALS
    return [message for _, message in errors]


def check_recovery(operation):
    assert not ON_THE_STAND_IN or foreign.current_device() is None
    gb.configure(**SETTINGS)
    operation()
    gb.configure(**SETTINGS)


def survives(gauge, fault, operation, **when):
    """Whether the fault was reached. A leak shows each time, unlike the growth of a pool."""
    for grace_seconds in GRACE_SECONDS:
        refused = any(map(REFUSED_RELEASE.search, run_under(fault, operation, **when)))
        check_recovery(operation)
        leaked = gauge.growth(grace_seconds, LOST_WITH_A_RELEASE if refused else ())
        if not leaked:
            return fault.failures() > 0
    raise AssertionError(f"it leaks {leaked}")


def survives_at_first_use(fault, operation, **when):
    gb.devices()  # a driver that fails to start is not tried again
    run_under(fault, operation, **when)
    if fault is not FAULTS["sticky"]:
        check_recovery(operation)
        deadline = time.monotonic() + GRACE_SECONDS[-1]
        while holdings()["allocations"] > 0:
            assert time.monotonic() < deadline, gb.allocations()
    return fault.failures() > 0


def _sweep(trial, fault, operation):
    runs = 0
    for persistent in (True,) if fault == "sticky" else (False, True):
        for nth in itertools.count(1):
            try:
                if not trial(FAULTS[fault], operation, nth=nth, persistent=persistent):
                    break
            except Exception as error:
                error.add_note(f"{operation}: {fault} fails at request {nth}, {persistent=}")
                raise
            runs += 1
    return runs


def sweep(fault, operation):
    """With threads, staging and kernels set up beforehand. Counts the runs that met the fault."""
    gb.configure(**SETTINGS)
    operation()
    check_recovery(operation)
    gc.freeze()  # or collecting would take most of the time
    trial = partial(survives, Gauge())
    return _sweep(trial, fault, operation)


def sweep_first_use(fault, operation):
    """Each run is in a new process, forked from this one, which must not have used gpubuf."""

    def trial(*arguments, **when):
        def first_use():
            return survives_at_first_use(*arguments, **when)

        return run_forked(first_use)

    gb.configure(**SETTINGS)
    injector.attach()
    gc.freeze()
    return _sweep(trial, fault, operation)
