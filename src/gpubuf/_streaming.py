"""Moves a Buffer's items to and from a file, in C order and a chunk at a time."""

from __future__ import annotations

import itertools
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gpubuf._core import (
    Buffer,
    Future,
    OutOfMemoryError,
    configure,
    copy,
    copy_async,
    empty,
    private_view,
    read_into,
    zeros,
)

if TYPE_CHECKING:
    from collections.abc import Iterator

# When writing. Reading has two chunks, which together are this large for each thread.
CHUNK_BYTES = 4 * 2**20
# Pinned chunks save a pass through staging, which has to pay for page-locking them. A shorter file
# is read whole.
LEAST_BYTES_TO_PIN = 2**20
# So that even of a file of middling size, some chunks travel while others are read.
LEAST_CHUNKS = 4


def read_items(file: BinaryIO, buffer: Buffer, dtype: np.dtype[Any]) -> None:
    """Fill a new `buffer` with the items of `dtype` that follow the file's position.

    Reading, unlike a memory map, gives an error and no signal if the file shrinks meanwhile.
    """
    offset = file.tell()
    if buffer.nbytes < LEAST_BYTES_TO_PIN:
        items = np.empty(buffer.nbytes, np.uint8)
        read_into(items.data, file.fileno(), offset)
        copy(buffer, np.ndarray(buffer.shape, dtype, items))
        return
    if dtype == buffer.dtype:
        buffer = _with_small_items(buffer)
        dtype = buffer.dtype
    share = max(buffer.nbytes // LEAST_CHUNKS, CHUNK_BYTES)
    boxes = list(_boxes(buffer, min(share, configure()["threads"] * CHUNK_BYTES // 2)))
    rooms = _allocate_rooms(min(2, len(boxes)), max(box.nbytes for box in boxes), buffer)
    copies: list[Future[Buffer]] = []
    for box, room in zip(boxes, itertools.cycle(rooms)):
        if len(copies) == len(rooms):
            copies.pop(0).result()
        used = room[: box.nbytes]
        read_into(private_view(used).data, file.fileno(), offset)
        copies.append(copy_async(box, used.view(dtype).reshape(box.shape)))
        offset += box.nbytes
    for pending in copies:
        pending.result()


def write_items(file: BinaryIO, buffer: Buffer) -> None:
    """Append the items. One thread does it, since writes to one file take turns anyway."""
    boxes = list(_boxes(_with_small_items(buffer), CHUNK_BYTES))
    # Zeroed, because no copy writes the gaps between a record's fields.
    room = zeros(max(box.nbytes for box in boxes), np.uint8, kind="host")
    for box in boxes:
        used = room[: box.nbytes]
        copy(used.view(box.dtype).reshape(box.shape), box)
        file.write(np.asarray(used).data)


def _with_small_items(buffer: Buffer) -> Buffer:
    """A view in which items that exceed a chunk are rows of bytes."""
    return buffer[..., None].view(np.uint8) if buffer.itemsize > CHUNK_BYTES else buffer


def _boxes(buffer: Buffer, most_bytes: int) -> Iterator[Buffer]:
    """Cut `buffer` into views that follow each other in C order, of at most that or one item."""
    if buffer.nbytes <= most_bytes or buffer.ndim == 0:
        yield buffer
    elif rows := most_bytes // buffer[0].nbytes:
        for start in range(0, len(buffer), rows):
            yield buffer[start : start + rows]
    else:
        for row in buffer:
            yield from _boxes(row, most_bytes)


def _allocate_rooms(count: int, nbytes: int, destination: Buffer) -> Buffer:
    """Host memory with a row for each chunk."""
    if destination.device != "cpu" and destination.kind in ("device", "managed"):
        with suppress(OutOfMemoryError):  # Staging does not count towards `pinned_limit`.
            return empty((count, nbytes), np.uint8, kind="pinned", device=destination.device)
    return empty((count, nbytes), np.uint8, kind="host")
