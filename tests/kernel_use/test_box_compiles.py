"""box.h, and every kernel of the manual and the tests, under each compiler. None needs a GPU."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import gpubuf as gb

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
INCLUDE = Path(gb.get_include())

FILES_WITH_KERNELS = [
    ROOT / "docs/kernels.md",
    ROOT / "docs/examples/stencil.py",
    ROOT / "docs/examples/vector_append.py",
    HERE / "test_cupy_kernels.py",
]
KERNEL_SOURCE = re.compile(r'"""\s*(#include <gpubuf/box\.h>.*?)"""', re.DOTALL)
HOST_SOURCE = """
#include <gpubuf/box.h>
float item(gpubuf_box box, int row) { return GPUBUF_ITEM(float, box, GPUBUF_INDEX(row, 1u)); }
float first(gpubuf_box box) { return GPUBUF_ITEM(const float, box, GPUBUF_INDEX(0)); }
"""


@pytest.fixture(params=FILES_WITH_KERNELS, ids=lambda path: path.name)
def kernels(request):
    sources = KERNEL_SOURCE.findall(request.param.read_text(encoding="utf-8"))
    assert sources
    return "".join(sources)


def output_of(compiler, flags, source):
    """What a compiler makes of a source, which has to draw no warning."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    output = source.with_suffix(".out")
    command = [compiler, *flags, f"-I{INCLUDE}", source, "-o", output]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return output.read_text()


@pytest.mark.parametrize(
    ("compiler", "standard"),
    [("gcc", "c99"), ("g++", "c++11"), ("clang", "c99"), ("clang++", "c++20")],
)
def test_the_header_is_standard_c_and_cpp(tmp_path, compiler, standard):
    source = tmp_path / ("host.cpp" if "++" in standard else "host.c")
    source.write_text(HOST_SOURCE)
    warnings = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic"]
    assert "item" in output_of(compiler, [f"-std={standard}", "-nostdinc", "-S", *warnings], source)


def assert_indices_stay_in_registers(ptx):
    assert ".entry" in ptx
    assert ".local" not in ptx


@pytest.mark.backends("cpu")  # Once is enough for what takes seconds.
def test_nvcc_compiles_the_kernels(tmp_path, kernels):
    source = tmp_path / "kernels.cu"
    source.write_text(kernels)
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    assert_indices_stay_in_registers(output_of(nvcc, ["-ptx"], source))


def test_nvrtc_compiles_the_kernels_for_the_oldest_gpu(tmp_path, kernels):
    build = runpy.run_path(ROOT / "tools/kernel_images.py")
    library = build["find_toolkit"]().nvrtc
    if not library.exists():
        pytest.skip("NVRTC is not installed")
    # The build's compiler takes a tree with this one source, and finds headers at its root.
    (tmp_path / "backend").mkdir()
    (tmp_path / "backend/kernels.cu").write_text(kernels)
    (tmp_path / "gpubuf").symlink_to(INCLUDE / "gpubuf")
    nvrtc = build["Compiler"](library)
    oldest = max(min(nvrtc.architectures()), build["OLDEST_ARCHITECTURE"])
    assert_indices_stay_in_registers(nvrtc.compile(tmp_path, f"compute_{oldest}").decode())
