"""One array kept on both the host and a GPU, and copied only when a side is stale."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

import numpy as np

from gpubuf._core import Buffer, copy, make_read_only, placement_of, zeros
from gpubuf._locking import Locking
from gpubuf._pickling import PickledByValue

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import DTypeLike, NDArray

    from gpubuf._core import _Placement, _Shape

    _Mode: TypeAlias = Literal["r", "rw"]


@dataclass
class _Side:
    name: str
    buffer: Buffer
    stale: bool = False
    open_modes: list[_Mode] = field(default_factory=list)  # one for each open block


class Mirror(Locking, PickledByValue):
    """A zeroed array in pinned and in device memory, each reached through a `with` block.

    The placement, for which see `empty`, is the device side's. The host side has the same order
    and label, and no padding.
    """

    _own_attributes = frozenset({"_host", "_device", "_lock", "_is_changing"})

    def __init__(self, shape: _Shape, dtype: DTypeLike, **placement: Unpack[_Placement]) -> None:
        if (kind := placement.get("kind")) not in (None, "device"):
            raise ValueError(f"a Mirror pairs pinned with device memory, so kind is not {kind!r}")
        device = zeros(shape, dtype, **placement)
        host = zeros(
            device.shape,
            device.dtype,
            kind="pinned",
            device=device.device,
            order=placement.get("order"),
            label=device.label,
        )
        self._host = _Side("host", host)
        self._device = _Side("device", device)
        super().__init__()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of both sides."""
        return self._device.buffer.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of both sides."""
        return self._device.buffer.dtype

    @contextmanager
    def host(self, mode: _Mode = "rw") -> Iterator[NDArray[Any]]:
        """Lend the current values as a NumPy array, which turns read-only when the block ends."""
        with self._open(self._host, self._device, mode) as buffer:
            array = np.asarray(buffer)
            try:
                yield array
            finally:
                array.flags.writeable = False

    @contextmanager
    def device(self, mode: _Mode = "rw") -> Iterator[Buffer]:
        """Lend the current values as a Buffer, which turns read-only when the block ends.

        Work that the block queues on it may outlast the block.
        """
        with self._open(self._device, self._host, mode) as buffer:
            yield buffer

    def __repr__(self) -> str:
        return f"<gpubuf.Mirror of {self._device.buffer!r}>"

    def _restore(self, values: NDArray[Any] | Buffer) -> None:
        copy(self._host.buffer, values)
        self._device.stale = True

    def _take_apart(self) -> tuple[partial[Mirror], Buffer]:
        blank = partial(Mirror, self.shape, self.dtype, **placement_of(self._device.buffer))
        with self._lock:
            return blank, (self._device if self._host.stale else self._host).buffer

    @contextmanager
    def _open(self, side: _Side, other: _Side, mode: _Mode) -> Iterator[Buffer]:
        if mode not in ("r", "rw"):
            raise ValueError(f"mode must be 'r' or 'rw', not {mode!r}")
        writes = mode == "rw"
        with self._changing():
            if other.open_modes and (writes or "rw" in other.open_modes):
                raise BufferError(
                    f"cannot open the {side.name} side {mode!r} while the {other.name} side is "
                    "open: they can be open together only if both are 'r'"
                )
            if side.stale:
                # With no stream, this waits for the kernels that earlier blocks left running.
                copy(side.buffer, other.buffer)
                side.stale = False
            # Now rather than at the end, since a block that raises may have written too.
            other.stale |= writes
            side.open_modes.append(mode)
        lent = side.buffer[...]
        if not writes:
            make_read_only(lent)
        try:
            yield lent
        finally:
            make_read_only(lent)  # A later write would never reach the other side.
            # Atomic, so that closing need not wait behind another thread's copy.
            side.open_modes.remove(mode)
