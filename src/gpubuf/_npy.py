"""The .npy format: NumPy parses and writes the header, and the items are streamed."""

from __future__ import annotations

import io
import math
import os
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from gpubuf._core import Buffer, empty
from gpubuf._streaming import read_items, write_items

if TYPE_CHECKING:
    from gpubuf._core import _Placement

# All that tells the versions apart: the width of the header's length, and its encoding.
_VERSIONS = {(1, 0): (2, "latin1"), (2, 0): (4, "latin1"), (3, 0): (4, "utf8")}
# Parsing takes many times a header's size in memory. This is room for some 40,000 fields.
_MAX_HEADER_BYTES = 2**20
# Leaves room for any shape in the 64 KiB of a version 1.0 header.
_MAX_VERSION_1_DESCR = 60_000


def read(file: BinaryIO, placement: _Placement) -> Buffer:
    shape, fortran_order, dtype = _read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if dtype.itemsize == 0 or dtype.shape or min(shape, default=0) < 0:
        raise ValueError(f"no Buffer can have its shape {shape} and dtype {dtype}")
    needed = math.prod(shape) * dtype.itemsize
    present = os.fstat(file.fileno()).st_size - file.tell()
    if present < needed:
        raise ValueError(
            f"it is truncated: shape {shape} of {dtype} takes {needed:,} bytes, "
            f"but {present:,} follow the header"
        )
    buffer = empty(shape, dtype.newbyteorder("="), **placement)
    read_items(file, buffer.T if fortran_order else buffer, dtype)
    return buffer


def write(file: BinaryIO, buffer: Buffer) -> None:
    fortran_order = buffer.f_contiguous and not buffer.c_contiguous
    descr = _Source(ascii(_descr_of(buffer.dtype)))
    header = {"descr": descr, "fortran_order": fortran_order, "shape": buffer.shape}
    if len(descr) <= _MAX_VERSION_1_DESCR:
        npy.write_array_header_1_0(file, header)
    else:
        npy.write_array_header_2_0(file, header)
    write_items(file, buffer.T if fortran_order else buffer)


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    start = file.read(len(npy.MAGIC_PREFIX))
    if not npy.MAGIC_PREFIX.startswith(start):
        raise ValueError(f"it is not a .npy file: it starts with {start!r}")
    major, minor = _read_header_bytes(file, 2)
    if (major, minor) not in _VERSIONS:
        raise ValueError(f"version {major}.{minor} of the .npy format is not known")
    width, encoding = _VERSIONS[major, minor]
    length = int.from_bytes(_read_header_bytes(file, width), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"its header claims {length:,} bytes, over {_MAX_HEADER_BYTES:,}")
    header = _read_header_bytes(file, length)
    try:
        # NumPy has no public reader for version 3.0. But a header is a Python literal, so with
        # its field names escaped, that of any version is one of version 2.0.
        header = header.decode(encoding).encode("latin1", "backslashreplace")
        version_2 = io.BytesIO(len(header).to_bytes(4, "little") + header)
        return npy.read_array_header_2_0(version_2, max_header_size=len(header))
    except Exception as error:  # NumPy lets through whatever Python's parser raises.
        raise ValueError(f"its header is damaged: {error!s:.200}") from error


def _read_header_bytes(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise ValueError(f"it is truncated: it ends in the header, after {file.tell()} bytes")
    return data


def _descr_of(dtype: np.dtype[Any]) -> object:
    """The header's name for `dtype`. NumPy itself would pass bfloat16 off as raw bytes."""
    try:
        descr = npy.dtype_to_descr(dtype)
        if npy.descr_to_dtype(descr) == dtype:
            return descr
    except (TypeError, ValueError):
        pass
    raise TypeError(
        f"a .npy file cannot name the dtype {dtype}: convert the array, "
        f"or save its view('V{dtype.itemsize}') and view that back after loading"
    )


class _Source(str):
    """Python source, which goes into a header as it is. Escaped names need no version 3.0."""

    def __repr__(self) -> str:
        return str(self)
