"""Every pair of number types converts to NumPy's values, bit for bit, on every route."""

import functools
import itertools

import numpy as np
import pytest
from support import (
    BFLOAT16,
    DIRECTIONS,
    NUMBERS,
    assert_identical,
    get,
    put,
    random_array,
    tileable,
)

import gpubuf as gb

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

COLUMNS = 67  # a prime, so that no vector or tile divides the data
SIGNIFICAND_BITS = (8, 11, 24, 53)  # of bfloat16, float16, float32 and float64


def hard_integers():
    """Limits, ties of each float type, and values just beside a tie, which round twice wrongly."""
    values = {0, 65504, 65519, 65520}
    for top in range(64):
        values |= {2**top - 1, 2**top, 2**top + 1}
        for half_step in (2 ** (top - bits) for bits in SIGNIFICAND_BITS if top >= bits):
            values |= {2**top + odd * half_step + nudge for odd in (1, 3) for nudge in (-1, 0, 1)}
    magnitudes = np.array(sorted(values), "u8")
    return np.concatenate([magnitudes, -magnitudes])


def hard_floats(dtype):
    """The same for floats, with the edges of each type's subnormals and of its range."""
    significands = [1, 1.25, 1.5, 1.75]
    for bits in SIGNIFICAND_BITS[:-1]:
        significands += [1 + 2.0**-bits, 1 + 3 * 2.0**-bits, 2 - 2.0**-bits, 2 - 2.0 ** (1 - bits)]
    exponents = [
        -1074,
        -1022,
        *range(-151, -124),
        *range(-27, 18),
        30,
        31,
        32,
        62,
        63,
        64,
        127,
        128,
    ]
    limits = [2.0**bits + by for bits in (7, 8, 15, 16, 31, 32) for by in (-1, -0.5, 0.5, 1)]
    edges = np.append(np.outer(significands, np.exp2(exponents)), [0, np.inf, np.nan, *limits])
    edges = edges.astype(dtype)
    magnitudes = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    return np.concatenate([magnitudes, -magnitudes])


