"""What the suite can run on, and how a process is made to run on it."""

import ctypes
import os
import subprocess
import sys

from fake_driver.build import build

NAMES = ("cpu", "fake", "gpu")


def has_gpu():
    # Asked in another process, so that CUDA stays untouched in this one.
    probe = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    result = subprocess.run([sys.executable, "-c", probe], capture_output=True, check=False)
    return result.returncode == 0


def prepend_path(variable, folder):
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def activate(name):
    """Selects a backend for this process and its children. Call it before gpubuf's first use."""
    os.environ.pop("GPUBUF_DEVICE", None)
    if name == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif name == "fake":
        library = build()
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        prepend_path("LD_LIBRARY_PATH", library.parent)
        # The loader read its path at start-up, but it prefers a loaded library of the right name.
        ctypes.CDLL(str(library))
