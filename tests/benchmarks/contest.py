"""Run one row: every library's every way, checked and then timed."""

import math
import statistics
from dataclasses import dataclass, field

from .libraries import KERNEL_ALONE, OURS, PLAIN, UPLOAD_ALONE
from .rows import Row

_HOPELESS_FACTOR = 2


@dataclass(frozen=True)
class Result:
    """One contender's median, or the reason why it has none."""

    contender: str
    tier: str
    seconds: float | None = None
    repeats: int = 0
    failure: str | None = None


@dataclass
class Outcome:
    row: Row
    least_seconds: float | None  # What the hardware's ceilings allow.
    results: list[Result] = field(default_factory=list)

    def seconds(self, tier):
        """Return the tier's best median, or None if nothing in it gave the right result."""
        timed = (r.seconds for r in self.results if r.tier == tier and not r.failure)
        return min(timed, default=None)

    def speedup(self, tier):
        return _ratio(self.seconds(tier), self.seconds(OURS))

    @property
    def share_of_target(self):
        return _ratio(self.speedup(PLAIN), self.row.target)

    @property
    def share_of_ceiling(self):
        return _ratio(self.least_seconds, self.seconds(OURS))

    @property
    def share_hidden(self):
        """The part of an upload's time that it does not add to a kernel's."""
        kernel, upload, both = map(self.seconds, (KERNEL_ALONE, UPLOAD_ALONE, OURS))
        return (kernel + upload - both) / upload if kernel and upload and both else None

    @property
    def failed(self):
        """Whether gpubuf failed. A peer's failure is only reported."""
        return any(result.failure and result.tier.startswith(OURS) for result in self.results)


def _ratio(numerator, denominator):
    return numerator / denominator if numerator and denominator else None


def _describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _run_trial(trial, contender, best_so_far, schedule):
    tier = trial.way.tier
    try:
        if not trial.is_right():
            return Result(contender, tier, failure="wrong result")
        samples = schedule.collect(trial.sample, _HOPELESS_FACTOR * (best_so_far or math.inf))
    except Exception as error:
        return Result(contender, tier, failure=_describe(error))
    return Result(contender, tier, statistics.median(samples), len(samples))


def run_row(row, libraries, memory, ceilings, schedule):
    """Return the row's Outcome. A failure is recorded there, so that it costs no other figure."""
    outcome = Outcome(row, ceilings.least_seconds(row.work.traffic))
    for library in row.work.contenders(libraries):
        try:
            for trial in row.work.trials(library, memory):
                contender = f"{library.name} {trial.way.name}"
                best_so_far = outcome.seconds(trial.way.tier)
                outcome.results.append(_run_trial(trial, contender, best_so_far, schedule))
        except Exception as error:
            contender = f"{library.name} set-up"
            outcome.results.append(Result(contender, library.tier, failure=_describe(error)))
    return outcome
