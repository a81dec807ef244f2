"""What the hardware can do at best, measured in the same run as the rows."""

import statistics
from dataclasses import dataclass, field

import numpy as np

from . import host_memory
from .operands import KIB, pinned
from .timing import time_call

LINK_UP, LINK_DOWN, LINK_BOTH_WAYS = "link up", "link down", "link both ways"
HOST_COPY, DEVICE_MEMORY = "host copy", "device memory"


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


def measure_ceilings(memory, driver, schedule):
    """Measure host copying and, unless `driver` is None, the link and the device."""

    def seconds(call):
        call()
        return statistics.median(schedule.collect(lambda: time_call(call)))

    ceilings = Ceilings()
    rates = ceilings.bytes_per_second
    nbytes = 2 * memory.cold_bytes
    dsts = np.array_split(memory.scratch[:nbytes], host_memory.CORES)
    srcs = np.array_split(memory.random[:nbytes], host_memory.CORES)
    copy_in_threads = host_memory.threads.map
    rates[HOST_COPY] = nbytes / seconds(lambda: list(copy_in_threads(np.copyto, dsts, srcs)))
    if driver is None:
        return ceilings

    link_bytes = nbytes // 4  # Enough to hide a transfer's latency, and quicker to page-lock.
    stage = driver.allocate(pinned("u1", link_bytes))
    host_memory.assign(stage, memory.random[:link_bytes])
    host = stage.ctypes.data
    with driver.device_memory(nbytes) as src, driver.device_memory(nbytes) as dst:
        for offset in range(0, nbytes, link_bytes):
            driver.copier("HtoD", src + offset, host, link_bytes)()
        rates[LINK_UP] = link_bytes / seconds(driver.copier("HtoD", dst, host, link_bytes))
        rates[LINK_DOWN] = link_bytes / seconds(driver.copier("DtoH", host, src, link_bytes))
        half = link_bytes // 2
        both_ways = driver.duplex_copier((dst, host), (host + half, src), half)
        rates[LINK_BOTH_WAYS] = link_bytes / seconds(both_ways)
        rates[DEVICE_MEMORY] = 2 * nbytes / seconds(driver.copier("DtoD", dst, src, nbytes))
        ceilings.small_copy_seconds = min(
            seconds(driver.copier("HtoD", dst, host, 4 * KIB)),
            seconds(driver.copier("DtoH", host, src, 4 * KIB)),
        )
    return ceilings
