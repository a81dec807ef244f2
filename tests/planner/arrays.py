"""Arrays that are only an address and a layout. With no memory behind them, any size is free."""

import math
from dataclasses import dataclass, replace

import numpy as np

DST_ADDRESS = 1 << 44
SRC_ADDRESS = 2 << 44


def addresses(start, shape, strides):
    """The address of every item, in C order."""
    result = np.array([start], np.int64)
    for extent, stride in zip(shape, strides, strict=True):
        result = np.add.outer(result, np.arange(extent) * stride).ravel()
    return result


@dataclass(frozen=True)
class Array:
    address: int
    dtype: np.dtype
    shape: tuple
    strides: tuple

    @classmethod
    def dense(cls, address, dtype, *shape):
        dtype = np.dtype(dtype)
        strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(address, dtype, shape, tuple(strides))

    def __getitem__(self, slices):
        address, shape, strides = self.address, list(self.shape), list(self.strides)
        for axis, cut in enumerate(np.index_exp[slices]):
            kept = range(shape[axis])[cut]
            address += kept.start * strides[axis]
            shape[axis] = len(kept)
            strides[axis] *= kept.step
        return Array(address, self.dtype, tuple(shape), tuple(strides))

    def transpose(self, *order):
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def broadcast_to(self, shape):
        axes = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=shape, strides=tuple(s if n > 1 else 0 for n, s in axes))

    def item_addresses(self):
        return addresses(self.address, self.shape, self.strides)

    def byte_addresses(self):
        return addresses(self.address, (*self.shape, self.dtype.itemsize), (*self.strides, 1))


def random_shape(rng, max_items):
    """Up to five axes, of which any may be the long one."""
    shape = []
    for _ in range(rng.randint(1, 5)):
        share = rng.triangular(0, 1, 0.7)
        extent = max(int((max_items / math.prod(shape)) ** share), 1)
        # Round extents are what make wide accesses possible.
        shape.append(extent if rng.random() < 0.5 else 1 << (extent.bit_length() - 1))
    rng.shuffle(shape)
    return tuple(shape)


def random_view(rng, address, dtype, shape):
    """A dense array that may have been padded, stepped, reversed, transposed and misaligned."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    steps = rng.choices([1, -1, 2, 3], [12, 1, 1, 1], k=len(shape))
    spans = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    padded = [span + rng.choice([0, 0, 0, 1, 16]) for span in spans]
    base = Array.dense(address + rng.choice([0, 0, 0, 0, 1, 2, 4, 8]), dtype, *padded)
    view = base[tuple(map(slice, spans))][tuple(slice(None, None, step) for step in steps)]
    return view.transpose(*np.argsort(order))


def random_tangle(rng, dtype, shape):
    """Items at arbitrary strides, near enough to the same address to collide often."""
    strides = tuple(rng.choice([-1, 1]) * rng.randint(1, 60) for _ in shape)
    return Array(DST_ADDRESS + rng.randrange(64), np.dtype(dtype), shape, strides)
