"""The command line: choose the rows, have them measured, and report."""

import argparse
import re
import shlex
import time
from pathlib import Path

from . import __doc__ as description
from . import report
from .measurement import measure
from .rows import GROUPS
from .supervisor import measure_supervised

_PROGRAM = "python tests/benchmarks"


def _parse(arguments, groups):
    """Return the options, the chosen tables, and the command that would repeat the run."""
    outputs = argparse.ArgumentParser(add_help=False)
    add = outputs.add_argument
    add("--json", metavar="PATH", type=Path, help="write every contender's figure there")
    add("--markdown", metavar="PATH", type=Path, help="write the tables there, as a docs page")
    parser = argparse.ArgumentParser(_PROGRAM, description=description, parents=[outputs])
    add = parser.add_argument
    add("--group", nargs="+", choices=groups, help="default: table, or with --rows, every group")
    add("--rows", metavar="REGEX", help="only the rows whose names contain a match")
    add("--no-peers", action="store_true", help="leave out CuPy and PyTorch")
    add("--pause", metavar="MS", type=float, default=0, help="sleep before each timed call")
    add("--budget", metavar="MS", type=float, default=100, help="time to spend on a contender")
    add("--cold", metavar="MIB", type=int, default=512, help="memory to rotate an operand over")
    add("--limit", metavar="S", type=float, default=60, help="give up on a row that takes longer")
    add("--in-process", action="store_true", help="for profilers: a crash or a hang ends the run")
    options = parser.parse_args(arguments)
    tables = [
        table._replace(rows=rows)
        for name in options.group or (groups if options.rows else ["table"])
        for table in groups[name]
        if (rows := [row for row in table.rows if re.search(options.rows or "", row.name)])
    ]
    if not tables:
        parser.error(f"no row matches {options.rows!r}")
    _, repeatable = outputs.parse_known_args(arguments)
    return options, tables, f"{_PROGRAM} {shlex.join(repeatable)}".rstrip()


def main(arguments=None, groups=GROUPS):
    """Print each row as it finishes. Return 1 if gpubuf failed any, else 0."""
    options, tables, command = _parse(arguments, groups)
    start = time.perf_counter()
    sections = [report.Section(table, []) for table in tables]
    slots = [section for section in sections for _ in section.table.rows]
    rows = [row for table in tables for row in table.rows]
    measurements = (measure if options.in_process else measure_supervised)(rows, options)
    bench = next(measurements)
    print(report.heading(command, bench), flush=True)
    for (table, outcomes), outcome in zip(slots, measurements, strict=True):
        if not outcomes:
            print(report.table_heading(table))
        outcomes.append(outcome)
        print(report.row_line(table, outcome), flush=True)
        # After every row, so that a run that is cut short leaves its figures.
        for path, render in [
            (options.json, report.as_json),
            (options.markdown, report.as_markdown),
        ]:
            if path:
                path.write_text(render(command, bench, sections), encoding="utf-8")
    print(report.summary(sections))
    print(f"- The run took {time.perf_counter() - start:.0f} s")
    return int(any(outcome.failed for section in sections for outcome in section.outcomes))
