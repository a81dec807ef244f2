"""Starts Python on several MPI ranks."""

import importlib.util
import shutil
import subprocess
import sys

import pytest

TIME_LIMIT_SECONDS = 150

needed = pytest.mark.skipif(
    not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")),
    reason="needs mpi4py and Open MPI's mpiexec",
)


def command(count, *arguments):
    """An exception on one rank ends them all, and so does the time limit."""
    return [
        *("mpiexec", "-n", str(count), "--timeout", str(TIME_LIMIT_SECONDS)),
        *("--oversubscribe", "--allow-run-as-root", "--bind-to", "none"),
        *(sys.executable, "-m", "mpi4py", *map(str, arguments)),
    ]


def run(count, *arguments):
    """Return what the ranks print."""
    result = subprocess.run(
        command(count, *arguments), input="", capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise ChildProcessError(f"mpiexec gave {result.returncode}\n{result.stdout}{result.stderr}")
    return result.stdout
