"""A growable Buffer whose size kernels can change."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex, Unpack

import numpy as np

from gpubuf._core import (
    Buffer,
    VectorStorage,
    copy,
    count_references,
    full,
    placement_of,
    synchronize,
    wait_to_access,
    wrap,
    zeros,
)
from gpubuf._pickling import PickledByValue
from gpubuf._shapes import as_tuple

if TYPE_CHECKING:
    from collections.abc import Sequence

    from _typeshed import ReadableBuffer
    from numpy.typing import DTypeLike, NDArray

    from gpubuf._core import _Foreign, _Placement, _Shape, _Source

_SEQUENCES = (list, tuple, range)
_ARRAYS = (np.ndarray, Buffer)


class Vector(PickledByValue):
    """Zeroed room for `capacity` items of `item_shape`, of which the first `count` are in use.

    See `empty` for the placement. Its `stream` orders only the first zeroing.
    """

    _own_attributes = frozenset({"_storage", "_placement", "_reading", "_changing"})

    def __init__(
        self,
        capacity: SupportsIndex,
        dtype: DTypeLike,
        *,
        item_shape: _Shape = (),
        **placement: Unpack[_Placement],
    ) -> None:
        # Never handed out itself, so that every outside holder shows in its reference count.
        buffer = zeros((capacity, *as_tuple(item_shape)), dtype, **placement)
        # By the time of a growth, the default device may have changed, and so may the pitch.
        self._placement = placement_of(buffer)
        if placement.get("pitch") is None:
            self._placement.update({"pitch": None, "pitched": bool(placement.get("pitched"))})
        self._storage = VectorStorage(buffer)
        self._reading, self._changing = self._storage.guard(False), self._storage.guard(True)

    @property
    def capacity(self) -> int:
        """The number of items that fit without growing."""
        return len(self._storage.buffer)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of `data`."""
        return self._storage.buffer.dtype

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of one item."""
        return self._storage.buffer.shape[1:]

    @property
    def count(self) -> int:
        """The number of items in use. Raises ValueError if a kernel pushed it past the capacity."""
        with self._reading:
            return self._storage.count

    @count.setter
    def count(self, count: SupportsIndex) -> None:
        count = operator.index(count)
        with self._changing:
            if not 0 <= count <= self.capacity:
                raise ValueError(f"count must be from 0 to {self.capacity}, not {count}")
            self._storage.count = count

    @property
    def counter(self) -> Buffer:
        """The count as a 0-d uint64 Buffer, which kernels may change. It never moves."""
        storage = self._storage
        # Making it moves the count there, which no signal's handler may change meanwhile.
        with self._changing if storage.counter is None else self._reading:
            like = storage.buffer
            if storage.counter is None:
                storage.counter = full(
                    (),
                    storage.count,
                    np.uint64,
                    kind=like.kind,
                    device=like.device,
                    label=like.label,
                )
            return storage.counter

    @property
    def data(self) -> Buffer:
        """A view of the first `count` items."""
        with self._reading:
            return self._storage.buffer[: self.count]

    @property
    def storage(self) -> Buffer:
        """A view of all `capacity` items, for a kernel to append to."""
        with self._reading:
            return self._storage.buffer[:]

    def fill(self, value: _Source) -> None:
        """Set the items in use to `value`, which is broadcast."""
        with self._changing:
            self.data[...] = value

    def extend(self, items: _Foreign | ReadableBuffer | Sequence[Any]) -> None:
        """Append an array or a list of items, at least doubling the capacity if they do not fit.

        If that fails, `data` and `capacity` are as they were.
        """
        array = items if isinstance(items, _ARRAYS) else self._as_array(items)
        self._storage.append(array, self._at_least_doubled)

    def reserve(self, capacity: SupportsIndex) -> None:
        """Grow to `capacity`, unless that many items fit already."""
        capacity = operator.index(capacity)
        if capacity < 0:
            raise ValueError(f"capacity must not be negative, but is {capacity}")
        with self._changing:
            if capacity > self.capacity:
                # Raises after an overflow, which more room would pass off as a valid count.
                _ = self.count
                self._storage.buffer = self._grown(capacity)

    def clear(self) -> None:
        """Set `count` to 0."""
        self._storage.clear()

    def reset(self, preserve: bool = True) -> None:
        """Set `count` to `capacity`, and zero every item unless `preserve`."""
        with self._changing:
            if not preserve:
                # A plain 0 would be "0" in a string.
                self._storage.buffer.fill(np.zeros((), self.dtype))
            self._storage.count = self.capacity

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"<gpubuf.Vector in {self._storage.buffer!r}>"

    def _restore(self, values: NDArray[Any] | Buffer) -> None:
        self.extend(values)

    def _take_apart(self) -> tuple[partial[Vector], Buffer]:
        with self._reading:
            blank = partial(Vector, self.capacity, self.dtype, item_shape=self.item_shape)
            return partial(blank, **self._placement), self.data

    def _as_array(self, items: Any) -> Buffer | NDArray[Any]:
        if not isinstance(items, _SEQUENCES):
            return wrap(items)
        # An empty list does not show the shape of its items.
        return np.array(list(items) or np.empty((0, *self.item_shape), self.dtype), self.dtype)

    def _at_least_doubled(self, count: int) -> Buffer:
        return self._grown(max(count, 2 * self.capacity))

    def _grown(self, capacity: int) -> Buffer:
        """A larger copy of the storage."""
        buffer = self._storage.buffer
        if count_references(buffer) > 1:
            wait_to_access(buffer)  # Pending copies hold it too.
        if count_references(buffer) > 1:
            synchronize()  # Released textures and exports hold it only until then.
        if count_references(buffer) > 1:
            raise BufferError(
                "a Vector cannot grow while views of its data live: drop or copy them, "
                "or reserve the room before taking them"
            )
        grown = zeros((capacity, *self.item_shape), self.dtype, **self._placement)
        copy(grown[: self.capacity], buffer)
        return grown
