"""Every fixed-size dtype is stored and copied exactly; the others are refused."""

import re

import ml_dtypes
import numpy as np
import pytest
from support import (
    DIRECTIONS,
    NUMBERS,
    Twin,
    assert_identical,
    bytes_of,
    check_copy,
    get,
    put,
    random_array,
    random_bytes,
)

import gpubuf as gb

each_direction = pytest.mark.parametrize(
    ("dst_place", "src_place"), DIRECTIONS.values(), ids=DIRECTIONS
)

NESTED = np.dtype([("id", "u2"), ("at", [("x", "f4"), ("y", "f4")]), ("rgb", "u1", (3,))])
OTHER_DTYPES = [
    *["g", "G", "M8[ns]", "m8[D]", "S1", "S7", "U3", "V1", "V24", "V1000", "i1,f8", NESTED],
    *[ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4],
]


@pytest.mark.parametrize("dtype", [*NUMBERS, *map(np.dtype, OTHER_DTYPES)], ids=str)
def test_every_bit_pattern_survives(kind, dtype):
    items = random_bytes(30 * 40 * dtype.itemsize).view(f"V{dtype.itemsize}").reshape(30, 40)
    buffer = gb.from_numpy(items.view(dtype), kind=kind, pitched=True)
    assert (buffer.dtype, buffer.itemsize) == (dtype, dtype.itemsize)
    assert_identical(buffer.T[::-2].copy().to_numpy().view(items.dtype), items.T[::-2])


@each_direction
def test_items_larger_than_a_staging_chunk(dst_place, src_place):
    dst, src = (Twin.random(3, "V4500001", place) for place in (dst_place, src_place))
    check_copy(dst[::2], src[:0:-1])


def test_a_subarray_dtype_extends_the_shape():
    dtype = np.dtype(("i2", (3, 2)))
    assert_identical(gb.zeros(5, dtype), np.zeros(5, dtype))


PADDED = np.dtype("u1,i8,i2", align=True)
WITH_GAPS = {
    "padding": PADDED,
    "some fields": np.dtype("i4,i4,i4,i4")[["f1", "f3"]],
    "reordered fields": np.dtype("i2,i4,u1")[["f2", "f0"]],
    "nested padding": np.dtype([("head", "u1"), ("body", PADDED, (2,))]),
}


def assign_fields(dst, src):
    """Assignment that certainly leaves gaps alone."""
    if dst.dtype.names is None:
        dst[...] = src
    for name in dst.dtype.names or ():
        assign_fields(dst[name], src[name])


def record_twin(shape, dtype, place):
    """Records whose gaps are compared too."""
    raw = Twin.random((*shape, dtype.itemsize), "u1", place)
    return raw.view(lambda array: array.view(dtype)[..., 0])


@each_direction
@pytest.mark.parametrize("dtype", WITH_GAPS.values(), ids=WITH_GAPS)
@pytest.mark.parametrize("shape", [(5, 7), (300, 200)], ids=str)
def test_gaps_in_records_are_not_written(dst_place, src_place, dtype, shape):
    dst, src = record_twin(shape, dtype, dst_place), record_twin(shape, dtype, src_place)
    gb.copy(dst.actual, src.actual)
    assign_fields(dst.model, src.model)
    dst.check()


@pytest.mark.parametrize("dtype", WITH_GAPS.values(), ids=WITH_GAPS)
def test_fill_leaves_gaps_alone(kind, dtype):
    dst, value = record_twin((5, 7), dtype, kind), random_array((), dtype)
    dst.actual.fill(value[()])
    assign_fields(dst.model, value)
    dst.check()


def test_download_into_some_fields_of_an_array(kind):
    table = Twin.random(50, "i4,i2,i8", "numpy")
    check_copy(table[["f0", "f2"]], Twin.random(50, "i4,i8", kind))
    check_copy(table["f1"], Twin.random(50, "i2", kind))


DATES = np.array(["1969-12-31T23:59:59", "2024-02-29T12:00:00", "NaT"], "M8[s]")
CONVERSIONS_BY_NUMPY = [
    (DATES, "M8[D]"),
    (DATES, "M8[ms]"),
    (DATES, ">M8[s]"),
    (DATES, "i8"),
    (DATES, "U19"),
    (np.array([90, -30, 0], "m8[m]"), "m8[h]"),
    (np.array([b"a", b"abcde", b""]), "S3"),
    (np.array([b"a", b"abcde", b""]), "U7"),
    (np.array(["é", "naïve", ""]), ">U5"),
    (np.array(["1.5", "-2", "1e3"]), "f4"),
    (np.array([1, -20, 300], "i2"), "S6"),
    (np.array([1, 2**63 + 1, 3], "u8"), "g"),
    (np.array([1, 2, 3], "g") / 3, "f8"),
    (np.array([1j, 2, 3], "G") / 3, "c8"),
    (np.array([(1, 2.5), (3, 4.5), (5, 6.5)], "i2,f8"), [("a", "f4"), ("b", ">i4")]),
    (np.array([1, 2, 3], "i4"), "i1,f8"),
    (np.array([0.3, 17, -200], "f4"), ml_dtypes.float8_e4m3fn),
    (np.array([0.25, 16, -192], ml_dtypes.float8_e5m2), "f4"),
]


