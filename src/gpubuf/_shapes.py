"""Shapes as arguments."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpubuf._core import _Shape

_MAX_AXES = 64


def as_tuple(shape: _Shape) -> tuple[int, ...]:
    entries = shape if isinstance(shape, Iterable) else [shape]
    extents = tuple(map(operator.index, itertools.islice(entries, _MAX_AXES + 1)))
    if len(extents) > _MAX_AXES:
        raise ValueError(f"there can be at most {_MAX_AXES} axes, but more were given")
    return extents
