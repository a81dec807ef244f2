"""The sweep's summary, from its records: each interface at a glance, then the cases that lag."""

import statistics
from typing import NamedTuple

from .columns import duration
from .conditions import CONDITIONS
from .libraries import OURS, PLAIN

_TOLERANCE = 0.1


class _Comparison(NamedTuple):
    case: str
    interface: str
    condition: str
    ours: float
    peer: float
    peer_name: str

    @property
    def speedup(self):
        return self.peer / self.ours

    @property
    def is_behind(self):
        return self.ours > (1 + _TOLERANCE) * self.peer


def _comparisons(record):
    for condition, seconds in record["seconds"].items():
        ours, peer = seconds[OURS], seconds[PLAIN]
        if ours and peer:
            name = next(r["contender"] for r in record["contenders"] if r["seconds"] == peer)
            yield _Comparison(record["name"], record["interface"], condition, ours, peer, name)


def _at_a_glance(comparisons, condition):
    speedups = [each.speedup for each in comparisons if each.condition == condition]
    if not speedups:
        return ""
    return f"{len(speedups)}, {statistics.geometric_mean(speedups):.2f}x, {min(speedups):.2f}x"


def _overview(comparisons):
    yield "The number of cases, and the geometric mean and the worst speed-up over the best peer."
    yield ""
    yield f"| Interface | {' | '.join(CONDITIONS)} |"
    yield "| --- |" + " --: |" * len(CONDITIONS)
    groups = {}
    for comparison in comparisons:
        groups.setdefault(comparison.interface, []).append(comparison)
    for name, group in (groups | {"All": comparisons}).items():
        yield f"| {name} | {' | '.join(_at_a_glance(group, each) for each in CONDITIONS)} |"


def _laggards(behind):
    yield "| Case | Condition | gpubuf | Best peer | Speed-up |"
    yield "| --- | --- | --: | --: | --: |"
    for each in sorted(behind, key=lambda comparison: comparison.speedup):
        times = f"{duration(each.ours)} | {duration(each.peer)} ({each.peer_name})"
        yield f"| `{each.case}` | {each.condition} | {times} | {each.speedup:.2f}x |"


def summary(records):
    """Return lines of Markdown, or none if the records hold no case of the sweep."""
    cases = [record for record in records if "interface" in record]
    if not cases:
        return []
    comparisons = [comparison for case in cases for comparison in _comparisons(case)]
    behind = [comparison for comparison in comparisons if comparison.is_behind]
    compared, lagging = (len({each.case for each in group}) for group in (comparisons, behind))
    verdict = (
        f"Of {len(cases)} cases, {compared} have a peer, "
        f"and {lagging} are more than {_TOLERANCE:.0%} behind it under some condition."
    )
    lines = ["", "## Sweep", "", *_overview(comparisons), "", verdict, ""]
    return [*lines, *_laggards(behind), ""] if behind else lines
