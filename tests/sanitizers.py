"""Runs tests over the stand-in driver, with both it and gpubuf built under gcc's sanitizers.

Usage: python tests/sanitizers.py {address,thread} [--site FOLDER] [pytest arguments]

"address" includes the checks for undefined behaviour. With no further arguments, each runs the
tests that give it the most to see. Leaks are for tests/faults to find, since Python leaves its own.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import variant

HERE = Path(__file__).resolve().parent


class Sanitizer(NamedTuple):
    flags: str
    runtime: str
    tests: str


SANITIZERS = {
    "address": Sanitizer(
        "-fsanitize=address,undefined -fno-sanitize-recover=all",
        "asan",
        # An instrumented copy is too slow to be interrupted within the time that is promised.
        """
        test_allocation.py test_bad_input.py test_buffer_protocol.py test_c_api.py
        test_copy_many.py test_copy_property.py test_dtypes.py test_futures.py test_lifetimes.py
        test_map.py test_overlap.py test_pickle.py test_stack.py test_state_machine.py
        test_interruption.py test_textures.py test_vector.py test_views.py test_workloads.py
        exchange sharing files/test_npy.py arguments/test_changing_operands.py faults
        -k "not (long and interrupted)"
        """,
    ),
    "thread": Sanitizer(
        "-fsanitize=thread",
        "tsan",
        # It cannot follow threads after a fork, or those of the timers that end a stream's stall.
        """
        test_concurrency.py test_futures.py test_stack.py test_streams.py
        accounting/test_accounts_under_threads.py -k "not fork"
        """,
    ),
}
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1:die_after_fork=0:"
    f"suppressions={HERE / 'thread_sanitizer.supp'}",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "PYTHONMALLOC": "malloc",
}


def main(sanitizer, site, tests):
    env = os.environ | {"CC": f"gcc {sanitizer.flags}"}
    variant.install(site, env=env)
    if f"__{sanitizer.runtime}_init".encode() not in (site / "gpubuf/_core.abi3.so").read_bytes():
        sys.exit(f"the build in {site} is not instrumented")
    runtime = subprocess.check_output(
        ["gcc", f"-print-file-name=lib{sanitizer.runtime}.so"], text=True
    )
    env |= OPTIONS | {"PYTHONPATH": str(site.resolve()), "LD_PRELOAD": runtime.strip()}
    # A report goes straight to standard error, and ends the process before pytest could show it.
    command = [sys.executable, "-m", "pytest", "--backend=fake", "--capture=sys", "-q"]
    command += tests or shlex.split(sanitizer.tests)
    return subprocess.run(command, cwd=HERE, env=env, check=False).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sanitizer", choices=SANITIZERS)
    parser.add_argument("--site", type=Path, help="keep the build there, or use the one that is")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(SANITIZERS[options.sanitizer], options.site or Path(scratch), for_pytest))
