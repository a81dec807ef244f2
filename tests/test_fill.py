"""fill writes one value to every item of any view, and nothing else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PLACES, WORDS, KiB, Twin, layouts, random_array, shapes

import gpubuf as gb


def check_fill(twin, value):
    assert twin.actual.fill(value) is None
    twin.model.fill(value)
    twin.check()


@settings(max_examples=200)
@given(
    st.data(),
    shapes(32 * KiB),
    st.sampled_from([*WORDS, ">u4", "V3", "V6", "V12", "V32"]).map(np.dtype),
    st.sampled_from(["device"] * 4 + [place for place in PLACES if place != "numpy"]),
    st.booleans(),
)
def test_any_layout(data, shape, dtype, kind, zero):
    value = np.zeros((), dtype) if zero else random_array((), dtype)
    check_fill(data.draw(layouts(shape, dtype)).twin(kind), value[()])


@pytest.mark.parametrize("dtype", ["u1", "u4", "c16", "V3"])
@pytest.mark.parametrize(
    "index", [..., np.s_[1:-1, 1:-1, 1:-1], np.s_[:, ::2, ::-3], np.s_[..., 1]], ids=str
)
def test_large_views(kind, dtype, index):
    twin = Twin.random((34, 66, 520 // np.dtype(dtype).itemsize), dtype, kind)
    check_fill(twin[index], random_array((), dtype)[()])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("?", 2),
        ("i2", -1),
        ("i2", 0x0101),
        ("i4", 2.9),
        ("u8", 2**64 - 1),
        ("i8", 2**32 + 1),
        ("f2", 0.1),
        ("f4", -0.0),
        ("f8", np.inf),
        (">f8", 1.5),
        ("c8", 1 - 2j),
        ("f4", np.array(3, "i8")),
        ("S5", b"ab"),
        ("U3", "é"),
        ("M8[s]", np.datetime64("2024-02-29")),
        ("i2,f8", (1, 2.5)),
    ],
    ids=str,
)
def test_values_convert_as_in_numpy(kind, dtype, value):
    check_fill(Twin.random(37, dtype, kind), value)


def test_the_value_may_be_an_element_of_the_buffer(kind):
    twin = Twin.random(1000, "i4", kind)
    twin.actual.fill(twin.actual[500])
    twin.model.fill(twin.model[500])
    twin.check()


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (256, OverflowError),
        ([1, 2, 3], (TypeError, ValueError)),
        ("x", ValueError),
        (None, TypeError),
    ],
    ids=str,
)
def test_a_bad_value_writes_nothing(value, error):
    twin = Twin.random(3, "u1", "device")
    with pytest.raises(error):
        twin.actual.fill(value)
    twin.check()


def test_an_empty_view_is_left_alone(kind):
    check_fill(Twin.random((4, 6), "u1", kind)[:, 3:3], 0)


def test_fill_needs_a_value():
    with pytest.raises(TypeError):
        gb.empty(3).fill()
