"""Several threads that make the same call at once, each on arrays of its own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

CALLERS = 4
_ROUND_SECONDS = 1e-3


class _Caller(threading.local):
    number = None  # In any other thread.


this_caller = _Caller()


@contextmanager
def concurrently(call):
    """Give a function that runs one round, and returns its wall time for each call made in it.

    The time of a single call would flatter a library that keeps the GIL and starves the others.
    The threads do not last, since their idle OpenMP teams would slow PyTorch's later calls.
    """
    starting_line = threading.Barrier(CALLERS)

    def keep_calling(number):
        this_caller.number = number
        starting_line.wait()
        start = end = time.perf_counter()
        calls = 0
        while end < start + _ROUND_SECONDS:
            call()
            calls += 1
            end = time.perf_counter()
        return start, end, calls

    def run_round():
        starts, ends, calls = zip(*threads.map(keep_calling, range(CALLERS)), strict=True)
        return (max(ends) - min(starts)) / sum(calls)

    with ThreadPoolExecutor(CALLERS) as threads:
        yield run_round
