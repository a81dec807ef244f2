"""Moves a Buffer's items to and from a file, in C order and a chunk at a time."""

from __future__ import annotations

import itertools
import os
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from gpubuf._core import Buffer, OutOfMemoryError, configure, copy, empty, private_view, zeros

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

CHUNK_BYTES = 4 * 2**20
# A file that is too short to give each reader such a chunk has smaller ones, down to this size.
LEAST_CHUNK_BYTES = 2**20
# One core reads the page cache at a tenth of the speed of the link to a GPU.
MAX_READERS = 16
# Pinned chunks save a pass through staging, which has to pay for page-locking them. A shorter file
# is read whole.
LEAST_BYTES_TO_PIN = 2**20


class _Chunk(NamedTuple):
    box: Buffer
    file_offset: int


def read_items(file: BinaryIO, buffer: Buffer, dtype: np.dtype[Any]) -> None:
    """Fill a new `buffer` with the items of `dtype` that follow the file's position.

    Reading, unlike a memory map, gives an error and no signal if the file shrinks meanwhile.
    """
    if buffer.nbytes < LEAST_BYTES_TO_PIN:
        items = np.empty(buffer.nbytes, np.uint8)
        _read_exactly(file, items.data, file.tell())
        copy(buffer, np.ndarray(buffer.shape, dtype, items))
        return
    if dtype == buffer.dtype:
        buffer = _with_small_items(buffer)
        dtype = buffer.dtype
    reader_count = min(configure()["threads"], MAX_READERS)
    share = max(-(-buffer.nbytes // reader_count), LEAST_CHUNK_BYTES)
    boxes = list(_boxes(buffer, min(share, CHUNK_BYTES)))
    sizes = [box.nbytes for box in boxes]
    offsets = itertools.accumulate(sizes, initial=file.tell())
    rooms = _allocate_rooms(min(reader_count, len(boxes)), max(sizes), buffer)
    readers = [partial(_read_chunk, file, dtype, room, private_view(room).data) for room in rooms]
    _share_out(list(map(_Chunk, boxes, offsets)), readers)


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
    """Host memory with a row for each reader."""
    on_gpu = destination.device != "cpu" and destination.kind in ("device", "managed")
    if on_gpu:
        with suppress(OutOfMemoryError):  # Staging does not count towards `pinned_limit`.
            return empty((count, nbytes), np.uint8, kind="pinned", device=destination.device)
    return empty((count, nbytes), np.uint8, kind="host")


def _read_chunk(
    file: BinaryIO, dtype: np.dtype[Any], room: Buffer, room_bytes: memoryview, chunk: _Chunk
) -> None:
    box = chunk.box
    _read_exactly(file, room_bytes[: box.nbytes], chunk.file_offset)
    copy(box, room[: box.nbytes].view(dtype).reshape(box.shape))


def _read_exactly(file: BinaryIO, into: memoryview, file_offset: int) -> None:
    done = 0
    while done < len(into):
        count = os.preadv(file.fileno(), [into[done:]], file_offset + done)
        if count == 0:
            raise ValueError("it was truncated while it was being read")
        done += count


def _share_out(chunks: list[_Chunk], readers: Sequence[Callable[[_Chunk], None]]) -> None:
    """Give each chunk to the next idle reader, until one fails or Ctrl-C comes.

    The first reader runs in this thread. The others get plain threads, because an executor
    refuses work once the main thread has ended.
    """
    unread = iter(chunks)
    errors: list[Exception] = []

    def run(reader: Callable[[_Chunk], None]) -> None:
        try:
            for chunk in unread:
                reader(chunk)
        except Exception as error:
            errors.append(error)
            chunks.clear()  # This ends `unread` for every reader.

    threads = [threading.Thread(target=run, args=[r], name="gpubuf.load") for r in readers[1:]]
    try:
        for thread in threads:
            thread.start()
        run(readers[0])
    finally:
        chunks.clear()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    if errors:
        # An error left in the list would form a cycle, and keep the whole destination alive.
        del errors[1:]
        raise errors.pop()
