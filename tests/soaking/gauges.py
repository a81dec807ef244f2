"""What a soak measures while its threads rest, and what counts as flat."""

import ctypes
import gc
import itertools
import mmap
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import foreign

import gpubuf as gb

from .errands import DTYPE, NOISE, OTHER_DTYPES

MiB = 2**20
KINDS = ("device", "pinned", "mapped", "managed", "host")
# Over the 800,000 operations that a full soak judges, each MiB is 1.3 bytes for each of them.
RESIDENT_NOISE, HEAP_NOISE, DRIVER_NOISE = 4 * MiB, 2 * MiB, 4 * MiB
# The readings are objects too. The rarest errand of a full soak runs about 700 times.
BLOCK_NOISE, REFERENCE_NOISE = 300, 4

_libc = ctypes.CDLL(None)
_M_MMAP_THRESHOLD = -3


class Gauge(NamedTuple):
    name: str
    read: Callable[[], int]
    noise: int = 0  # the growth that means nothing
    may_fall: bool = False
    headline: bool = False  # whether it is in bytes, and shown after each round


class Trend(NamedTuple):
    """The readings of one gauge, from the end of the warm-up on."""

    gauge: Gauge
    values: tuple

    @property
    def change(self):
        return self.values[-1] - self.values[0]

    @property
    def steady_change(self):
        """A leak grows in every round, while a pool that finds a new peak does so in one step.

        So where there is noise, the largest step up is left out of a growth.
        """
        if self.change <= 0 or not self.gauge.noise:
            return self.change
        step = max(later - earlier for earlier, later in itertools.pairwise(self.values))
        return max(0, self.change - step)

    @property
    def is_flat(self):
        change = self.steady_change
        return abs(change) <= self.gauge.noise or (change < 0 and self.gauge.may_fall)


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def _heap_bytes():
    """What malloc has handed out, in which a leak shows before it has filled the heap's gaps."""
    _libc.mallinfo2.restype = _Mallinfo
    heap = _libc.mallinfo2()
    return heap.uordblks + heap.hblkhd


def _resident_bytes():
    _libc.malloc_trim(ctypes.c_size_t(0))
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _driver_bytes():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    with foreign.on_device(0):
        foreign.call("cuMemGetInfo", ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value


def _total(field, kinds=KINDS):
    return lambda: sum(getattr(gb.memory_stats(kind), field) for kind in kinds)


def _memory_gauge(name, read, noise):
    return Gauge(name, read, noise, may_fall=True, headline=True)


GPU_BYTES = _memory_gauge("GPU bytes", _driver_bytes, DRIVER_NOISE)


def for_process():
    # Left to adapt, malloc keeps several MiB for each thread, at random and beyond malloc_trim.
    _libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
    panel = [_memory_gauge("resident bytes", _resident_bytes, RESIDENT_NOISE)]
    if hasattr(_libc, "mallinfo2"):  # from glibc 2.33 on
        panel.append(_memory_gauge("heap bytes", _heap_bytes, HEAP_NOISE))
    return [
        *panel,
        Gauge("live bytes", _total("live_bytes")),
        Gauge("live allocations", _total("live_count")),
        # That of device memory counts the pool's pages too, which the driver's figure covers.
        Gauge("cached bytes, but the pool's", _total("cached_bytes", KINDS[1:])),
        Gauge("holds on allocations", lambda: sum(each.refcount for each in gb.allocations())),
        Gauge("Python's blocks", sys.getallocatedblocks, BLOCK_NOISE, may_fall=True),
    ]


def for_references(workers):
    groups = {
        "dtypes": [DTYPE, *OTHER_DTYPES],
        "gpubuf's types": [each for each in vars(gb).values() if isinstance(each, type)],
        "operands": [NOISE, *(operand for worker in workers for operand in worker.operands)],
    }

    def counter(objects):
        return lambda: sum(map(sys.getrefcount, objects))

    return [
        Gauge(f"references to {name}", counter(objects), REFERENCE_NOISE)
        for name, objects in groups.items()
    ]


def read_at_rest(panel):
    """Reads each gauge, once nothing is pending, cached or waiting to be collected."""
    gc.collect()
    gb.synchronize()
    gb.trim()
    # The interpreter keeps the names of thousands of attributes that were looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return [gauge.read() for gauge in panel]


def headlines(panel, reading):
    return "".join(
        f"  {gauge.name.removesuffix(' bytes')} {value / MiB:,.2f} MiB"
        for gauge, value in zip(panel, reading, strict=True)
        if gauge.headline
    )


def table(trends):
    lines = [f"{'':30}{'warmed up':>15}{'change':>13}{'steady':>13}{'allowed':>11}"]
    lines += [
        f"{trend.gauge.name:30}{trend.values[0]:>15,}{trend.change:>+13,}"
        f"{trend.steady_change:>+13,}{trend.gauge.noise:>11,}  "
        + ("flat" if trend.is_flat else "NOT FLAT")
        for trend in trends
    ]
    return "\n".join(lines)
