"""What a kernel that uses gpubuf/box.h needs from the host: the header, a grid and locks."""

from __future__ import annotations

import atexit
import operator
from typing import TYPE_CHECKING

import numpy as np

from gpubuf._core import Buffer, empty, zeros
from gpubuf._shapes import as_tuple

if TYPE_CHECKING:
    from gpubuf._core import _Device, _Shape

# The most blocks along x, y and z, which is the same on every GPU.
_GRID_LIMITS = (2**31 - 1, 2**16 - 1, 2**16 - 1)
# Enough that threads at different addresses seldom meet, in 256 KiB.
_LOCK_COUNT = 2**16

_lock_tables: dict[str, Buffer] = {}


def get_include() -> str:
    """The folder that holds gpubuf/box.h and gpubuf/capi.h, for a compiler's -I option."""
    from pathlib import Path  # It would be a third of the time that `import gpubuf` takes.

    return str(Path(__file__).with_name("include"))


def grid_for(shape: _Shape, block: _Shape, *, fold: bool = False) -> tuple[int, int, int]:
    """The launch grid (x, y, z) that covers `shape` with blocks of shape `block`.

    Both are in NumPy's order, so their last axis is x. `fold` puts z into x, which has room for
    far more blocks; gpubuf_folded_thread_index in gpubuf/box.h undoes that.
    """
    shape, block = as_tuple(shape), as_tuple(block)
    if len(shape) != len(block) or len(shape) > 3:
        raise ValueError(f"shape {shape} and block {block} need equally many axes, and at most 3")
    if any(extent < 0 for extent in shape) or any(step < 1 for step in block):
        raise ValueError(f"shape {shape} must not be negative, and block {block} must be positive")

    # An empty axis gets one block, since CUDA refuses to launch none.
    counts = [max(1, -(-extent // step)) for extent, step in zip(shape, block, strict=True)]
    x, y, z = [*reversed(counts), 1, 1, 1][:3]
    folded = (x * z, y, 1)
    grid = folded if fold else (x, y, z)
    if not _can_launch(grid):
        remedy = "pass fold=True" if _can_launch(folded) else "use larger blocks or more launches"
        raise ValueError(f"the grid {grid} exceeds CUDA's limits of {_GRID_LIMITS}: {remedy}")
    return grid


def lock_table(device: _Device = None) -> Buffer:
    """The device's table of int32 locks, whose `box` gpubuf_with_lock in gpubuf/box.h takes."""
    name = empty(0, device=device).device
    if name not in _lock_tables:
        # Zeroed on return, so before any thread can see it. Of racing threads, the first wins.
        table = zeros(_LOCK_COUNT, np.int32, device=name, label="gpubuf lock table")
        _lock_tables.setdefault(name, table)
        atexit.register(_lock_tables.clear)  # It is no leak of the program's.
    return _lock_tables[name]


def _can_launch(grid: tuple[int, int, int]) -> bool:
    return all(map(operator.le, grid, _GRID_LIMITS))
