"""Buffers from files, and files from arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import numpy as np

from gpubuf._core import Buffer, from_numpy

if TYPE_CHECKING:
    from _typeshed import StrPath

    from gpubuf._core import _Placement


def load(path: StrPath, **placement: Unpack[_Placement]) -> Buffer:
    """Read a .npy file into a new Buffer. See `empty` for the placement."""
    return from_numpy(np.load(path), **placement)


def save(path: StrPath, buf: Buffer) -> None:
    """Write a Buffer to a .npy file."""
    with open(path, "wb") as file:
        np.save(file, buf.to_numpy())
