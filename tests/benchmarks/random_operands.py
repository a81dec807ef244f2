"""Dtypes, shapes and views, drawn from a `random.Random`."""

import itertools
import math
from dataclasses import replace

import numpy as np

MOST_AXES = 6
MARGINS, STEPS, REVERSALS, PERMUTATIONS = VIEWS = ("margins", "steps", "reversals", "permutations")

# Those that every peer has. Each conversion is "same_kind", and exactly defined on the random data.
_CONVERSIONS_BY_ITEM_SIZE = {
    1: {"u1": ("f2", "f4", "i4")},
    2: {"i2": ("i4", "f4"), "f2": ("f4",)},
    4: {"i4": ("i8", "f8"), "f4": ("f2", "f8")},
    8: {"i8": ("i4",), "f8": ("f4",), "c8": ("c16",)},
    16: {"c16": ("c8",)},
}


def draw_dtypes(random, converts):
    """Return a source's dtype and a destination's."""
    conversions = random.choice(list(_CONVERSIONS_BY_ITEM_SIZE.values()))
    src = random.choice(list(conversions))
    return np.dtype(src), np.dtype(random.choice(conversions[src]) if converts else src)


def is_prime(number):
    return number > 1 and all(number % factor for factor in range(2, math.isqrt(number) + 1))


def _next_prime(number):
    return next(filter(is_prime, itertools.count(number)))


def _next_odd(number):
    return number | 1


def _power_of_two(number):
    return 1 << (number.bit_length() - 1)


def draw_shape(random, size, most_axes=MOST_AXES):
    """Return a shape of `size` items, or a few more, with no extent below 2."""
    axes = random.randint(1, max(1, min(most_axes, int(math.log(size, 3)))))
    weights = sorted(random.uniform(0.15, 1) for _ in range(axes))
    adjust = random.choice([_next_prime, _next_odd, _power_of_two, int])
    shape = []
    for axis in range(axes - 1):
        share = weights[axis] / sum(weights[axis:])
        shape.append(adjust(max(2, int((size / math.prod(shape)) ** share))))
    longest = max(2, -(-size // math.prod(shape)))
    shape.append(longest if adjust is _power_of_two else adjust(longest))
    random.shuffle(shape)
    return tuple(shape)


def _slice(margin, step, reverses):
    if reverses:
        return slice(-margin - 1, margin - 1, -step) if margin else slice(None, None, -step)
    return slice(margin or None, -margin or None, step if step > 1 else None)


def draw_view(random, dense, sorts, most_growth):
    """Return a view of `dense`'s shape, of a parent at most `most_growth` times as large."""
    chosen = random.sample(sorts, min(len(sorts), random.choice([1, 1, 2, 3])))
    order = list(range(len(dense.shape)))
    axes = random.sample(order, len(order)) if PERMUTATIONS in chosen else order
    extents = [dense.shape[axes.index(axis)] for axis in order]
    index = [slice(None)] * len(order)

    def applies(sort):
        return sort in chosen and random.random() < max(0.5, 1 / len(order))

    for axis in random.sample(order, len(order)):
        margin = random.choice([1, 2, 3, 8]) if applies(MARGINS) else 0
        step = random.choice([2, 2, 3]) if applies(STEPS) else 1
        grown = extents[axis] * step + 2 * margin
        if math.prod(extents) // extents[axis] * grown > most_growth * dense.size:
            margin, step, grown = 0, 1, extents[axis]
        extents[axis], index[axis] = grown, _slice(margin, step, applies(REVERSALS))
    return replace(
        dense,
        parent_shape=tuple(extents),
        index=tuple(index) if any(part != slice(None) for part in index) else (),
        axes=tuple(axes) if axes != order else (),
    )
