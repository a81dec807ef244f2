"""The memory through which the faces of Fields travel to or from other processes."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from gpubuf._core import Buffer, copy, private_view, zeros

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpubuf._field import Direction, Field

_LABEL = "gpubuf halo"
_PIECE_ALIGN = 16  # the widest access of the kernels
_MAX_MESSAGE_BYTES = 2**31 - 1  # before MPI 4, a count is a C int


class Mailbox:
    """One message for each neighbour, side by side so that one transfer moves them all.

    `pieces` has, for each field, its sides and their places in the messages. `messages` has each
    neighbour's bytes, where MPI can reach them.
    """

    def __init__(
        self, fields: Sequence[Field], sides_by_rank: dict[int, list[Direction]], cuda_aware: bool
    ) -> None:
        starts, spans, end = {}, {}, 0
        for rank, sides in sides_by_rank.items():
            first = end
            for (index, field), side in itertools.product(enumerate(fields), sides):
                starts[index, side] = end
                end += field.ghost(side).nbytes
                end += -end % _PIECE_ALIGN
            if end - first > _MAX_MESSAGE_BYTES:
                raise ValueError(
                    f"a message to rank {rank} would have {end - first} bytes, and has to stay "
                    "below 2 GiB: put the fields in several exchanges"
                )
            spans[rank] = slice(first, end)

        self._packed, self._wire = _allocate(fields, end, cuda_aware)
        self.pieces: list[list[tuple[Direction, Buffer]]] = [[] for _ in fields]
        for (index, side), start in starts.items():
            self.pieces[index].append((side, _piece(self._packed[start:], fields[index], side)))
        wire: Any = self._wire if self._wire.kind == "device" else private_view(self._wire)
        self.messages = {rank: wire[span] for rank, span in spans.items()}

    def download(self) -> None:
        """Take what was written to the pieces to the messages."""
        if self._wire is not self._packed:
            copy(self._wire, self._packed)

    def upload(self) -> None:
        """Take what was written to the messages to the pieces."""
        if self._wire is not self._packed:
            copy(self._packed, self._wire)


def _allocate(fields: Sequence[Field], nbytes: int, cuda_aware: bool) -> tuple[Buffer, Buffer]:
    """The memory of the pieces and that of the messages, which may be the same."""
    gpus = [field.data.device for field in fields if field.data.kind in ("device", "managed")]
    if not gpus or nbytes == 0:
        on_host = zeros(nbytes, np.uint8, kind="host", label=_LABEL)
        return on_host, on_host
    packed = zeros(nbytes, np.uint8, device=gpus[0], shareable=cuda_aware, label=_LABEL)
    if cuda_aware:
        return packed, packed
    return packed, zeros(nbytes, np.uint8, kind="pinned", device=gpus[0], label=_LABEL)


def _piece(memory: Buffer, field: Field, side: Direction) -> Buffer:
    """A dense view for the cells on one side, with the components stored as the field's are."""
    cells = field.ghost(side)
    items = memory[: cells.nbytes].view(cells.dtype)
    if field.components and field.layout == "planar":
        planes = items.reshape(field.components, *cells.shape[:-1])
        return planes.transpose(*range(1, cells.ndim), 0)
    return items.reshape(cells.shape)
