"""Which conversions a call allows, for arrays and for scalars, is NumPy's decision."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.exceptions import ComplexWarning
from support import NUMBERS, assert_identical

import gpubuf as gb

CASTINGS = ["no", "equiv", "safe", "same_kind", "unsafe"]
DTYPES = [*NUMBERS, *map(np.dtype, [">i4", ">f8", "m8[s]", "m8[ms]"])]


def outcome(copy, dst, src, **keywords):
    """The class of the error that a copy raises, or None."""
    try:
        copy(dst, src, **keywords)
    except (TypeError, ValueError, OverflowError) as error:
        return next(c for c in (TypeError, ValueError, OverflowError) if isinstance(error, c))
    return None


def assert_as_copyto(dtype, src, **keywords):
    buffer, array = gb.zeros(2, dtype), np.zeros(2, dtype)
    context = f"copying {src!r} to {dtype}"
    expected = outcome(np.copyto, array, src, **keywords)
    assert outcome(gb.copy, buffer, src, **keywords) is expected, context
    assert_identical(buffer, array, context)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("keywords", [{}, *({"casting": rule} for rule in CASTINGS)], ids=str)
def test_arrays_cast_as_in_copyto(keywords):
    for dst_dtype, src_dtype in itertools.product(DTYPES, repeat=2):
        assert_as_copyto(dst_dtype, np.array([1, 100]).astype(src_dtype), **keywords)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("casting", ["safe", "same_kind", "unsafe"])
@pytest.mark.parametrize(
    "scalar", [True, 3, -3, 300, 2.5, 0.1, 2 + 1j, np.int64(3), np.float64(0.1)], ids=repr
)
def test_scalars_cast_as_in_copyto(scalar, casting):
    for dtype in ["?", "u1", "i1", ">i2", "u8", "f2", "f4", "f8", "c8"]:
        assert_as_copyto(dtype, scalar, casting=casting)


@pytest.mark.parametrize("scalar", [2**63, 2**64 - 1, 2**64, -(2**63), 10**30])
@pytest.mark.parametrize("dtype", ["i8", "u8", "f8"])
def test_large_python_integers(scalar, dtype):
    assert_as_copyto(dtype, scalar)


@pytest.mark.parametrize("src", [[1, 2], [1.5, 2], [1, 300], (True, False)], ids=str)
@pytest.mark.parametrize("dtype", ["u1", "i1", "f4"])
def test_lists_cast_as_in_copyto(src, dtype):
    assert_as_copyto(dtype, src)


def assigned(values, dtype):
    buffer = gb.empty(values.shape, dtype)
    buffer[...] = values
    return buffer


UNSAFE_CALLS = {
    "from_numpy": gb.from_numpy,
    "full": lambda values, dtype: gb.full(values.shape, values, dtype),
    "to_numpy": lambda values, dtype: gb.from_numpy(values).to_numpy(dtype=dtype),
    "assignment": assigned,
}


@pytest.mark.parametrize("call", UNSAFE_CALLS.values(), ids=UNSAFE_CALLS)
def test_calls_that_cast_unsafely(call):
    assert_identical(call(np.array([1.9, -2.9]), "i2"), np.array([1, -2], "i2"))
    with pytest.warns(ComplexWarning) as warned:
        assert_identical(call(np.array([1 + 2j]), "f4"), np.array([1], "f4"))
    assert len(warned) == 1


def test_a_complex_warning_turned_into_an_error_comes_before_any_write(kind):
    dst = gb.zeros(2, kind=kind)
    with warnings.catch_warnings(action="error"), pytest.raises(ComplexWarning):
        gb.copy(dst, gb.full(2, 1 + 2j), casting="unsafe")
    assert_identical(dst, np.zeros(2))


def test_complex_to_bool_discards_nothing_and_does_not_warn():
    assert_identical(gb.from_numpy(np.array([0, 1j]), bool), np.array([False, True]))