@functools.cache
def samples(dtype):
    """Rows of every value of a small type, or of hard and random values of a large one."""
    rng = np.random.default_rng(dtype.num)
    if dtype.kind == "b":
        values = rng.integers(2, size=4096, dtype=bool)
    elif dtype.itemsize <= 2:
        patterns = np.arange(max(4096, 256**dtype.itemsize))
        values = patterns.astype(f"u{dtype.itemsize}").view(dtype)
    elif dtype.kind == "c":
        parts = samples(np.finfo(dtype).dtype).ravel()
        imaginary = np.where(rng.random(parts.size) < 0.3, 0, rng.permutation(parts))
        values = np.stack([parts, imaginary], axis=-1).view(dtype)
    else:
        bits = np.frombuffer(rng.bytes(2000 * dtype.itemsize), dtype)
        moderate = rng.standard_normal(2000) * np.exp2(rng.integers(-26, 65, 2000))
        with np.errstate(all="ignore"):
            hard = hard_floats(dtype) if dtype.kind == "f" else hard_integers().astype(dtype)
            values = np.concatenate([hard, bits, moderate.astype(dtype)])
    return np.resize(values, (values.size // COLUMNS + 1, COLUMNS))


def is_inexact(dtype):
    return dtype.kind in "fc" or dtype == BFLOAT16


def is_defined(values, dtype):
    """Where C defines the conversion: not for a float outside the range of an integer type."""
    if dtype.kind not in "iu" or not is_inexact(values.dtype):
        return np.ones(values.shape, bool)
    whole = np.trunc(values.real.astype("f8"))
    return (whole >= float(np.iinfo(dtype).min)) & (whole < float(np.iinfo(dtype).max + 1))


def with_one_nan(values):
    """Hardware differs in the sign and payload of the NaNs that it makes."""
    if is_inexact(values.dtype):
        parts = values.view(values.real.dtype)
        with np.errstate(invalid="ignore"):
            parts[np.isnan(parts)] = np.nan
    return values


def byte_swapped(values):
    """The same values in the other byte order."""
    words = values.view(f"u{values.real.itemsize}")
    return words.byteswap().view(values.dtype.newbyteorder())


def convert(values, dtype, route, *, transposing=False, swap_dst=False, swap_src=False):
    """values.astype(dtype) by way of gpubuf."""
    dst_place, src_place = DIRECTIONS[route]
    src = put(byte_swapped(values) if swap_src else values, src_place)
    shape = values.T.shape if transposing else values.shape
    unwritten = random_array(shape, f"V{dtype.itemsize}")
    dst = put(unwritten.view(dtype.newbyteorder() if swap_dst else dtype), dst_place)
    gb.copy(dst.T if transposing else dst, src, casting="unsafe")
    result = byte_swapped(get(dst)).view(dtype) if swap_dst else get(dst)
    return with_one_nan(result).T if transposing else with_one_nan(result)


def check_conversion(src_dtype, dst_dtype, routes):
    values = samples(src_dtype)
    with np.errstate(all="ignore"):
        by_numpy = with_one_nan(values.astype(dst_dtype))
        # Where C leaves the result open, gpubuf need only agree with itself.
        expected = convert(values, dst_dtype, "host")
        np.copyto(expected, by_numpy, where=is_defined(values, dst_dtype))
    variants = [{}, {"transposing": True}]
    if src_dtype.itemsize > 1:
        variants.append({"swap_src": True})
    if dst_dtype.itemsize > 1:
        variants += [{"swap_dst": True}, variants[-1] | {"swap_dst": True, "transposing": True}]
    for route in routes:
        for variant in variants:
            result = convert(values, dst_dtype, route, **variant)
            assert_identical(result, expected, f"from {src_dtype} by {route} {variant}")
        # An odd length is converted item by item, and a round one in vectors.
        for length in (values.size | 1, -(-values.size // 16) * 16):
            result = convert(np.resize(values, length), dst_dtype, route)
            assert_identical(
                result, np.resize(expected, length), f"{length} {src_dtype} by {route}"
            )


@pytest.mark.parametrize("dst_dtype", NUMBERS, ids=str)
@pytest.mark.parametrize("src_dtype", NUMBERS, ids=str)
def test_every_pair_on_every_route(backend, src_dtype, dst_dtype):
    # Without a GPU, all four directions are the host loops.
    check_conversion(src_dtype, dst_dtype, ["host"] if backend == "cpu" else DIRECTIONS)


@pytest.mark.backends("fake", "gpu")
@pytest.mark.parametrize(
    ("src_dtype", "dst_dtype"), list(itertools.permutations(NUMBERS, 2)), ids=str
)
def test_every_pair_in_the_transposing_kernel(src_dtype, dst_dtype):
    """It has to agree with the host, which the test above holds to NumPy."""
    values = samples(src_dtype)
    shape, axes = tileable(values.shape, (1, 0))
    expected = convert(values, dst_dtype, "host")
    for sent in [values, byte_swapped(values)] if src_dtype.itemsize > 1 else [values]:
        src = put(np.broadcast_to(sent, shape), "device").transpose(axes)
        dst = gb.empty(src.shape, dst_dtype)
        assert "transposing" in gb.explain(dst, src)
        gb.copy(dst, src, casting="unsafe")
        for plane in (0, -1):
            assert_identical(with_one_nan(get(dst[plane])).T, expected, f"from {sent.dtype}")


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("src_dtype", "dst_dtype"), [("u1", "f4"), ("i8", "i1"), ("c8", "c16")])
@pytest.mark.parametrize("length", [7, 8, 1023, 1024, 1100])
def test_rows_are_converted_whole_from_any_address(src_dtype, dst_dtype, length):
    src = (np.arange(3 * length) % 100 + 1).astype(src_dtype).reshape(3, length)
    for start in range(65):
        raw = np.zeros(start + 3 * (length + 5) * np.dtype(dst_dtype).itemsize, "u1")
        dst = raw[start:].view(dst_dtype).reshape(3, -1)
        gb.copy(dst[:, :length], src)
        assert_identical(dst, np.pad(src.astype(dst_dtype), [(0, 0), (0, 5)]))
        assert not raw[:start].any()


@pytest.mark.parametrize("route", DIRECTIONS)
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_any_nonzero_byte_is_true(route, dtype):
    raw = np.arange(256, dtype="u1")
    assert_identical(convert(raw.view(bool), np.dtype(dtype), route), (raw != 0).astype(dtype))


@pytest.mark.parametrize(("dst_place", "src_place"), DIRECTIONS.values(), ids=DIRECTIONS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_a_change_of_byte_order_keeps_even_the_payload_of_a_nan(dst_place, src_place, dtype):
    values = samples(np.dtype(dtype))
    dst = put(np.zeros_like(values), dst_place)
    gb.copy(dst, put(byte_swapped(values), src_place), casting="equiv")
    assert_identical(dst, values)
