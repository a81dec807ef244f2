"""What the behavioural tests share: random data, layouts, and NumPy as the oracle."""

import functools
import math
import os
import tracemalloc
import zlib
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import gpubuf as gb

KiB, MiB, GiB = 2**10, 2**20, 2**30
# How long a test waits for what has to happen soon, even on a busy machine.
PATIENCE_SECONDS = 30
# Whether the tests that repeat something, to catch a rare fault, do so at full length.
AT_LENGTH = os.environ.get("GPUBUF_LONG_TESTS") == "1"

HOST_VISIBLE_KINDS = ("pinned", "mapped", "managed", "host")
# Where an operand can live: in a Buffer of some kind, or in an ordinary NumPy array.
PLACES = ("numpy", "device", *HOST_VISIBLE_KINDS)
# The places of (dst, src) that select each family of routes.
DIRECTIONS = {
    "host": ("numpy", "numpy"),
    "upload": ("device", "numpy"),
    "download": ("numpy", "device"),
    "device": ("device", "device"),
}

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NUMBERS = (
    *map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "?", "f2", "f4", "f8"]),
    *map(np.dtype, [BFLOAT16, "c8", "c16"]),
)
# One dtype for each size of word that the hardware moves.
WORDS = ("u1", "u2", "u4", "u8", "c16")


@functools.lru_cache(maxsize=1)
def _generator_for(test):
    return np.random.default_rng(zlib.crc32(test.encode()))


def _generator():
    """One stream per test: a failure repeats when its test runs alone, and what an earlier copy
    left in a cache or in staging memory is never the right answer."""
    return _generator_for(os.environ.get("PYTEST_CURRENT_TEST", ""))


def random_bytes(count):
    return _generator().bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]


def random_array(shape, dtype):
    """Random values, of which every conversion to a number type is defined."""
    values = np.empty(shape, dtype)
    if values.dtype.kind == "b":
        values[...] = _generator().integers(2, size=shape, dtype=bool)
    elif values.dtype.kind in "fc" or values.dtype == BFLOAT16:
        values[...] = _generator().random(shape) * 100
        if values.dtype.kind == "c":
            values.imag = _generator().random(shape)
    else:
        bytes_of(values)[:] = random_bytes(values.nbytes)
    return values


