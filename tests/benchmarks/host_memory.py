"""The random data that every row reads, and NumPy's bulk operations spread over all cores."""

import copy
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .operands import MIB

CORES = len(os.sched_getaffinity(0))
POISON = 113  # Any dtype holds it, and no random float equals it.

_TILE_ITEMS = 1 << 19
_MAX_ROTATION = 2048
# Without a gap, consecutive arrays could be moved as one, which separate allocations cannot.
_GAP_BYTES = 64
# With these bits forced in every 16-bit word, the data is finite and normal as any float type,
# and stays so when a float64 is narrowed to float32.
_RANDOM_BITS = np.uint64(0x83FF_83FF_83FF_83FF)
_FORCED_BITS = np.uint64(0x3C00_3C00_3C00_3C00)

threads = ThreadPoolExecutor(CORES)


def _tiles(shape):
    """Cut `shape` into near-cubes, so that NumPy stays in cache even on a transposed view."""
    extents = list(shape)
    while math.prod(extents) > _TILE_ITEMS:
        longest = extents.index(max(extents))
        extents[longest] = -(-extents[longest] // 2)
    counts = [-(-whole // extent) for whole, extent in zip(shape, extents, strict=True)]
    for position in np.ndindex(*counts):
        yield tuple(slice(i * n, (i + 1) * n) for i, n in zip(position, extents, strict=True))


def _map_tiles(function, array, other):
    """Call `function` on each tile of `array` and the same tile of the broadcast `other`."""
    other = np.broadcast_to(other, array.shape)
    if array.size <= _TILE_ITEMS:
        return [function(array, other)]
    return list(threads.map(lambda tile: function(array[tile], other[tile]), _tiles(array.shape)))


def assign(dst, src):
    _map_tiles(lambda tile, values: np.copyto(tile, values, casting="unsafe"), dst, src)


def holds(result, dst, src):
    """Say whether `result` is what NumPy's copy of `src` into the Operand `dst` would give."""

    def tile_matches(tile, values):
        return np.array_equal(tile, values.astype(dst.dtype, copy=False))

    if (result.shape, result.dtype) != (dst.shape, dst.dtype):
        return False
    return all(_map_tiles(tile_matches, result, src))


def _randomize(words):
    bits = np.random.default_rng().bit_generator.random_raw(words.size)
    bits &= _RANDOM_BITS
    np.bitwise_or(bits, _FORCED_BITS, out=words)


class HostMemory:
    """Two pools of ordinary memory, filled once: `random` to read, and `scratch` to write.

    Each holds `largest_bytes`; an operand is rotated over at least `cold_bytes`, unless that
    would take thousands of arrays.
    """

    def __init__(self, largest_bytes, cold_bytes):
        self.cold_bytes = cold_bytes
        self._fixed_rotation = None
        word_count = (max(largest_bytes, 2 * cold_bytes) + MIB) // 8
        words = np.empty(word_count, np.uint64)
        list(threads.map(lambda tile: _randomize(words[tile]), _tiles(words.shape)))
        self.random = words.view(np.uint8)
        self.scratch = np.empty_like(self.random)
        assign(self.scratch, POISON)

    def rotation(self, nbytes):
        """Return how many arrays of `nbytes` must take turns for each to be out of cache."""
        return self._fixed_rotation or min(-(-self.cold_bytes // nbytes), _MAX_ROTATION)

    def with_rotation(self, count):
        """Return the same pools, with `count` arrays taking turns whatever their size."""
        pools = copy.copy(self)
        pools._fixed_rotation = count
        return pools

    def sources(self, operand, count):
        return _carve(self.random, operand, count)

    def destinations(self, operand, count):
        return _carve(self.scratch, operand, count)


def _carve(pool, operand, count):
    step = -(-operand.parent_nbytes // _GAP_BYTES) * _GAP_BYTES + _GAP_BYTES
    shape, dtype = operand.parent_shape, operand.dtype
    return [np.ndarray(shape, dtype, pool, i * step) for i in range(count)]
