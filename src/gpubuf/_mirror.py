"""One array kept on both the host and a GPU, and copied only when a side is stale."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gpubuf._core import Buffer, MirrorSides, copy, placement_of, zeros
from gpubuf._pickling import PickledByValue

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from numpy.typing import DTypeLike, NDArray

    from gpubuf._core import _Mode, _Placement, _Shape


class Mirror(PickledByValue):
    """A zeroed array in pinned and in device memory, each reached through a `with` block.

    The placement, for which see `empty`, is the device side's. The host side has the same order
    and label, and no padding.
    """

    _own_attributes = frozenset({"_sides", "_host", "_device"})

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
        self._sides = MirrorSides(host, device)
        self._host, self._device = host, device

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of both sides."""
        return self._device.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of both sides."""
        return self._device.dtype

    def host(self, mode: _Mode = "rw") -> AbstractContextManager[NDArray[Any]]:
        """Lend the current values as a NumPy array, which turns read-only when the block ends."""
        return self._sides.host(mode)

    def device(self, mode: _Mode = "rw") -> AbstractContextManager[Buffer]:
        """Lend the current values as a Buffer, which turns read-only when the block ends.

        Work that the block queues on it may outlast the block.
        """
        return self._sides.device(mode)

    def __repr__(self) -> str:
        return f"<gpubuf.Mirror of {self._device!r}>"

    def _restore(self, values: NDArray[Any] | Buffer) -> None:
        on_device = isinstance(values, Buffer) and values.kind == "device"
        side = self._device if on_device else self._host
        copy(side, values)  # A host block would expose it, and then wait for the whole GPU.
        self._sides.mark_latest(side)

    def _take_apart(self) -> tuple[partial[Mirror], Buffer]:
        blank = partial(Mirror, self.shape, self.dtype, **placement_of(self._device))
        return blank, self._sides.latest()
