"""Run one row: every library's every way, checked and then timed."""

import itertools
import math
import statistics
import time
from dataclasses import dataclass, field, replace
from functools import partial

from .conditions import BACK_TO_BACK
from .libraries import EXPERT, KERNEL_ALONE, OURS, PLAIN, UPLOAD_ALONE
from .rows import Row

SUFFICIENT_SHARE_OF_CEILING = 0.9
_HOPELESS_FACTOR = 2
# The sweep's figures are brief, and a shared machine drifts. So a case that gpubuf does not win by
# this much is run more often, and each contender is judged by its median round.
_CLEAR_SPEEDUP = 1.25
_CLOSE_ROUNDS = 3


@dataclass(frozen=True)
class Result:
    """One contender's median, or the reason why it has none."""

    contender: str
    tier: str
    seconds: float | None = None
    repeats: int = 0
    failure: str | None = None
    condition: str = BACK_TO_BACK


@dataclass
class Outcome:
    row: Row
    least_seconds: float | None  # What the hardware's ceilings allow.
    results: list[Result] = field(default_factory=list)
    wall_seconds: float | None = None  # What the whole row took, with its set-up and checks.

    def seconds(self, tier, condition=BACK_TO_BACK):
        """Return the tier's best median, or None if nothing in it gave the right result."""
        timed = (r for r in self.results if r.tier == tier and not r.failure)
        return min((r.seconds for r in timed if r.condition == condition), default=None)

    def speedup(self, tier, condition=BACK_TO_BACK):
        return _ratio(self.seconds(tier, condition), self.seconds(OURS, condition))

    @property
    def is_close(self):
        speedups = (self.speedup(PLAIN, condition) for condition in self.row.conditions)
        return any(speedup and speedup < _CLEAR_SPEEDUP for speedup in speedups)

    @property
    def share_of_target(self):
        return _ratio(self.speedup(PLAIN), self.row.target)

    @property
    def share_of_ceiling(self):
        return _ratio(self.least_seconds, self.seconds(OURS))

    @property
    def is_met(self):
        """Whether the row is at its target or near its ceiling; None if that cannot be told."""
        if not self.row.target:
            return None
        if (self.share_of_ceiling or 0) >= SUFFICIENT_SHARE_OF_CEILING:
            return True
        if self.share_of_target is None:
            return False if self.failed else None
        return self.share_of_target >= 1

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


def _hopeless_seconds(outcome, tier, condition):
    # The sweep asks only whether gpubuf is behind, so a peer that it has left behind is hopeless.
    rivals = (tier, OURS) if outcome.row.conditions else (tier,)
    return _HOPELESS_FACTOR * min(outcome.seconds(each, condition) or math.inf for each in rivals)


def _run_trial(trial, contender, outcome, schedules):
    """Yield a Result for each condition, or one that says what went wrong."""
    tier = trial.way.tier
    try:
        if not trial.is_right():
            yield Result(contender, tier, failure="wrong result")
            return
        for condition, schedule in schedules.items():
            samples = schedule.collect(trial.sample, _hopeless_seconds(outcome, tier, condition))
            median = statistics.median_low(samples)
            yield Result(contender, tier, median, len(samples), condition=condition)
    except Exception as error:
        yield Result(contender, tier, failure=_describe(error))


def _run_round(row, libraries, memory, ceilings, schedules):
    outcome = Outcome(row, ceilings.least_seconds(row.work.traffic))
    for library in row.work.contenders(libraries):
        try:
            for trial in row.work.trials(library, memory):
                # Threads cannot share an expert's stage, and pinning one takes longer than a case.
                if trial.way.tier != EXPERT or not row.conditions:
                    contender = f"{library.name} {trial.way.name}"
                    outcome.results += list(_run_trial(trial, contender, outcome, schedules))
        except Exception as error:
            contender = f"{library.name} set-up"
            outcome.results.append(Result(contender, library.tier, failure=_describe(error)))
    return outcome


def median_results(rounds):
    """Return one Result for each contender and condition: a failure, or else the median one."""
    series = {}
    for result in itertools.chain.from_iterable(rounds):
        series.setdefault((result.contender, result.condition), []).append(result)

    def typical(results):
        if failed := [result for result in results if result.failure]:
            return failed[0]
        seconds = statistics.median_low(result.seconds for result in results)
        return replace(results[0], seconds=seconds, repeats=sum(r.repeats for r in results))

    return list(map(typical, series.values()))


def run_row(row, libraries, memory, ceilings, schedules):
    """Return the row's Outcome. A failure is recorded there, so that it costs no other figure."""
    start = time.perf_counter()
    run_round = partial(_run_round, row, libraries, memory, ceilings, schedules)
    outcome = run_round()
    if outcome.is_close:
        later = [run_round().results for _ in range(_CLOSE_ROUNDS - 1)]
        outcome.results = median_results([outcome.results, *later])
    outcome.wall_seconds = time.perf_counter() - start
    return outcome
