"""The conditions under which a case of the sweep is timed, and the Schedule for each."""

from dataclasses import replace

from .callers import CALLERS
from .timing import Schedule

BACK_TO_BACK, PAUSED, THREADED = CONDITIONS = ("back-to-back", "paused", "threads")

_TABLE_BUDGET_MS = 100
# Hundreds of cases under three conditions have to fit in a minute or two.
_SWEEP_BUDGET_MS = 4
_SWEEP_PAUSE_MS = 3
_SWEEP_QUIET_WINDOW = 0.004
_PAUSED_REPEATS = 7  # Calls after a pause vary more, and the budget has room for few.


def _seconds(milliseconds, default):
    return (default if milliseconds is None else milliseconds) / 1e3


def table_schedule(budget_ms, pause_ms=None):
    return Schedule(_seconds(budget_ms, _TABLE_BUDGET_MS), _seconds(pause_ms, 0))


def schedules(conditions, options):
    """Return a Schedule for each of a row's conditions that the options ask for."""
    if not conditions:
        return {BACK_TO_BACK: table_schedule(options.budget, options.pause)}
    brief = Schedule(_seconds(options.budget, _SWEEP_BUDGET_MS), quiet_window=0)
    pause = _seconds(options.pause, _SWEEP_PAUSE_MS)
    known = {
        BACK_TO_BACK: brief,
        PAUSED: replace(brief, pause=pause, repeats=_PAUSED_REPEATS),
        THREADED: replace(brief, concurrent=True),
    }
    chosen = {name: known[name] for name in conditions if name in options.conditions}
    if first := next(iter(chosen), None):  # The others follow the same contender's calls.
        chosen[first] = replace(chosen[first], quiet_window=_SWEEP_QUIET_WINDOW)
    return chosen


def fixed_rotation(conditions):
    """Return how many arrays take turns, or None for as many as keep the caches cold."""
    if not conditions:
        return None
    return CALLERS if THREADED in conditions else 1
