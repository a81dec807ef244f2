"""The command line: choose the rows and the libraries, run them, and report."""

import argparse
import importlib
import json
import platform
import re
import time
from contextlib import nullcontext
from pathlib import Path

import gpubuf as gb
from gpubuf._core import driver_summary

from . import __doc__ as description
from . import report
from .ceilings import measure_ceilings
from .contest import run_row
from .driver import Driver
from .host_memory import CORES, HostMemory
from .libraries import OURS, Gpubuf, NumPy
from .operands import MIB
from .rows import GROUPS
from .timing import Schedule

_PEERS = {"PyTorch": ".peer_torch", "CuPy": ".peer_cupy"}


def _parse(arguments, groups):
    parser = argparse.ArgumentParser("python tests/benchmarks", description=description)
    add = parser.add_argument
    add("--group", nargs="+", choices=groups, help="default: table, or with --rows, every group")
    add("--rows", metavar="REGEX", help="only the rows whose names contain a match")
    add("--no-peers", action="store_true", help="leave out CuPy and PyTorch")
    add("--pause", metavar="MS", type=float, default=0, help="sleep before each timed call")
    add("--budget", metavar="MS", type=float, default=100, help="time to spend on a contender")
    add("--cold", metavar="MIB", type=int, default=512, help="memory to rotate an operand over")
    add("--json", metavar="PATH", type=Path, help="write every contender's figure there")
    options = parser.parse_args(arguments)
    chosen = options.group or (groups if options.rows else ["table"])
    rows = [r for name in chosen for r in groups[name] if re.search(options.rows or "", r.name)]
    if not rows:
        parser.error(f"no row matches {options.rows!r}")
    return options, rows


def _load_peers(ordinal):
    """Return the peers that work here, and why each of the others does not."""
    peers, missing = [], {}
    for name, module in _PEERS.items():
        try:
            peers.append(getattr(importlib.import_module(module, __package__), name)(ordinal))
        except Exception as error:
            missing[name] = f"left out ({type(error).__name__}: {error})"
    return peers, missing


def _describe_machine(device, libraries):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{library.name} {library.version}" for library in libraries if library.version]
    return {
        "Device": next(f"{device}, {info.name}" for info in gb.devices() if info.device == device),
        "Driver": driver_summary(),
        "CPU": f"{model[1] if model else platform.machine()}, {CORES} cores",
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def _run(rows, libraries, driver, machine, options):
    """Print each row as it finishes, and return the Outcomes."""
    largest = max(operand.parent_nbytes for row in rows for operand in row.work.operands)
    memory = HostMemory(largest, options.cold * MIB)
    ceilings = measure_ceilings(memory, driver, Schedule(options.budget / 1e3))
    schedule = Schedule(options.budget / 1e3, options.pause / 1e3)
    print(report.heading(machine, ceilings), flush=True)
    outcomes = []
    for row in rows:
        outcomes.append(run_row(row, libraries, memory, ceilings, schedule))
        print(report.row_line(outcomes[-1]), flush=True)
        if options.json:  # After every row, so that a run that is cut short leaves its figures.
            document = report.as_json(machine, ceilings, outcomes)
            options.json.write_text(json.dumps(document, indent=1) + "\n")
    return outcomes


def main(arguments=None, groups=GROUPS):
    """Return 1 if gpubuf failed any row, else 0. A peer's failure is only reported."""
    options, rows = _parse(arguments, groups)
    start = time.perf_counter()
    device = gb.empty(0).device
    libraries, driver, missing = [Gpubuf(), NumPy()], None, {}
    if device != "cpu":
        ordinal = int(device.removeprefix("cuda:"))
        driver = Driver(ordinal)
        peers, missing = ([], {}) if options.no_peers else _load_peers(ordinal)
        libraries += [driver, *peers]
    machine = _describe_machine(device, libraries) | missing
    if options.pause:
        machine["Pause before each call"] = f"{options.pause:g} ms"
    with driver or nullcontext():
        outcomes = _run(rows, libraries, driver, machine, options)
    print(report.summary(outcomes))
    print(f"- The run took {time.perf_counter() - start:.0f} s")
    return int(any(outcome.seconds(OURS) is None for outcome in outcomes))
