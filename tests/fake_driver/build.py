"""Builds the stand-in libcuda.so.1. Run as a script, it prints the folder for LD_LIBRARY_PATH."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PRODUCT_SOURCES = ROOT / "csrc"
SHARED_HEADERS = (
    "backend/cuda_symbols.h",
    "backend/kernel_args.h",
    "common/element.h",
    "common/prelude.h",
)
SONAME = "libcuda.so.1"
FLAGS = (
    *("-std=c23", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden"),
)


def cuda_include():
    try:
        runtime = metadata.distribution("nvidia-cuda-runtime-cu12")
    except metadata.PackageNotFoundError:
        return Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    return runtime.locate_file("nvidia/cuda_runtime/include")


def build_library(name, inputs, *options):
    """The library's path, in a folder named after its inputs so that it is never stale."""
    command = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs)) + shlex.join(command).encode())
    library = ROOT / "build" / inputs[0].parent.name / digest.hexdigest()[:16] / name
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # Moved into place when whole, since another test run may be looking for it.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            output = Path(scratch, name)
            sources = [path for path in inputs if path.suffix == ".c"]
            subprocess.run([*command, *sources, *options, "-o", output], check=True)
            output.replace(library)
    return library


def build():
    inputs = [*sorted(HERE.glob("*.[ch]")), *(PRODUCT_SOURCES / name for name in SHARED_HEADERS)]
    includes = ["-I", PRODUCT_SOURCES, "-isystem", cuda_include()]
    return build_library(SONAME, inputs, *includes, f"-Wl,-z,defs,-soname,{SONAME}")


if __name__ == "__main__":
    print(build().parent)
