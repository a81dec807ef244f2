"""The command line: choose the rows, have them measured, and report."""

import argparse
import re
import shlex
import time
from pathlib import Path

from . import __doc__ as description
from . import cores, report, sweep_report
from .conditions import CONDITIONS
from .measurement import measure
from .records import RecordFile, as_record, read_run
from .rows import GROUPS
from .supervisor import measure_supervised
from .sweep import draw_sweep

_PROGRAM = "python tests/benchmarks"


def _parse(arguments, groups):
    """Return the options, the chosen tables, and the command that would repeat the run."""
    outputs = argparse.ArgumentParser(add_help=False)
    add = outputs.add_argument
    add("--json", metavar="PATH", type=Path, help="write every contender's figure there")
    add("--markdown", metavar="PATH", type=Path, help="write the tables there, as a docs page")
    add(
        "--chart", metavar="PATH", type=Path, help="draw the table's speed-ups there, as SVG or PNG"
    )
    parser = argparse.ArgumentParser(
        _PROGRAM, description=description, parents=[outputs, cores.option]
    )
    add = parser.add_argument
    add(
        "--group",
        nargs="+",
        choices={**groups, "sweep": None},
        help="default: table, or with --rows, every group",
    )
    add("--rows", metavar="REGEX", help="only the rows whose names contain a match")
    add("--no-peers", action="store_true", help="leave out CuPy and PyTorch")
    add("--seed", metavar="N", type=int, default=0, help="draw the sweep's cases from this")
    add("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS, help="of the sweep")
    add("--pause", metavar="MS", type=float, help="sleep before each timed, or each paused, call")
    add("--budget", metavar="MS", type=float, help="time to spend on a contender's figure")
    add("--cold", metavar="MIB", type=int, default=512, help="memory to rotate an operand over")
    add("--limit", metavar="S", type=float, default=60, help="give up on a row that takes longer")
    add("--in-process", action="store_true", help="for profilers: a crash or a hang ends the run")
    add("--replay", metavar="JSON", type=Path, help="measure nothing; summarise or chart that run")
    options = parser.parse_args(arguments)
    groups = {**groups, "sweep": groups.get("sweep") or [draw_sweep(options.seed)]}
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


def _write_chart(path, records, machine):
    if path:
        from .chart import write_chart  # Only a chart needs matplotlib.

        write_chart(path, records, machine)


def _replay(options):
    records, machine = read_run(options.replay)
    for line in sweep_report.summary(records):
        print(line)
    _write_chart(options.chart, records, machine)


def main(arguments=None, groups=GROUPS):
    """Print each row as it finishes. Return 1 if gpubuf failed any, else 0."""
    options, tables, command = _parse(arguments, groups)
    if options.replay:
        _replay(options)
        return 0
    start = time.perf_counter()
    sections = [report.Section(table, []) for table in tables]
    slots = [section for section in sections for _ in section.table.rows]
    rows = [row for table in tables for row in table.rows]
    measurements = (measure if options.in_process else measure_supervised)(rows, options)
    bench = next(measurements)
    print(report.heading(command, bench), flush=True)
    records = []
    record_file = options.json and RecordFile(options.json, command, bench)

    def write_page():
        if options.markdown:
            page = report.as_markdown(command, bench, sections)
            options.markdown.write_text(page, encoding="utf-8")

    # The files are written as the rows finish, so that a run that is cut short leaves its figures.
    for (table, outcomes), outcome in zip(slots, measurements, strict=True):
        outcomes.append(outcome)
        records.append(as_record(table.title, outcome))
        if record_file:
            record_file.append(records[-1])
        if table.columns:
            if len(outcomes) == 1:
                print(report.table_heading(table))
            print(report.row_line(table, outcome), flush=True)
            write_page()
    if record_file:
        record_file.finish(geometric_means=report.geometric_means(sections))
    write_page()
    print(report.summary(sections))
    print(f"- The run took {time.perf_counter() - start:.0f} s")
    _write_chart(options.chart, records, bench.machine)
    return int(any(outcome.failed for section in sections for outcome in section.outcomes))
