"""The results as Markdown."""

import statistics
from typing import NamedTuple

from . import sweep_report
from .columns import CELLS, SPEEDS, duration, rate
from .contest import SUFFICIENT_SHARE_OF_CEILING, Outcome
from .libraries import EXPERT, PLAIN
from .records import as_record
from .rows import Table

SPEEDUP_CAP = 10


class Section(NamedTuple):
    """A table, with the Outcomes that its rows have so far."""

    table: Table
    outcomes: list[Outcome]


def _table_line(cells):
    return f"| {' | '.join(cells)} |"


def heading(command, bench):
    ceilings = bench.ceilings
    limits = [f"{name} {rate(value)}" for name, value in ceilings.bytes_per_second.items()]
    if ceilings.small_copy_seconds:
        limits.append(f"one small copy {duration(ceilings.small_copy_seconds)}")
    facts = {"Command": f"`{command}`", **bench.machine, "Ceilings": ", ".join(limits)}
    return "\n".join(f"- {name}: {value}" for name, value in facts.items())


def table_heading(table):
    header = _table_line(["Row", *table.columns])
    rule = _table_line(["---", *["--:"] * len(table.columns)])
    return "\n\n".join(filter(None, [f"\n## {table.title}", table.caption, f"{header}\n{rule}"]))


def row_line(table, outcome):
    return _table_line([outcome.row.name, *(CELLS[name](outcome) for name in table.columns)])


def geometric_means(sections):
    """Return the mean speed-up over each tier, on the targeted rows if any were run."""
    outcomes = [
        each for table, outcomes in sections if table.columns == SPEEDS for each in outcomes
    ]
    counted = [outcome for outcome in outcomes if outcome.row.target] or outcomes
    means = {}
    for tier in (PLAIN, EXPERT):
        speedups = filter(None, (outcome.speedup(tier) for outcome in counted))
        if capped := [min(speedup, SPEEDUP_CAP) for speedup in speedups]:
            means[tier] = {"speedup": statistics.geometric_mean(capped), "rows": len(capped)}
    return means


def _targets_met(outcomes):
    judged = [outcome for outcome in outcomes if outcome.is_met is not None]
    missed = [outcome for outcome in judged if not outcome.is_met]
    if judged:
        yield (
            f"- Met, at the target or at {SUFFICIENT_SHARE_OF_CEILING:.0%} of the ceiling: "
            f"{len(judged) - len(missed)} of {len(judged)} rows"
        )
    for outcome in missed:
        shares = [
            f"{cell} of its {name}"
            for name in ("target", "ceiling")
            if (cell := CELLS[f"% {name}"](outcome))
        ]
        yield f"  - Not met: {outcome.row.name} ({', '.join(shares) or 'failed'})"


def summary(sections):
    outcomes = [outcome for section in sections for outcome in section.outcomes]
    lines = [
        f"- Geometric mean over {tier}: {mean['speedup']:.2f}x "
        f"({mean['rows']} rows, each capped at {SPEEDUP_CAP}x)"
        for tier, mean in geometric_means(sections).items()
    ]
    lines += _targets_met(outcomes)
    lines += sweep_report.summary([as_record("", outcome) for outcome in outcomes])
    lines += [
        f"- FAILED: {outcome.row.name}: {result.contender}: {result.failure}"
        for outcome in outcomes
        for result in outcome.results
        if result.failure
    ]
    return "\n".join(["", *lines])


def as_markdown(command, bench, sections):
    """Return a page for the docs, without the rows and columns that nothing filled."""
    parts = [heading(command, bench)]
    for table, outcomes in sections:
        if table.columns and (filled := [outcome for outcome in outcomes if outcome.results]):
            columns = [name for name in table.columns if any(map(CELLS[name], filled))]
            shown = table._replace(columns=columns)
            parts += [table_heading(shown), *(row_line(shown, outcome) for outcome in filled)]
    return "\n".join([*parts, summary(sections)]).rstrip() + "\n"
