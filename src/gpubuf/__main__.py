"""`python -m gpubuf`: say what hardware there is, and check a round trip in each kind of memory."""

import statistics
import sys
import time

import numpy as np
from numpy.typing import NDArray

import gpubuf as gb
from gpubuf._core import driver_summary

_TRIP_BYTES = 64 << 20
_REPEATS = 5


class _RoundTripError(Exception):
    """The data that came back is not the data that was sent."""


def _copy_rate(dst: gb.Buffer | NDArray[np.uint64], src: gb.Buffer | NDArray[np.uint64]) -> float:
    """Return GB/s. The median leaves out the first copy's page faults and thread starts."""
    seconds = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        gb.copy(dst, src)
        seconds.append(time.perf_counter() - start)
    return src.nbytes / statistics.median(seconds) / 1e9


def _round_trip(buffer: gb.Buffer) -> tuple[float, float]:
    """Send fresh random data through `buffer`, and return the rates in and out."""
    sent = np.random.default_rng().integers(1 << 64, size=buffer.shape, dtype=np.uint64)
    received = np.zeros_like(sent)
    rates = _copy_rate(buffer, sent), _copy_rate(received, buffer)
    if wrong := np.count_nonzero(received != sent):
        raise _RoundTripError(
            f"the round trip through {buffer.kind} memory changed {wrong} of {sent.size} values"
        )
    return rates


def _report() -> None:
    print(f"Driver: {driver_summary()}", flush=True)
    devices = {info.device: info for info in gb.devices()}
    for info in devices.values():
        print(f"  {info.device:<8} {info.name}, {info.memory / 2**30:.1f} GiB")

    device = gb.empty(0).device
    if device == "cpu":
        reason = "No GPU was found" if len(devices) == 1 else "The GPU is not selected"
        print(f'{reason}: running on "cpu", where every kind is ordinary memory.')

    print(f"\nRound trips of {_TRIP_BYTES >> 20} MiB on {device}:")
    print(f"  {'kind':<8} {'from NumPy':>12} {'to NumPy':>12}")
    for kind in devices[device].kinds:
        rate_in, rate_out = _round_trip(gb.empty(_TRIP_BYTES // 8, np.uint64, kind=kind))
        print(f"  {kind:<8} {rate_in:7.1f} GB/s {rate_out:7.1f} GB/s  verified", flush=True)


def main() -> None:
    try:
        _report()
    # A ValueError here means a malformed GPUBUF_DEVICE.
    except (gb.DeviceError, MemoryError, ValueError, _RoundTripError) as error:
        sys.exit(f"gpubuf: {' '.join(str(error).splitlines())}")


if __name__ == "__main__":
    main()
