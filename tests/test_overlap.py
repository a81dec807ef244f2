"""Operands that share memory copy as if through a temporary; a dst that overlaps itself cannot."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    HOST_VISIBLE_KINDS,
    PLACES,
    KiB,
    Twin,
    check_copy,
    layouts,
    places,
    shapes,
)

import gpubuf as gb

SHIFTS = {
    "forward": (np.s_[3:], np.s_[:-3]),
    "backward": (np.s_[:-3], np.s_[3:]),
    "reversal": (np.s_[:], np.s_[::-1]),
    "onto itself": (np.s_[:], np.s_[:]),
    "odd from even": (np.s_[1::2], np.s_[::2]),
}
each_shift = pytest.mark.parametrize(("to", "source"), SHIFTS.values(), ids=SHIFTS)


@each_shift
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("size", [10, 300_000])
def test_shifts(place, size, to, source):
    twin = Twin.random(size, "i4", place)
    check_copy(twin[to], twin[source])


@pytest.mark.parametrize("shift", ["forward", "backward", "reversal"])
def test_shifts_of_more_than_the_staging_memory(shift):
    to, source = SHIFTS[shift]
    twin = Twin.of(np.arange(2**24, dtype="i4"), "device")
    check_copy(twin[to], twin[source])


@each_shift
@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_a_buffer_and_its_own_numpy_view(kind, to, source):
    twin = Twin.random(300_000, "i4", kind)
    array = replace(twin, actual=np.asarray(twin.actual))
    check_copy(twin[to], array[source])
    check_copy(array[to], twin[source])


@each_shift
@pytest.mark.parametrize("kind", ["mapped", "managed"])
def test_a_device_view_and_the_numpy_view_of_one_buffer(kind, to, source):
    twin = Twin.random(300_000, "i4", kind)
    on_device = replace(twin, actual=twin.actual.device_view())
    array = replace(twin, actual=np.asarray(twin.actual))
    check_copy(on_device[to], array[source])
    check_copy(array[to], on_device[source])


@pytest.mark.parametrize("place", PLACES)
def test_in_place_reorderings_and_conversions(place):
    twin = Twin.random((300, 300), "i4", place)
    check_copy(twin, twin.transpose())
    check_copy(twin, twin[:, 7])
    check_copy(twin, twin[5, 5, ...])
    check_copy(twin.view(lambda array: array.view(">i4")), twin)
    check_copy(twin, twin.view(lambda array: array.view("i2"))[:, :300])
    check_copy(twin.view(lambda array: array.view("f4")), twin)


@pytest.mark.parametrize("place", ["numpy", "device"])
def test_overlap_in_a_conversion_by_numpy(place):
    twin = Twin.of(np.arange(1_500_000).astype("m8[s]"), place)
    check_copy(twin.view(lambda array: array.view("m8[ms]"))[::-1], twin)


integers = st.sampled_from(["u1", "i2", "i4", ">i4", "u8"]).map(np.dtype)


@settings(max_examples=150)
@given(st.data(), shapes(4 * KiB), integers, st.none() | integers, places)
def test_any_two_layouts_in_one_allocation(data, shape, dtype, other_dtype, place):
    dst_layout = data.draw(layouts(shape, dtype))
    src_layout = data.draw(layouts(shape, dtype if other_dtype is None else other_dtype))
    src = src_layout.twin(place, at_least_bytes=dst_layout.allocation_bytes)
    whole = replace(src, actual=src.whole_actual, model=src.whole_model)
    check_copy(whole.view(dst_layout.carve), src)


def strided_destination(shape, strides, dtype):
    reach = sum(extent * abs(stride) for extent, stride in zip(shape, strides, strict=True))
    raw = Twin.random(2 * reach + 16, "u1", "numpy")
    return raw.view(lambda array: np.ndarray(shape, dtype, array, reach, strides))


def assert_refused(dst, src):
    with pytest.raises(ValueError, match="overlap"):
        gb.copy(dst.actual, src.actual)
    dst.check()


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((5,), (0,)), ((5,), (3,)), ((5, 3), (0, 4)), ((5, 3), (8, -4)), ((400, 300), (1196, 1200))],
    ids=str,
)
def test_a_destination_that_overlaps_itself(kind, shape, strides):
    # In the last case the one collision lies 300 and 299 steps along the two axes.
    assert_refused(strided_destination(shape, strides, "i4"), Twin.random(shape, "i4", kind))


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((3, 2), (8, 12)), ((2, 50), (12, -8)), ((300, 300), (1196, 1200)), ((1, 3), (0, 4))],
    ids=str,
)
def test_a_destination_whose_axes_interleave_without_touching(kind, shape, strides):
    check_copy(strided_destination(shape, strides, "i4"), Twin.random(shape, "i4", kind))


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(-40, 40)), min_size=1, max_size=3),
    st.sampled_from(["u1", "u2", "V3"]),
    places,
)
def test_a_destination_is_refused_exactly_when_two_items_share_a_byte(axes, dtype, src_place):
    shape, strides = zip(*axes, strict=True)
    dst, src = strided_destination(shape, strides, dtype), Twin.random(shape, dtype, src_place)
    starts = np.sort(np.dot(strides, np.indices(shape).reshape(len(shape), -1)))
    if (np.diff(starts) < dst.model.itemsize).any():
        assert_refused(dst, src)
    else:
        check_copy(dst, src)
