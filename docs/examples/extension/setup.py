"""Builds `masks` against the installed gpubuf: pip install --no-build-isolation ."""

from setuptools import Extension, setup

import gpubuf

setup(
    name="masks",
    version="1.0",
    install_requires=["gpubuf"],
    ext_modules=[
        Extension(
            "masks",
            sources=["masks.c"],
            include_dirs=[gpubuf.get_include()],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
