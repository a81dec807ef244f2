"""How one contender is timed."""

import math
import time
import timeit
from contextlib import nullcontext
from dataclasses import dataclass

from .callers import concurrently

MIN_REPEATS = 5
QUICK_CALL_LOOPS = 1000
_LONGEST_WARM_UP = 0.05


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


def wait_until_quiet(window):
    """Let spinning threads, such as PyTorch's OpenMP pool, go to sleep and free their cores."""
    for _ in range(25):
        cpu_before = time.process_time()
        time.sleep(window)
        if time.process_time() - cpu_before < window / 4:
            return


@dataclass(frozen=True)
class Schedule:
    """Repeat for `budget` seconds and at least `repeats` times, sleeping `pause` before each."""

    budget: float = 0.1
    pause: float = 0.0
    repeats: int = MIN_REPEATS
    concurrent: bool = False  # Several threads make the call at once.
    quiet_window: float = 0.02  # How long the process must have been idle beforehand.

    def collect(self, sample, hopeless=math.inf):
        """Return what `sample` gave each time.

        A contender that needs over `hopeless` seconds cannot be the fastest, and so is not worth
        repeating beyond the budget.
        """
        if self.quiet_window:
            wait_until_quiet(self.quiet_window)
        with (concurrently if self.concurrent else nullcontext)(sample) as take_sample:
            start = time.perf_counter()
            samples = []
            while not self._suffice(samples, time.perf_counter() - start, hopeless):
                if self.pause:
                    time.sleep(self.pause)
                samples.append(take_sample())
        return samples

    def _suffice(self, samples, elapsed, hopeless):
        if not samples or elapsed <= self.budget:
            return False
        is_warm = len(samples) > 1 or elapsed > _LONGEST_WARM_UP
        return len(samples) >= self.repeats or (is_warm and min(samples) > hopeless)
