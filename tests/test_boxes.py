"""Boxes of one to three axes between every pair of places, with nothing written around them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import (
    HOST_VISIBLE_KINDS,
    PLACES,
    Twin,
    assert_identical,
    check_copy,
    packed,
    random_array,
)

import gpubuf as gb

each_dst_place = pytest.mark.parametrize("dst_place", PLACES)
each_src_place = pytest.mark.parametrize("src_place", PLACES)


def box_in(place, shape, dtype, *, margin, row_gap):
    """A box `margin` items from every face of a padded allocation."""
    outer = packed([extent + 2 * margin for extent in shape], dtype, row_gap=row_gap)
    return outer.twin(place)[tuple(slice(margin, margin + extent) for extent in shape)]


@each_dst_place
@each_src_place
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1001,), "u1"),
        ((100_003,), "u4"),
        ((37, 53), "u2"),
        ((2000, 1), "u4"),
        ((150, 2051), "u1"),
        ((5, 6, 7), "u8"),
        ((9, 33, 300), "u4"),
    ],
    ids=str,
)
def test_boxes_with_their_own_pitches(dst_place, src_place, shape, dtype):
    dst_box = box_in(dst_place, shape, dtype, margin=1, row_gap=24)
    src_box = box_in(src_place, shape, dtype, margin=3, row_gap=8)
    check_copy(dst_box, src_box)
    check_copy(dst_box, Twin.random(shape, dtype, src_place))
    check_copy(Twin.random(shape, dtype, dst_place), src_box)
    check_copy(Twin.random(shape, dtype, dst_place), Twin.random(shape, dtype, src_place))


@each_dst_place
@each_src_place
def test_equal_layouts_are_not_copied_as_one_run(dst_place, src_place):
    dst, src = (Twin.random((7, 9), "i2", place)[1:6:2, 2:6] for place in (dst_place, src_place))
    check_copy(dst, src)


@each_src_place
@pytest.mark.parametrize("index", [np.s_[1:5, 2:5, 3:9], np.s_[:, ::2, :]], ids=str)
def test_planes_lie_as_far_apart_as_in_the_allocation(kind, src_place, index):
    volume = Twin.random((6, 7, 11), "f4", kind, pitched=True)[index]
    other = Twin.random(volume.model.shape, "f4", src_place)
    check_copy(volume, other)
    volume.actual[1:] = volume.model[1:] = 0.5
    volume.check()
    check_copy(other, volume)


@pytest.mark.parametrize(
    ("kind", "on_device"),
    [*((kind, False) for kind in HOST_VISIBLE_KINDS), ("mapped", True), ("managed", True)],
)
def test_the_padding_of_a_pitched_buffer_is_never_written(kind, on_device):
    buffer = gb.empty((7, 9), "u1", kind=kind, pitched=True)
    padding = as_strided(np.asarray(buffer), (6, buffer.pitch))[:, 9:]
    padding[...] = sentinels = random_array(padding.shape, "u1")
    dst = buffer.device_view() if on_device else buffer
    dst.fill(0)
    for src_kind in ("device", "pinned", "host"):
        gb.copy(dst, gb.zeros((7, 9), "u1", kind=src_kind, pitched=True))
    assert_identical(padding, sentinels)


@pytest.mark.parametrize("stride", [0, 4, -4, 2**40])
def test_the_stride_of_an_axis_of_length_one_means_nothing(kind, stride):
    def restride(array):
        return as_strided(array, (1, 4, 1, 6), (stride, 24, stride, 4))

    array = Twin.random(24, "i4", "numpy").view(restride)
    check_copy(Twin.random((1, 4, 1, 6), "i4", kind), array)
    check_copy(array, Twin.random((1, 4, 1, 6), "i4", kind))


@each_dst_place
@each_src_place
def test_an_empty_copy_writes_nothing(dst_place, src_place):
    dst = Twin.random((4, 6), "i4", dst_place)[::-1, 3:3]
    check_copy(dst, Twin.random((0, 8), "i2", src_place).transpose()[::2])
    check_copy(dst, Twin.random((4, 1), "i4", src_place))
