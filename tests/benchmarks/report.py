"""The results as Markdown and as JSON."""

import json
import statistics
from dataclasses import asdict
from typing import NamedTuple

from .columns import CELLS, SPEEDS, duration, rate
from .contest import Outcome
from .libraries import EXPERT, PLAIN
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


def summary(sections):
    lines = [
        f"- Geometric mean over {tier}: {mean['speedup']:.2f}x "
        f"({mean['rows']} rows, each capped at {SPEEDUP_CAP}x)"
        for tier, mean in geometric_means(sections).items()
    ]
    lines += [
        f"- FAILED: {outcome.row.name}: {result.contender}: {result.failure}"
        for section in sections
        for outcome in section.outcomes
        for result in outcome.results
        if result.failure
    ]
    return "\n".join(["", *lines])


def as_markdown(command, bench, sections):
    """Return a page for the docs, without the rows and columns that nothing filled."""
    parts = [heading(command, bench)]
    for table, outcomes in sections:
        if filled := [outcome for outcome in outcomes if outcome.results]:
            columns = [name for name in table.columns if any(map(CELLS[name], filled))]
            shown = table._replace(columns=columns)
            parts += [table_heading(shown), *(row_line(shown, outcome) for outcome in filled)]
    return "\n".join([*parts, summary(sections)]).rstrip() + "\n"


def as_json(command, bench, sections):
    rows = [
        {
            "table": table.title,
            "name": outcome.row.name,
            "nbytes": outcome.row.work.nbytes,
            "target": outcome.row.target,
            "speedup": {tier: outcome.speedup(tier) for tier in (PLAIN, EXPERT)},
            "share_of_target": outcome.share_of_target,
            "share_of_ceiling": outcome.share_of_ceiling,
            "share_hidden": outcome.share_hidden,
            "contenders": [asdict(result) for result in outcome.results],
        }
        for table, outcomes in sections
        for outcome in outcomes
    ]
    document = {
        "command": command,
        "machine": bench.machine,
        "ceilings": asdict(bench.ceilings),
        "geometric_means": geometric_means(sections),
        "rows": rows,
    }
    return json.dumps(document, indent=1) + "\n"
