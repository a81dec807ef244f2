"""Load the libraries, measure the machine's ceilings, and run rows."""

import importlib
import platform
import re
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import gpubuf as gb
from gpubuf._core import driver_summary

from .ceilings import Ceilings, measure_ceilings
from .conditions import fixed_rotation, schedules, table_schedule
from .contest import run_row
from .driver import Driver
from .host_memory import CORES, HostMemory
from .libraries import Gpubuf, NumPy
from .operands import MIB

_PEERS = {"PyTorch": ".peer_torch", "CuPy": ".peer_cupy"}


class Bench(NamedTuple):
    """What the rows ran on."""

    machine: dict[str, str]
    ceilings: Ceilings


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


def _host_bytes(row):
    largest = max(operand.parent_nbytes for operand in row.work.operands)
    return largest * (fixed_rotation(row.conditions) or 1)


def measure(rows, options):
    """Yield the Bench, and then each row's Outcome."""
    device = gb.empty(0).device
    libraries, driver, missing = [Gpubuf(), NumPy()], None, {}
    if device != "cpu":
        ordinal = int(device.removeprefix("cuda:"))
        driver = Driver(ordinal)
        peers, missing = ([], {}) if options.no_peers else _load_peers(ordinal)
        libraries += [driver, *peers]
    for library in libraries:
        library.prepare([copy for row in rows for copy in row.work.copies])
    memory = HostMemory(max(map(_host_bytes, rows)), options.cold * MIB)
    with driver or nullcontext():
        ceilings = measure_ceilings(memory, driver, table_schedule(options.budget))
        yield Bench(_describe_machine(device, libraries) | missing, ceilings)
        for row in rows:
            pools = memory.with_rotation(fixed_rotation(row.conditions))
            outcome = run_row(row, libraries, pools, ceilings, schedules(row.conditions, options))
            gb.synchronize()  # Raises if the row broke the context, which would fail every other.
            yield outcome
