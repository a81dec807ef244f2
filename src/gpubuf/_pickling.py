"""Pickles and deep copies, by value.

Stored pickles have to open in every later release, so they hold only calls that a user could have
written, with no private name of gpubuf's or of NumPy's.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from functools import partial
from pickle import PickleBuffer
from typing import TYPE_CHECKING, Any, ClassVar, Self, SupportsIndex

import numpy as np

from gpubuf._core import Buffer, bytes_of, from_numpy, placement_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OUT_OF_BAND_PROTOCOL = 5


def _briefly(dtype: np.dtype[Any]) -> np.dtype[Any] | str:
    """A plain number's dtype as a string, which pickles in a fraction of the time."""
    return dtype.str if dtype.isbuiltin == 1 and dtype.kind in "biufc" else dtype


def _pickle_buffer_of(rows: Buffer) -> PickleBuffer:
    # A view exposes the memory, which only pays if it saves the one copy that there would be.
    in_place = rows.c_contiguous and rows.kind != "device"
    # As bytes, since the buffer protocol has no format for some dtypes.
    return PickleBuffer(np.frombuffer(np.asarray(rows) if in_place else rows.to_numpy(), "u1").data)


class _Values:
    """Pickles as a NumPy array of a Buffer's values, copying them at most once."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def __deepcopy__(self, memo: object) -> Self:
        """Within a process, the values go straight from one Buffer to the other."""
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        buffer = self.buffer
        order = "F" if placement_of(buffer)["order"] == "F" else "C"
        rows = buffer.T if order == "F" else buffer
        out_of_band = operator.index(protocol) >= _OUT_OF_BAND_PROTOCOL
        payload = _pickle_buffer_of(rows) if out_of_band else bytes_of(rows)
        return np.ndarray, (buffer.shape, _briefly(buffer.dtype), payload, 0, None, order)


def reduce_buffer(buffer: Buffer, protocol: SupportsIndex) -> tuple[Any, ...]:
    return partial(from_numpy, **placement_of(buffer)), (_Values(buffer), _briefly(buffer.dtype))


def clone(buffer: Buffer) -> Buffer:
    return buffer.copy(**placement_of(buffer))


class PickledByValue(ABC):
    """A container that is restored by making a blank one, and giving that its values.

    Its class, if that is a subclass, and any further attributes are then set on it.
    """

    _own_attributes: ClassVar[frozenset[str]]

    @abstractmethod
    def _take_apart(self) -> tuple[partial[Any], Buffer]:
        """The public call that makes a blank one, and the values."""

    @abstractmethod
    def _restore(self, values: NDArray[Any] | Buffer) -> None: ...

    def __reduce__(self) -> tuple[Any, ...]:
        if getattr(self, "__slots__", None):
            raise TypeError(f"cannot pickle or copy {type(self).__name__}, which has __slots__")
        make_blank, values = self._take_apart()
        extras = {name: vars(self)[name] for name in vars(self) if name not in self._own_attributes}
        if type(self) is not make_blank.func:
            extras = {"__class__": type(self), **extras}
        return make_blank, (), (_Values(values), extras)

    def __setstate__(self, state: tuple[NDArray[Any] | _Values, dict[str, object]]) -> None:
        values, extras = state
        self._restore(values.buffer if isinstance(values, _Values) else values)
        for name, value in extras.items():
            object.__setattr__(self, name, value)
