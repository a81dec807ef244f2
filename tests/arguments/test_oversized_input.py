"""Input that is endless, or too deep or too large to walk, is dealt with at once."""

import ctypes
import itertools
import signal

import numpy as np
import pytest
from awkward import nested_dtype
from caps import cap_memory, capped_time, status_bytes
from numpy.lib.stride_tricks import as_strided
from support import GiB, assert_identical

import gpubuf as gb

pytestmark = pytest.mark.backends("cpu", "fake")


@pytest.mark.isolated
def test_dtypes_that_cannot_be_walked_are_refused():
    cap_memory()
    # NumPy could not even free the first without overflowing its stack, so it is kept for good.
    abyss, maze = nested_dtype(200_000), nested_dtype(60, copies=2)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(abyss))
    for dtype in (abyss, maze, nested_dtype(65)):
        with capped_time(), pytest.raises(TypeError, match="nest at most 64"):
            gb.zeros(1, dtype)


def test_the_deepest_dtype_works():
    values = np.arange(3, dtype="u1").view(nested_dtype(64))
    buffer = gb.empty_like(values)
    gb.copy(buffer, values)
    assert_identical(buffer, values)


@pytest.mark.isolated
def test_huge_items_cost_nothing_where_there_are_none():
    cap_memory()
    dtype = np.dtype([("bytes", "u1", 2**31 - 1)])
    assert gb.explain(gb.empty(0, dtype), np.empty(0, dtype)).startswith("nothing")


@pytest.mark.parametrize(
    "view",
    [
        lambda: gb.empty(0, "u1").reshape(0, 2**62),
        lambda: gb.empty((2**59, 0), "u1").view("V1000000"),
    ],
    ids=["reshape", "view"],
)
def test_an_empty_view_is_no_larger_than_a_new_buffer_could_be(view):
    with pytest.raises(ValueError, match="shape"):
        view()


@pytest.mark.parametrize("stride", [2**63 - 1, -(2**63), 2**61])
def test_an_array_whose_span_overflows_is_refused(stride):
    array = as_strided(np.zeros(1, "u1"), (3,), (stride,))
    for pair in itertools.permutations([array, gb.zeros(3, "u1")]):
        with pytest.raises(ValueError, match="spans too many bytes"):
            gb.explain(*pair)


class Interrupted(BaseException):
    pass


def interrupt(*details):
    raise Interrupted


@pytest.mark.isolated
def test_a_signal_interrupts_stack():
    cap_memory()
    signal.signal(signal.SIGVTALRM, interrupt)
    # No Python code runs for these, and all of either would take more than the cap on memory.
    for arrays in (itertools.repeat(1), [range(1000)] * 200_000):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with capped_time(), pytest.raises(Interrupted):
            gb.stack(arrays)
        assert status_bytes("VmHWM") < GiB // 2
