"""Runs the suite on the CPU, on the stand-in driver, and on a GPU if there is one.

Usage: python tests/run.py [pytest arguments]
"""

import subprocess
import sys
from pathlib import Path

import backends
from pytest import ExitCode  # noqa: PT013

# A selection of tests may well be empty on one backend.
HARMLESS = {ExitCode.OK: "passed", ExitCode.NO_TESTS_COLLECTED: "no tests"}


def run_pytest(backend, arguments):
    command = [sys.executable, "-m", "pytest", f"--backend={backend}", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode


def main(arguments):
    available = [name for name in backends.NAMES if name != "gpu" or backends.has_gpu()]
    statuses = {name: run_pytest(name, arguments) for name in available}
    for name in backends.NAMES:
        outcome = HARMLESS.get(statuses[name], "FAILED") if name in statuses else "not present"
        print(f"{name}: {outcome}")
    seen = set(statuses.values())
    return 0 if ExitCode.OK in seen and seen <= HARMLESS.keys() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
