"""Sizes, counts and spans past 2^32."""

import numpy as np
import pytest
from support import DIRECTIONS, MiB, assert_identical, get, random_array

import gpubuf as gb

needs_much_memory = pytest.mark.backends("gpu")

SIDE = 65_540  # SIDE squared is just over 2^32


def untouched(shape, dtype, place):
    """Memory that costs nothing on the host until it is written."""
    return np.empty(shape, dtype) if place == "numpy" else gb.empty(shape, dtype, kind=place)


@pytest.fixture(autouse=True)
def release_cached_memory():
    yield
    gb.trim()


def test_metadata_of_a_shape_given_in_int32():
    buffer = gb.empty((np.int32(70_000), np.int32(70_000)), "u1", kind="host")
    assert buffer.size == buffer.nbytes == memoryview(buffer).nbytes == 4_900_000_000
    assert len(buffer.reshape(-1)) == 4_900_000_000
    assert buffer[-1, -1].ptr - buffer.ptr == 4_899_999_999


@pytest.mark.parametrize("place", ["numpy", "host", "device"])
@pytest.mark.parametrize("other_place", ["numpy", "pinned", "device"])
@pytest.mark.parametrize(
    ("rows", "pitch"), [(2, 2**32 + 64), (3, 2**31 + 2), (65, 2**26)], ids=["2^32", "2^31", "2^26"]
)
def test_rows_that_span_more_than_4_gib(place, other_place, rows, pitch):
    flat = untouched(rows * pitch, "u1", place)
    window = flat.reshape(rows, pitch)[:, :600]
    for take, dtype in [
        (lambda view: view, "u1"),
        (lambda view: view[::-1, ::-1], "u1"),
        (lambda view: view.T, "u1"),
        (lambda view: view.T, "f4"),
    ]:
        values = random_array((rows, 600), "u1")
        other = untouched(take(values).shape, dtype, other_place)
        other[...] = take(values)
        gb.copy(take(window), other, casting="unsafe")
        assert_identical(flat[(rows - 1) * pitch :][:600], values[-1])
        other[...] = 0
        gb.copy(other, take(window))
        assert_identical(other, take(values).astype(dtype))
    gb.copy(window, 7)
    assert_identical(window, np.full((rows, 600), 7, "u1"))


def assert_equal_in_pieces(actual, expected):
    """As assert_identical, with no temporaries of the arrays' size."""
    actual = get(actual)
    step = max(1, MiB * len(expected) // expected.nbytes)
    for start in range(0, len(expected), step):
        piece = slice(start, start + step)
        assert_identical(actual[piece], expected[piece], f"from index {start}")


@pytest.fixture(scope="module")
def huge():
    """Random bytes with an odd period, so that an index that wraps at 2^32 finds other values."""
    period = random_array(1_000_003, "u1")
    return np.tile(period, SIDE**2 // period.size + 1)[: SIDE**2]


@needs_much_memory
@pytest.mark.parametrize("size", [2**32 - 1, 2**32, 2**32 + 1])
def test_fill_and_round_trip_to_the_last_byte(huge, size):
    buffer = gb.from_numpy(huge[:size])
    assert_equal_in_pieces(buffer, huge[:size])
    buffer.fill(7)
    for sample in (buffer[:MiB], buffer[-MiB:], buffer[::4099]):
        assert_identical(sample, np.full(sample.shape, 7, "u1"))


@needs_much_memory
@pytest.mark.parametrize(
    ("take", "dtype"),
    [
        pytest.param(lambda square: square, "u1", id="contiguous"),
        pytest.param(lambda square: square.T, "u1", id="transpose"),
        pytest.param(lambda square: square[:, 1:-2], "u1", id="crop"),
        pytest.param(lambda square: square[::-1, ::-1], "u1", id="reversal"),
        pytest.param(lambda square: square, "i2", id="conversion"),
        pytest.param(lambda square: square.T, "i2", id="converting transpose"),
    ],
)
def test_kernels_over_more_than_2_to_the_32_items(huge, take, dtype):
    square = huge.reshape(SIDE, SIDE)
    expected = take(square)
    dst = gb.zeros(expected.shape, dtype)
    gb.copy(dst, take(gb.from_numpy(square)))
    for sample in (np.s_[::251, ::241], np.s_[-8:], np.s_[:, -8:]):
        assert_identical(dst[sample], expected[sample].astype(dtype))


@needs_much_memory
@pytest.mark.parametrize("direction", ["host", "upload", "download"])
def test_strided_transfers_of_more_than_2_to_the_32_items(huge, direction):
    dst_place, src_place = DIRECTIONS[direction]
    square = huge.reshape(SIDE, SIDE)
    expected = square[::-1, 1:-2]
    dst = untouched(expected.shape, "u1", dst_place)
    gb.copy(dst, (square if src_place == "numpy" else gb.from_numpy(square))[::-1, 1:-2])
    for sample in (np.s_[::251], np.s_[-8:], np.s_[:, -8:]):
        assert_identical(dst[sample], expected[sample])


@needs_much_memory
def test_twenty_six_axes_in_reversed_order():
    values = random_array((2,) * 26, "u1").T
    buffer = gb.from_numpy(values)
    sample = (1, 0, 0, 1, 1, 0, 1, 0)
    assert_identical(buffer[sample], values[sample])
    assert_identical(buffer.T, values.T)
