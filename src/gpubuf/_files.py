"""Buffers from files, and files from arrays.

The module of a format is imported at its first use, which keeps `import gpubuf` light.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from gpubuf._core import Buffer, wrap

if TYPE_CHECKING:
    from typing import BinaryIO, Protocol

    from _typeshed import ReadableBuffer, StrOrBytesPath

    from gpubuf._core import _Foreign, _Placement

    class _Format(Protocol):
        def read(self, file: BinaryIO, placement: _Placement) -> Buffer: ...
        def write(self, file: BinaryIO, buffer: Buffer) -> None: ...


def load(path: StrOrBytesPath, **placement: Unpack[_Placement]) -> Buffer:
    """Read a .npy file or an image into a new Buffer, which is complete on return.

    See `empty` for the placement. A truncated, damaged or foreign file raises ValueError.
    """
    name = os.fsdecode(path)
    with _NamingErrors("load", name), open(name, "rb") as file:  # noqa: PTH123
        return _format_of(name).read(file, placement)


def save(path: StrOrBytesPath, buf: _Foreign | ReadableBuffer) -> None:
    """Write a Buffer, or anything that `wrap` takes, as a .npy file or an image.

    The suffix chooses the format. If saving fails, a file that was there is left as it was.
    """
    from gpubuf._replacing import replacing

    name = os.fsdecode(path)
    with _NamingErrors("save", name):
        file_format = _format_of(name)
        buffer = buf if isinstance(buf, Buffer) else wrap(buf)
        with replacing(name) as file:
            file_format.write(file, buffer)


def _format_of(name: str) -> _Format:
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
    if suffix == ".npy":
        from gpubuf import _npy

        return _npy

    from gpubuf._images import FORMATS

    if suffix not in FORMATS:
        raise ValueError(f"the suffix must be one of .npy, {', '.join(FORMATS)}")
    return FORMATS[suffix]


class _NamingErrors:
    """Puts the file's name into the errors that concern it.

    A generator would form a cycle with the error, and so keep a partly loaded Buffer alive.
    """

    def __init__(self, action: str, name: str) -> None:
        self._name = name
        self._prefix = f"cannot {action} {name!r}"

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, error.strerror, self._name) from error
        for kind in (OSError, TypeError, ValueError):
            if isinstance(error, kind):
                raise kind(f"{self._prefix}: {error}") from error