def bytes_of(array):
    """The bytes of an array in C order: a view if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def put(values, place, **placement):
    """A copy of `values`, of exactly their dtype, in one of PLACES."""
    if place == "numpy":
        return values.copy()
    return gb.from_numpy(values, values.dtype, kind=place, **placement)


def get(operand):
    return operand.to_numpy() if isinstance(operand, gb.Buffer) else operand


def assert_identical(actual, expected, context=""):
    """Compares shape, dtype and every bit of a Buffer or an array with an array."""
    actual = get(actual)
    assert actual.shape == expected.shape, f"{actual.shape} != {expected.shape} {context}"
    assert actual.dtype == expected.dtype, f"{actual.dtype} != {expected.dtype} {context}"
    differs = bytes_of(actual) != bytes_of(expected)
    if differs.any():
        wrong = np.unique(np.flatnonzero(differs) // expected.itemsize)
        raise AssertionError(
            f"{wrong.size} of {expected.size} items differ, from {wrong[:8]} to {wrong[-1]}: "
            f"{actual.flat[wrong[:8]]} != {expected.flat[wrong[:8]]} {context}"
        )


@dataclass(frozen=True)
class Twin:
    """An operand and the NumPy array that models it, each with the whole allocation it views."""

    actual: object
    model: np.ndarray
    whole_actual: object
    whole_model: np.ndarray

    @classmethod
    def of(cls, values, place, **placement):
        actual = put(values, place, **placement)
        return cls(actual, values, actual, values)

    @classmethod
    def random(cls, shape, dtype, place, **placement):
        return cls.of(random_array(shape, dtype), place, **placement)

    def view(self, take):
        return replace(self, actual=take(self.actual), model=take(self.model))

    def __getitem__(self, index):
        return self.view(lambda array: array[index])

    def transpose(self, *axes):
        return self.view(lambda array: array.transpose(*axes))

    def check(self, context=""):
        """Compares the whole allocation, so that a stray write shows."""
        assert_identical(self.whole_actual, self.whole_model, context)


def copy_models(dst, src):
    with np.errstate(over="ignore"):
        np.copyto(dst.model, src.model.copy(), casting="unsafe")


def check_copy(dst, src):
    """Copies between two Twins and checks both allocations."""
    route = gb.explain(dst.actual, src.actual)
    gb.copy(dst.actual, src.actual, casting="unsafe")
    copy_models(dst, src)
    dst.check(f"in dst after {route!r}")
    src.check(f"in src after {route!r}")


@dataclass(frozen=True)
class Layout:
    """Items at byte strides, each axis nested in the next, from byte `start` of an allocation."""

    shape: tuple
    dtype: np.dtype
    strides: tuple
    start: int = 0

    GUARD_BYTES = 64

    @property
    def allocation_bytes(self):
        spans = (n * abs(stride) for n, stride in zip(self.shape, self.strides, strict=True))
        return self.start + max(spans, default=self.dtype.itemsize) + self.GUARD_BYTES

    def carve(self, raw):
        """This layout as a view of a flat uint8 array or Buffer."""
        axes = list(zip(self.shape, self.strides, strict=True))
        if isinstance(raw, np.ndarray):
            first = self.start - sum((n - 1) * stride for n, stride in axes if stride < 0)
            return np.ndarray(self.shape, self.dtype, raw, first, self.strides)
        # A Buffer takes no explicit strides, so split off one axis at a time, slowest first.
        order = sorted(range(len(axes)), key=lambda i: (-abs(self.strides[i]), -self.shape[i]))
        view = raw[self.start :]
        for n, stride in (axes[i] for i in order):
            view = view[..., : n * abs(stride)].reshape(*view.shape[:-1], n, abs(stride))
        view = view[..., : self.dtype.itemsize].view(self.dtype)[..., 0]
        directions = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in self.strides)
        return view.transpose(np.argsort(order).tolist())[directions]

    def twin(self, place, at_least_bytes=0):
        """Random items in this layout, amid random bytes."""
        raw = random_bytes(max(self.allocation_bytes, at_least_bytes))
        self.carve(raw)[...] = random_array(self.shape, self.dtype)
        return Twin.of(raw, place).view(self.carve)


def packed(shape, dtype, *, start=0, row_gap=0):
    """A C-order Layout with `row_gap` bytes after each row."""
    dtype = np.dtype(dtype)
    pitch = shape[-1] * dtype.itemsize + row_gap
    outer = [pitch * math.prod(shape[axis:-1]) for axis in range(1, len(shape))]
    return Layout(tuple(shape), dtype, (*outer, dtype.itemsize), start)


def tileable(shape, axes):
    """A shape and its permutation, with enough planes in front for a transposing kernel."""
    planes = -(-(2**19) // math.prod(shape))
    return (planes, *shape), (0, *(axis + 1 for axis in axes))


# Device memory and NumPy arrays come up most, since most routes lie between them.
places = st.sampled_from(("device", "numpy") * 3 + PLACES)

_EXTENTS = st.one_of(
    st.integers(1, 19),
    st.sampled_from([2, 3, 4]),
    st.sampled_from([23, 31, 61, 67, 127, 257, 1021, 4099]),
    st.sampled_from([8, 16, 20, 36, 100, 64, 128, 192, 256, 1024]),
)


@st.composite
def shapes(draw, max_size):
    """Shapes of up to `max_size` items, half of them stretched to come near it."""
    shape = []
    for _ in range(draw(st.sampled_from([2, 3, 2, 3, 1, 4, 2, 3, 4, 5, 6, 0]))):
        shape.append(min(draw(_EXTENTS), max_size // math.prod(shape)))
    if shape and draw(st.booleans()):
        shape[draw(st.integers(0, len(shape) - 1))] *= max_size // math.prod(shape)
    return tuple(shape)


# What may become of the stride that would pack an axis tightly.
_SPACINGS = {
    "tight": lambda stride, unit: stride,
    "reversed": lambda stride, unit: -stride,
    "gap": lambda stride, unit: stride + unit,
    "wide gap": lambda stride, unit: stride + 12 * unit,
    "pitched": lambda stride, unit: stride + -stride % (16 * unit),
    "step": lambda stride, unit: 2 * stride,
    "reversed step": lambda stride, unit: -3 * stride,
}
_spacings = st.sampled_from(["tight"] * 6 + list(_SPACINGS))


@st.composite
def layouts(draw, shape, dtype):
    """Layouts of any axis order and spacing. A quarter ignore the alignment of their items."""
    axes = range(len(shape))
    fastest_first = draw(st.permutations(axes)) if draw(st.booleans()) else axes[::-1]
    unit = draw(st.sampled_from([dtype.itemsize] * 3 + [1]))
    strides = [0] * len(shape)
    tight = dtype.itemsize
    growth_left = 8  # bounds the allocation, as a multiple of the items' own bytes
    for axis in fastest_first:
        spaced = _SPACINGS[draw(_spacings)](tight, unit)
        strides[axis] = spaced if abs(spaced) <= tight * growth_left else tight
        growth_left = max(1, growth_left * tight / abs(strides[axis]))
        tight = shape[axis] * abs(strides[axis])
    start = unit * draw(st.sampled_from([0, 0, 0, 16, 4, 1, 2, 3, 7, 13]))
    return Layout(shape, dtype, tuple(strides), start)


def peak_memory_of(call):
    """The most bytes that Python and NumPy had allocated at once during it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def check_copy_many(pairs):
    gb.copy_many([(dst.actual, src.actual) for dst, src in pairs], casting="unsafe")
    for dst, src in pairs:
        copy_models(dst, src)
    allocations = {id(twin.whole_model): twin for pair in pairs for twin in pair}
    for twin in allocations.values():
        twin.check()