@each_direction
@pytest.mark.parametrize(
    ("values", "dtype"),
    [pytest.param(*case, id=f"{case[0].dtype} to {case[1]}") for case in CONVERSIONS_BY_NUMPY],
)
def test_conversions_that_only_numpy_knows(dst_place, src_place, values, dtype):
    expected = np.zeros((4, 6), dtype)
    dst = put(expected, dst_place)
    gb.copy(dst[1:3, ::-2], put(values, src_place), casting="unsafe")
    expected[1:3, ::-2] = values
    # By value, since the padding inside a long double is unspecified.
    assert get(dst).tolist() == expected.tolist()


@each_direction
@pytest.mark.parametrize("shape", [(1_300_003,), (1100, 1201), (2, 3, 200_003)], ids=str)
def test_conversion_by_numpy_in_many_chunks(dst_place, src_place, shape):
    src = Twin.of(random_array(shape, "i4").astype("M8[s]"), src_place)
    check_copy(Twin.random(shape[::-1], "M8[ms]", dst_place).transpose(), src[::-1])


def test_an_error_in_numpys_conversion_is_raised(kind):
    with pytest.raises(ValueError, match="three"):
        gb.copy(gb.empty(2, kind=kind), np.array(["2", "three"]), casting="unsafe")


@pytest.mark.parametrize("dtype", [">u4", ">f8", ">c8", ">m8[s]", ">U5", ">i4,<f4"])
def test_from_numpy_makes_byte_order_native(kind, dtype):
    values = np.array([1, 256, 65536]).astype(dtype)
    native = values.astype(values.dtype.newbyteorder("="))
    assert_identical(gb.from_numpy(values, kind=kind), native)


def test_a_requested_byte_order_is_kept(kind):
    buffer = gb.from_numpy([1, 256, 65536], ">u4", kind=kind)
    assert buffer.dtype == ">u4"
    assert_identical(buffer.view("u1"), bytes_of(np.array([1, 256, 65536], ">u4")))
    assert_identical(buffer.to_numpy(np.empty(3, "<u4")), np.array([1, 256, 65536], "<u4"))
    native = gb.empty(3, "<u4", kind=kind)
    gb.copy(native, buffer)
    assert_identical(native, np.array([1, 256, 65536], "<u4"))


VARIABLE_WIDTH = [np.dtype("O"), np.dtype("i4,O"), np.dtype(("O", 2)), np.dtypes.StringDType()]


@pytest.mark.parametrize("dtype", [*VARIABLE_WIDTH, "S", "U", "V0"], ids=str)
def test_a_buffer_needs_a_fixed_size_dtype(dtype):
    named = re.escape(repr(np.dtype(dtype)))
    with pytest.raises(TypeError, match=named):
        gb.empty(3, dtype)
    with pytest.raises(TypeError, match=named):
        gb.empty(48, "u1").view(dtype)


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(np.array([1, 2, 3], object), id="objects"),
        pytest.param(np.array(["1", "2", "3"], np.dtypes.StringDType()), id="strings"),
        pytest.param(np.ma.array([1, 2, 3], mask=[0, 1, 0]), id="masked"),
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda array, buffer: gb.from_numpy(array), id="from_numpy"),
        pytest.param(lambda array, buffer: gb.stack([array]), id="stack"),
        pytest.param(lambda array, buffer: gb.copy(buffer, array, casting="unsafe"), id="src"),
        pytest.param(lambda array, buffer: gb.copy(array, buffer, casting="unsafe"), id="dst"),
        pytest.param(lambda array, buffer: buffer.to_numpy(array), id="out"),
    ],
)
def test_arrays_that_are_more_than_their_bytes_are_refused(array, call):
    with pytest.raises(TypeError, match=r"object|[mM]asked"):
        call(array, gb.zeros(3, int))


CONVERTING_CALLS = {
    "from_numpy": gb.from_numpy,
    "stack": lambda array, dtype: gb.stack(list(array), dtype),
    "to_numpy": lambda array, dtype: gb.from_numpy(array).to_numpy(dtype=dtype),
}
each_converting_call = pytest.mark.parametrize(
    "call", CONVERTING_CALLS.values(), ids=CONVERTING_CALLS
)


@each_converting_call
@pytest.mark.parametrize("values", [DATES, np.array([90, -30], "m8[m]")], ids=["M8", "m8"])
def test_a_dtype_without_a_unit_keeps_that_of_the_values(call, values):
    assert_identical(call(values, f"{values.dtype.kind}8"), values)


@each_converting_call
def test_a_subarray_dtype_is_no_target_of_a_conversion(call):
    with pytest.raises(TypeError, match="subarray"):
        call(np.zeros(3), ("f4", (3,)))
