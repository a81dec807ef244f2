"""Pickles and deep copies, by value.

Stored pickles have to open in every later release, so they hold only calls that a user could have
written, with no private name of gpubuf's or of NumPy's.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from functools import partial
from pickle import PickleBuffer
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np

from gpubuf._core import Buffer, from_numpy, placement_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

_OUT_OF_BAND_PROTOCOL = 5


class _Values:
    """Pickles as a NumPy array of a Buffer's values, copying them at most once."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        buffer = self._buffer
        order = "F" if placement_of(buffer)["order"] == "F" else "C"
        rows = buffer.T if order == "F" else buffer
        in_place = rows.c_contiguous and rows.kind != "device"
        # As bytes, since the buffer protocol has no format for some dtypes.
        data = np.frombuffer(np.asarray(rows) if in_place else rows.to_numpy(), np.uint8)
        out_of_band = operator.index(protocol) >= _OUT_OF_BAND_PROTOCOL
        payload = PickleBuffer(data.data) if out_of_band else data.tobytes()
        return np.ndarray, (buffer.shape, buffer.dtype, payload, 0, None, order)


def reduce_buffer(buffer: Buffer, protocol: SupportsIndex) -> tuple[Any, ...]:
    return partial(from_numpy, **placement_of(buffer)), (_Values(buffer), buffer.dtype)


def clone(buffer: Buffer) -> Buffer:
    return buffer.copy(**placement_of(buffer))


class PickledByValue(ABC):
    """A container that is restored by making a blank one, and giving that its values."""

    @abstractmethod
    def _take_apart(self) -> tuple[Callable[[], Any], Buffer]:
        """The public call that makes a blank one, and the values."""

    @abstractmethod
    def __setstate__(self, values: NDArray[Any] | Buffer) -> None: ...

    def __reduce__(self) -> tuple[Any, ...]:
        make_blank, values = self._take_apart()
        return make_blank, (), _Values(values)

    def __deepcopy__(self, memo: object = None) -> Self:
        make_blank, values = self._take_apart()
        twin: Self = make_blank()
        twin.__setstate__(values)
        return twin

    __copy__ = __deepcopy__
