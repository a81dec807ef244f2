"""What the hardware can do at best, measured in the same run as the rows."""

import itertools
import statistics
from dataclasses import dataclass, field, replace

import numpy as np

from . import host_memory
from .operands import KIB, pinned
from .timing import time_call

LINK_UP, LINK_DOWN, LINK_BOTH_WAYS = "link up", "link down", "link both ways"
HOST_COPY, DEVICE_MEMORY = "host copy", "device memory"

_LINK_WINDOWS = 4


@dataclass
class Ceilings:
    bytes_per_second: dict[str, float] = field(default_factory=dict)
    small_copy_seconds: float | None = None

    def least_seconds(self, traffic):
        """Return the time in which `traffic` (bytes by ceiling) could move, or None if unknown."""
        if not traffic or not traffic.keys() <= self.bytes_per_second.keys():
            return None
        latency = 0 if HOST_COPY in traffic else self.small_copy_seconds
        return max(latency, *(n / self.bytes_per_second[name] for name, n in traffic.items()))


def _times(schedule, call):
    call()
    return schedule.collect(lambda: time_call(call))


def _median_seconds(schedule, call):
    return statistics.median(_times(schedule, call))


def _link_seconds(schedule, copiers):
    """Return the best time of transfers that take turns, each on its own window of host memory.

    A download is slow into memory that the CPU has cached, or while the host is busy. Nothing can
    make one faster than the link, so the best time is the ceiling, and a median is not.
    """
    turns = itertools.cycle(copiers)
    thorough = replace(schedule, repeats=3 * len(copiers))
    return min(_times(thorough, lambda: next(turns)()))


def _host_copy_rate(memory, nbytes, schedule):
    dsts = np.array_split(memory.scratch[:nbytes], host_memory.CORES)
    srcs = np.array_split(memory.random[:nbytes], host_memory.CORES)
    copy_in_threads = host_memory.threads.map
    return nbytes / _median_seconds(schedule, lambda: list(copy_in_threads(np.copyto, dsts, srcs)))


def measure_ceilings(memory, driver, schedule):
    """Measure host copying and, unless `driver` is None, the link and the device."""
    nbytes = 2 * memory.cold_bytes
    if driver is None:
        return Ceilings({HOST_COPY: _host_copy_rate(memory, nbytes, schedule)})

    stage = driver.allocate(pinned("u1", nbytes))
    host_memory.assign(stage, memory.random[:nbytes])
    # Only now, since it also drives the stage out of the CPU's caches.
    rates = {HOST_COPY: _host_copy_rate(memory, nbytes, schedule)}
    host, window = stage.ctypes.data, nbytes // _LINK_WINDOWS
    windows, half = range(host, host + nbytes, window), window // 2
    with driver.device_memory(nbytes) as src, driver.device_memory(nbytes) as dst:
        driver.copier("HtoD", src, host, nbytes)()
        transfers = {
            LINK_UP: [driver.copier("HtoD", dst, at, window) for at in windows],
            LINK_DOWN: [driver.copier("DtoH", at, src, window) for at in windows],
            LINK_BOTH_WAYS: [
                driver.duplex_copier((dst, at), (at + half, src), half) for at in windows
            ],
        }
        rates |= {name: window / _link_seconds(schedule, each) for name, each in transfers.items()}
        within_device = driver.copier("DtoD", dst, src, nbytes)
        rates[DEVICE_MEMORY] = 2 * nbytes / _median_seconds(schedule, within_device)
        small_copy_seconds = min(
            _median_seconds(schedule, driver.copier("HtoD", dst, host, 4 * KIB)),
            _median_seconds(schedule, driver.copier("DtoH", host, src, 4 * KIB)),
        )
    return Ceilings(rates, small_copy_seconds)
