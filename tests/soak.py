"""Runs mixed operations on many threads, verifies every copy, and shows that nothing grows.

Usage: python tests/soak.py [--operations N] [--threads N] [--backend cpu|fake|gpu] [--shared-gpu]

It works beside PyTorch where that has a GPU, and ends with status 1 after a wrong value or growth.
"""

import argparse
import faulthandler
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "cuda"))  # as pytest does, for `foreign`

import backends
from soaking import gauges, pytorch
from soaking.errands import ERRANDS, Worker

import gpubuf as gb

# Each ends with a reading. The first few let caches and pools reach their size, and are not judged.
ROUNDS, WARM_UP_ROUNDS = 10, 2
# How often each thread runs every errand beforehand, so that the rare ones are warm too.
REHEARSALS = 10


@contextmanager
def watchdog(operations):
    """Ends the process with every thread's stack, if the block takes far too long for so many."""
    faulthandler.dump_traceback_later(30 + operations / 2000, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


class Crew(ThreadPoolExecutor):
    """A thread for each Worker."""

    def __init__(self, workers):
        super().__init__(len(workers))
        self._workers = workers

    def run(self, errands_of):
        """Has all Workers run their errands at once, and returns the number of operations."""
        together = threading.Barrier(len(self._workers))

        def work(worker):
            together.wait()
            return sum(worker.run(errand) for errand in errands_of(worker))

        return sum(self.map(work, self._workers))


def soak(errands, operations, threads, extra_gauges):
    """Returns a Trend for each gauge. A wrong value raises."""
    workers = [Worker(seed) for seed in range(threads)]
    panel = [*gauges.for_process(), *gauges.for_references(workers), *extra_gauges]
    share = -(-operations // (ROUNDS * threads))
    readings, done = [], 0
    with Crew(workers) as crew:
        with watchdog(len(errands) * REHEARSALS * threads):
            crew.run(lambda worker: errands * REHEARSALS)
        start = time.monotonic()
        for _ in range(ROUNDS):
            with watchdog(share * threads):
                done += crew.run(lambda worker: worker.choose(errands, share))
                readings.append(gauges.read_at_rest(panel))
            progress = f"{done:>11,} operations {time.monotonic() - start:6.1f} s"
            print(progress, gauges.headlines(panel, readings[-1]), flush=True)
    judged = zip(*readings[WARM_UP_ROUNDS - 1 :], strict=True)
    return [gauges.Trend(gauge, values) for gauge, values in zip(panel, judged, strict=True)]


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--backend", choices=backends.NAMES, help="default: whatever there is")
    parser.add_argument(
        "--shared-gpu",
        action="store_true",
        help="leave out the driver's count of GPU memory, which includes that of other processes",
    )
    options = parser.parse_args(arguments)
    if min(options.operations, options.threads) < 1:
        parser.error("--operations and --threads have to be positive")
    if options.backend:
        backends.activate(options.backend)

    device = gb.devices()[0]
    if options.backend == "gpu" and device.device == "cpu":
        parser.error("there is no usable GPU")
    companion = pytorch.find()
    beside = f"beside PyTorch {companion.version}" if companion else "without PyTorch"
    print(f"{options.threads} threads on {device.name}, {beside}", flush=True)

    errands, extra_gauges = list(ERRANDS), []
    if device.device != "cpu" and not options.shared_gpu:
        extra_gauges.append(gauges.GPU_BYTES)
    if companion:
        errands += companion.errands
        extra_gauges += companion.gauges
    trends = soak(errands, options.operations, options.threads, extra_gauges)
    print(f"\n{gauges.table(trends)}")
    return 0 if all(trend.is_flat for trend in trends) else 1


if __name__ == "__main__":
    sys.exit(main())
