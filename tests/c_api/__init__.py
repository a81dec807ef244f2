"""Builds extension modules against gpubuf/capi.h, as its users do."""

import importlib.util
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import gpubuf as gb

PROBE_SOURCE = Path(__file__).with_name("probe.c")
FLAGS = (
    *("-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror", "-DPy_LIMITED_API=0x030B0000"),
    *("-isystem", sysconfig.get_path("include"), "-I", gb.get_include()),
)
C_COMPILER = shlex.split(os.environ.get("CC", "cc"))
CXX_COMPILER = shlex.split(os.environ.get("CXX", "c++"))

# Repeated from the header, since modules that were built earlier depend on these values.
KERNEL, HOST, WRITE = 1, 2, 4
NO_STREAM = -1


def load(library):
    spec = importlib.util.spec_from_file_location(library.name.partition(".")[0], library)
    return importlib.util.module_from_spec(spec)


def build(source, folder):
    """The module of one C file, linked against nothing."""
    library = folder / f"{source.stem}.abi3.so"
    # Not the core's standard, which users of the header need not have.
    options = ("-std=c11", "-shared", "-fPIC", "-pthread", *FLAGS)
    subprocess.run([*C_COMPILER, *options, source, "-o", library], check=True)
    return load(library)
