"""One array kept on both the host and a GPU, and copied only when a side is stale."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

import numpy as np

from gpubuf._core import Buffer, copy, make_read_only, placement_of, zeros
from gpubuf._locking import Locking, changes
from gpubuf._pickling import PickledByValue

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from numpy.typing import DTypeLike, NDArray

    from gpubuf._core import _Placement, _Shape

    _Mode: TypeAlias = Literal["r", "rw"]


class _Side:
    def __init__(self, name: str, buffer: Buffer) -> None:
        self.name = name
        self.buffer = buffer
        self.stale = False
        self.open_modes: list[_Mode] = []  # one for each open block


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

    def host(self, mode: _Mode = "rw") -> AbstractContextManager[NDArray[Any]]:
        """Lend the current values as a NumPy array, which turns read-only when the block ends."""
        return _HostBlock(self, self._host, mode)

    def device(self, mode: _Mode = "rw") -> AbstractContextManager[Buffer]:
        """Lend the current values as a Buffer, which turns read-only when the block ends.

        Work that the block queues on it may outlast the block.
        """
        return _Block(self, self._device, mode)

    def __repr__(self) -> str:
        return f"<gpubuf.Mirror of {self._device.buffer!r}>"

    def _restore(self, values: NDArray[Any] | Buffer) -> None:
        copy(self._host.buffer, values)
        self._device.stale = True

    def _take_apart(self) -> tuple[partial[Mirror], Buffer]:
        blank = partial(Mirror, self.shape, self.dtype, **placement_of(self._device.buffer))
        with self._lock:
            return blank, (self._device if self._host.stale else self._host).buffer

    @changes
    def _open(self, side: _Side, mode: _Mode) -> None:
        other = self._device if side is self._host else self._host
        writes = mode == "rw"
        if not writes and mode != "r":
            raise ValueError(f"mode must be 'r' or 'rw', not {mode!r}")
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


class _Block:
    """One `with` block on a side. A generator would take longer than a small copy does."""

    __slots__ = ("_array", "_lent", "_mirror", "_mode", "_side")

    def __init__(self, mirror: Mirror, side: _Side, mode: _Mode) -> None:
        self._mirror, self._side, self._mode = mirror, side, mode
        self._lent: Buffer | None = None
        self._array: NDArray[Any] | None = None  # the host's view of that

    def __enter__(self) -> Any:
        if self._lent is not None:
            raise BufferError("this block is already open")
        lent = self._side.buffer[...]
        if self._mode == "r":
            make_read_only(lent)
        self._mirror._open(self._side, self._mode)
        self._lent = lent
        return lent

    def __exit__(self, *_: object) -> None:
        # A later write would never reach the other side.
        if self._array is not None:
            self._array.setflags(write=False)
            self._array = None
        if self._lent is not None:
            make_read_only(self._lent)
            self._lent = None
            # Atomic, so that closing need not wait behind another thread's copy.
            self._side.open_modes.remove(self._mode)

    def __del__(self) -> None:
        if self._lent is not None:  # An exception kept the block from starting, or from ending.
            self.__exit__()


class _HostBlock(_Block):
    __slots__ = ()

    def __enter__(self) -> Any:
        buffer = _Block.__enter__(self)
        try:
            self._array = buffer.__array__()
        except BaseException:
            self.__exit__()
            raise
        return self._array
