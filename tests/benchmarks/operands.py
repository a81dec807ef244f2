"""Descriptions of the arrays that a row moves, which every library can build in its own memory."""

import math
from dataclasses import dataclass, replace

import numpy as np

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Operand:
    """A view of a C-order parent array: first `index`, then the permutation `axes`.

    Kind "host" is an ordinary NumPy array. The only negative step allowed is a source's `::-1`,
    because PyTorch has to spell it as a flip.
    """

    kind: str
    parent_shape: tuple[int, ...]
    dtype: np.dtype
    index: tuple = ()
    axes: tuple[int, ...] = ()

    def __getitem__(self, index):
        return replace(self, index=index if isinstance(index, tuple) else (index,))

    def transpose(self, *axes):
        return replace(self, axes=axes or tuple(reversed(range(len(self.shape)))))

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


def _constructor(kind):
    return lambda dtype, *shape: Operand(kind, shape, np.dtype(dtype))


host, pinned, device, managed = map(_constructor, ("host", "pinned", "device", "managed"))
