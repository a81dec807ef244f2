"""Descriptions of the arrays that a row moves, which every library can build in its own memory."""

import math
from dataclasses import dataclass, replace

import numpy as np

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
KINDS = ("host", "pinned", "mapped", "device", "managed")


@dataclass(frozen=True)
class Operand:
    """A view of a C-order parent array: first `index`, then the permutation `axes`.

    Kind "host" is an ordinary NumPy array.
    """

    kind: str
    parent_shape: tuple[int, ...]
    dtype: np.dtype
    index: tuple = ()
    axes: tuple[int, ...] = ()

    def __str__(self):
        index = f"[{','.join(map(_spelt, self.index))}]" if self.index else ""
        axes = f".transpose({','.join(map(str, self.axes))})" if self.axes else ""
        return f"{self.kind} {self.dtype} {'x'.join(map(str, self.parent_shape))}{index}{axes}"

    def __getitem__(self, index):
        return replace(self, index=index if isinstance(index, tuple) else (index,))

    def transpose(self, *axes):
        return replace(self, axes=axes or tuple(reversed(range(len(self.shape)))))

    def dense(self, kind, dtype=None):
        """Return a whole array of the view's shape."""
        return Operand(kind, self.shape, np.dtype(dtype or self.dtype))

    def view_of(self, parent):
        view = parent[self.index] if self.index else parent
        return view.transpose(self.axes) if self.axes else view

    @property
    def shape(self):
        return self.view_of(np.broadcast_to(0, self.parent_shape)).shape

    @property
    def reversed_axes(self):
        unit_strides = (1,) * len(self.parent_shape)
        parent = np.ndarray(self.parent_shape, "u1", bytes(sum(self.parent_shape)), 0, unit_strides)
        return [axis for axis, stride in enumerate(self.view_of(parent).strides) if stride < 0]

    @property
    def forward_index(self):
        """The index that selects the same items with no negative step."""
        index = list(self.index)
        for position, part in enumerate(index):
            if isinstance(part, slice) and (part.step or 1) < 0:
                axis = position - len(index) if ... in index[:position] else position
                items = range(self.parent_shape[axis])[part]
                index[position] = slice(items[-1], items[0] + 1, -items.step)
        return tuple(index)

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def nbytes(self):
        return self.size * self.dtype.itemsize

    @property
    def parent_nbytes(self):
        return math.prod(self.parent_shape) * self.dtype.itemsize

    @property
    def is_whole(self):
        return not self.index and not self.axes

    @property
    def on_device(self):
        return self.kind in ("device", "managed")


def _spelt(part):
    if not isinstance(part, slice):
        return "..." if part is ... else str(part)
    bounds = (part.start, part.stop, part.step) if part.step else (part.start, part.stop)
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def _constructor(kind):
    return lambda dtype, *shape: Operand(kind, shape, np.dtype(dtype))


host, pinned, device, managed = map(_constructor, ("host", "pinned", "device", "managed"))
