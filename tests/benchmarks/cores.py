"""The option that confines a run to a few cores. Libraries count them once, when they start."""

import argparse
import os

option = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
option.add_argument("--cores", metavar="N", type=int, help="run on only that many cores")


def restrict(arguments):
    """Apply any `--cores` to this process, and so to its children."""
    count, allowed = option.parse_known_args(arguments)[0].cores, sorted(os.sched_getaffinity(0))
    if count is None:
        return
    if not 1 <= count <= len(allowed):
        option.error(f"--cores must be from 1 to {len(allowed)}")
    os.sched_setaffinity(0, allowed[:count])
