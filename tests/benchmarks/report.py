"""The results as a Markdown table and as JSON."""

import statistics
from dataclasses import asdict

from .libraries import EXPERT, OURS, PLAIN

SPEEDUP_CAP = 10
_COLUMNS = ("gpubuf", "Plain", "Expert", "vs plain", "vs expert", "Target", "% target", "% ceiling")


def _digits(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _rate(bytes_per_second):
    return f"{_digits(bytes_per_second / 1e9)} GB/s"


def _duration(seconds):
    return f"{_digits(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{_digits(seconds * 1e6)} µs"


def _figure(outcome, tier):
    seconds, nbytes = outcome.seconds(tier), outcome.row.work.nbytes
    if seconds is None:
        return "FAILED" if any(result.tier == tier for result in outcome.results) else ""
    return _rate(nbytes / seconds) if nbytes else _duration(seconds)


def _optional(template, value):
    return "" if value is None else template.format(value)


def _table_line(cells):
    return f"| {' | '.join(cells)} |"


def heading(machine, ceilings):
    limits = [f"{name} {_rate(rate)}" for name, rate in ceilings.bytes_per_second.items()]
    if ceilings.small_copy_seconds:
        limits.append(f"one small copy {_duration(ceilings.small_copy_seconds)}")
    return "\n".join(
        [
            *(f"- {name}: {value}" for name, value in machine.items()),
            f"- Ceilings: {', '.join(limits)}",
            "",
            _table_line(["Row", *_COLUMNS]),
            _table_line(["---", *["--:"] * len(_COLUMNS)]),
        ]
    )


def row_line(outcome):
    return _table_line(
        [
            outcome.row.name,
            *(_figure(outcome, tier) for tier in (OURS, PLAIN, EXPERT)),
            *(_optional("{:.2f}x", outcome.speedup(tier)) for tier in (PLAIN, EXPERT)),
            _optional("{:g}x", outcome.row.target),
            _optional("{:.0%}", outcome.share_of_target),
            _optional("{:.0%}", outcome.share_of_ceiling),
        ]
    )


def geometric_means(outcomes):
    """Return the mean speed-up over each tier, on the targeted rows if any were run."""
    counted = [outcome for outcome in outcomes if outcome.row.target] or outcomes
    means = {}
    for tier in (PLAIN, EXPERT):
        speedups = filter(None, (outcome.speedup(tier) for outcome in counted))
        if capped := [min(speedup, SPEEDUP_CAP) for speedup in speedups]:
            means[tier] = {"speedup": statistics.geometric_mean(capped), "rows": len(capped)}
    return means


def summary(outcomes):
    lines = [
        f"- Geometric mean over {tier}: {mean['speedup']:.2f}x "
        f"({mean['rows']} rows, each capped at {SPEEDUP_CAP}x)"
        for tier, mean in geometric_means(outcomes).items()
    ]
    lines += [
        f"- FAILED: {outcome.row.name}: {result.contender}: {result.failure}"
        for outcome in outcomes
        for result in outcome.results
        if result.failure
    ]
    return "\n".join(["", *lines])


def as_json(machine, ceilings, outcomes):
    rows = [
        {
            "name": outcome.row.name,
            "nbytes": outcome.row.work.nbytes,
            "target": outcome.row.target,
            "speedup": {tier: outcome.speedup(tier) for tier in (PLAIN, EXPERT)},
            "share_of_target": outcome.share_of_target,
            "share_of_ceiling": outcome.share_of_ceiling,
            "contenders": [asdict(result) for result in outcome.results],
        }
        for outcome in outcomes
    ]
    return {
        "machine": machine,
        "ceilings": asdict(ceilings),
        "geometric_means": geometric_means(outcomes),
        "rows": rows,
    }
