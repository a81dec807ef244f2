"""Caps on the time and the memory that a child process may spend on one call."""

import contextlib
import faulthandler
import resource
import signal
from pathlib import Path

from support import PATIENCE_SECONDS, GiB, KiB


def status_bytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) * KiB


def cap_memory():
    """Lets the process grow by a GiB. A fixed cap would depend on how many threads BLAS starts."""
    cap = status_bytes("VmData") + GiB
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


@contextlib.contextmanager
def capped_time():
    """Ends the process with a traceback, even inside C code that looks for no signal."""
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(PATIENCE_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
