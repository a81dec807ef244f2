"""Handles to memory that other processes can open.

The memory is kept by each handle, and by each pickle of one until that is loaded, so it is never
without a holder on its way from one process to another.
"""

from __future__ import annotations

import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any, final

import numpy as np

from gpubuf._core import (
    Buffer,
    DeviceError,
    export_buffer,
    hold_name,
    import_buffer,
    receive_name,
    send_name,
)

if TYPE_CHECKING:
    from gpubuf._core import _SharedView

# Left for open() to raise: an error inside pickle kills a pool's worker, or loses a queue's item.
_OUT_OF_REACH = (ValueError, DeviceError)


def _checksum(name: bytes, view: _SharedView) -> int:
    offset, shape, strides, dtype, readonly, label, pitch = view
    described = (name, offset, shape, strides, np.dtype(dtype).str, [readonly, label, pitch])
    return zlib.crc32(ascii(described).encode())


@final
class SharedHandle:
    """A Buffer's memory and its view of that, for any process on this host. From Buffer.share."""

    __module__ = "gpubuf"  # so that pickles have the public name
    __slots__ = ("_checksum", "_hold", "_in_flight", "_name", "_view")

    def __init__(
        self, name: bytes, view: _SharedView, checksum: int, /, *, sent: bool = True
    ) -> None:
        self._name, self._view, self._checksum = name, view, checksum
        self._hold: object = None
        with suppress(*_OUT_OF_REACH):
            self._hold = receive_name(name) if sent else hold_name(name)
        self._in_flight = sent and self._hold is None

    def open(self) -> Buffer:
        """A Buffer of the same memory, which it keeps, with the same view of it.

        Raises ValueError if the memory was released, or its process has ended or is on another
        host, and DeviceError if this process cannot use its GPU.
        """
        if self._checksum != _checksum(self._name, self._view):
            raise ValueError("the handle is damaged: it is not as share() made it")
        if self._in_flight:  # What stopped the loading may have passed.
            self._hold, self._in_flight = receive_name(self._name), False
        return import_buffer(self._name, self._view)

    def __reduce__(self) -> tuple[Any, ...]:
        with suppress(*_OUT_OF_REACH):
            send_name(self._name)
        return SharedHandle, (self._name, self._view, self._checksum)

    def __repr__(self) -> str:
        _, shape, _, dtype, _, label, _ = self._view
        labelled = "" if label is None else f", label={label!r}"
        return f"SharedHandle(shape={shape}, dtype={dtype}{labelled})"


def share(buffer: Buffer) -> SharedHandle:
    name, view = export_buffer(buffer)
    return SharedHandle(name, view, _checksum(name, view), sent=False)
