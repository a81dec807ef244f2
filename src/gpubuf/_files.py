"""Buffers from files, and files from arrays.

The module of a format is imported at its first use, which keeps `import gpubuf` light.
"""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import TYPE_CHECKING, Unpack

from gpubuf._core import Buffer, wrap

if TYPE_CHECKING:
    from collections.abc import Iterator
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
    with _naming_errors("load", name), open(name, "rb") as file:  # noqa: PTH123
        return _format_of(name).read(file, placement)


def save(path: StrOrBytesPath, buf: _Foreign | ReadableBuffer) -> None:
    """Write a Buffer, or anything that `wrap` takes, as a .npy file or an image.

    The suffix chooses the format. If saving fails, a file that was there is left as it was.
    """
    from gpubuf._replacing import replacing

    name = os.fsdecode(path)
    with _naming_errors("save", name):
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


@contextmanager
def _naming_errors(action: str, name: str) -> Iterator[None]:
    """Put the file's name into the errors that concern it."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise OSError(f"cannot {action} {name!r}: {error}") from error
        raise OSError(error.errno, error.strerror, name) from error
    except TypeError as error:
        raise TypeError(f"cannot {action} {name!r}: {error}") from error
    except ValueError as error:
        raise ValueError(f"cannot {action} {name!r}: {error}") from error
