"""How one contender is timed."""

import math
import time
import timeit
from dataclasses import dataclass

MIN_REPEATS = 5
QUICK_CALL_LOOPS = 1000


def time_call(function, *arguments):
    """Return the seconds that one call takes, not counting the release of its result."""
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    del result
    return seconds


def expression_sampler(expression, names):
    """Return what times an expression that is too quick for the clock, or for a function call."""
    timer = timeit.Timer(expression, globals=names)
    return lambda: timer.timeit(QUICK_CALL_LOOPS) / QUICK_CALL_LOOPS


def wait_until_quiet():
    """Let spinning threads, such as PyTorch's OpenMP pool, go to sleep and free their cores."""
    window = 0.02
    for _ in range(25):
        cpu_before = time.process_time()
        time.sleep(window)
        if time.process_time() - cpu_before < window / 4:
            return


@dataclass(frozen=True)
class Schedule:
    """Repeat for `budget` seconds and at least MIN_REPEATS times, sleeping `pause` before each."""

    budget: float = 0.1
    pause: float = 0.0

    def collect(self, sample, hopeless=math.inf):
        """Return what `sample` gave each time.

        A contender that needs over `hopeless` seconds cannot be its tier's fastest, and so is
        not worth repeating beyond the budget.
        """
        wait_until_quiet()
        deadline = time.perf_counter() + self.budget
        samples = []
        while True:
            if self.pause:
                time.sleep(self.pause)
            samples.append(sample())
            if time.perf_counter() > deadline and (
                len(samples) >= MIN_REPEATS or min(samples) > hopeless
            ):
                return samples
