"""Builds gpubuf._core on the stable ABI, with the kernels compiled into it."""

import sys
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent / "tools"))
import kernel_images

SOURCES = Path("csrc")
PUBLIC_HEADERS = Path("src/gpubuf/include")


class BuildWithKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        toolkit = kernel_images.find_toolkit()
        images = Path(self.build_temp, "kernel_images.c")
        kernel_images.write(toolkit, SOURCES, images)
        ext.sources.append(str(images))
        ext.extra_compile_args += ["-isystem", str(toolkit.include)]
        super().build_extension(ext)


setup(
    ext_modules=[
        Extension(
            "gpubuf._core",
            sources=sorted(map(str, SOURCES.glob("*/*.c"))),
            depends=sorted(map(str, [*SOURCES.rglob("*.*"), *PUBLIC_HEADERS.rglob("*.h")])),
            include_dirs=[str(SOURCES), str(PUBLIC_HEADERS)],
            define_macros=[("_GNU_SOURCE", None), ("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=[
                *("-std=c23", "-O3", "-g0", "-pthread", "-fvisibility=hidden", "-flto=auto"),
                "-fno-plt",  # A small call is mostly calls into Python and the C library.
                # Lets conversion loops that hold a comparison vectorise; no value changes.
                "-fno-trapping-math",
                *("-isystem", numpy.get_include()),
            ],
            extra_link_args=["-pthread", "-flto=auto"],
            libraries=["dl", "m"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildWithKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
