"""Compiles the kernels with NVRTC, which needs no GPU, and writes a C file that embeds them."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

# A cubin runs on the later minor versions of its architecture. Any other GPU compiles the PTX.
CUBIN_ARCHITECTURES = (75, 80, 90)
OLDEST_ARCHITECTURE = 60


class Toolkit(NamedTuple):
    include: Path
    nvrtc: Path


def find_toolkit() -> Toolkit:
    """NVIDIA's wheels where they are installed, as in an isolated build, or else CUDA_HOME."""
    try:
        runtime = metadata.distribution("nvidia-cuda-runtime-cu12")
        compiler = metadata.distribution("nvidia-cuda-nvrtc-cu12")
    except metadata.PackageNotFoundError:
        home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        return Toolkit(home / "include", home / "lib64/libnvrtc.so")
    return Toolkit(
        Path(str(runtime.locate_file("nvidia/cuda_runtime/include"))),
        Path(str(compiler.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12"))),
    )


class Compiler:
    def __init__(self, library: Path) -> None:
        # NVRTC opens its builtins by name, which only succeeds here if they are already loaded.
        for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        self._nvrtc = ctypes.CDLL(str(library))

    def _call(self, name: str, *args: object) -> None:
        if code := getattr(self._nvrtc, f"nvrtc{name}")(*args):
            raise RuntimeError(f"nvrtc{name} failed with code {code}")

    def _output(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        output = ctypes.create_string_buffer(size.value)
        self._call(f"Get{what}", program, output)
        return output.raw

    def architectures(self) -> list[int]:
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        architectures = (ctypes.c_int * count.value)()
        self._call("GetSupportedArchs", architectures)
        return list(architectures)

    def compile(self, sources: Path, target: str) -> bytes:
        """The cubin for a target such as "sm_90", or the PTX for one such as "compute_60"."""
        program = ctypes.c_void_p()
        text = (sources / "backend/kernels.cu").read_bytes()
        self._call("CreateProgram", ctypes.byref(program), text, b"kernels.cu", 0, None, None)
        flags = [f"-arch={target}", "-std=c++20", "-default-device", f"-I{sources}"]
        options = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
        try:
            if self._nvrtc.nvrtcCompileProgram(program, len(flags), options):
                raise RuntimeError(self._output(program, "ProgramLog").decode())
            return self._output(program, "CUBIN" if target.startswith("sm_") else "PTX")
        finally:
            self._call("DestroyProgram", ctypes.byref(program))


def write(toolkit: Toolkit, sources: Path, output: Path) -> None:
    """Writes the definition of gb_kernel_images, which backend/kernel_images.h declares."""
    compiler = Compiler(toolkit.nvrtc)
    oldest = min(arch for arch in compiler.architectures() if arch >= OLDEST_ARCHITECTURE)
    targets = {arch: f"sm_{arch}" for arch in CUBIN_ARCHITECTURES} | {0: f"compute_{oldest}"}
    with ThreadPoolExecutor() as pool:
        images = pool.map(lambda target: compiler.compile(sources, target), targets.values())
    output.parent.mkdir(parents=True, exist_ok=True)
    lines = ['#include "backend/kernel_images.h"']
    for target, image in zip(targets.values(), images, strict=True):
        output.with_name(target).write_bytes(image)
        declaration = f"alignas(16) static const unsigned char {target}[]"
        lines += [f"{declaration} = {{", f'#embed "{target}"', "};"]
    table = ", ".join(f"{{{arch}, {target}}}" for arch, target in targets.items())
    lines.append(f"const gb_kernel_image gb_kernel_images[] = {{{table}}};\n")
    output.write_text("\n".join(lines))
