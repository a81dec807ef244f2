"""Pitched allocation, and the pitch metadata of buffers and their views."""

import numpy as np
import pytest
from support import assert_identical, random_array

import gpubuf as gb


@pytest.mark.parametrize(
    ("shape", "placement", "strides", "pitch_axis", "slice_pitch"),
    [
        ((7, 11), {}, (44, 4), 0, 308),
        ((7, 11), {"pitched": True}, (512, 4), 0, 7 * 512),
        ((7, 128), {"pitched": True}, (512, 4), 0, 7 * 512),
        ((7, 129), {"pitched": True}, (1024, 4), 0, 7 * 1024),
        ((7, 11), {"pitched": True, "align": 32}, (64, 4), 0, 7 * 64),
        ((7, 11), {"pitched": True, "align": 1}, (44, 4), 0, 308),
        ((7, 11), {"align": 1024}, (44, 4), 0, 308),
        ((7, 11), {"pitch": 44}, (44, 4), 0, 308),
        ((7, 11), {"pitch": np.int16(52)}, (52, 4), 0, 7 * 52),
        ((7, 11), {"pitched": True, "order": "F"}, (4, 512), 1, 11 * 512),
        ((6, 7, 11), {}, (308, 44, 4), 1, 308),
        ((6, 7, 11), {"pitched": True}, (7 * 512, 512, 4), 1, 7 * 512),
        ((6, 7, 11), {"pitched": True, "order": "F"}, (4, 512, 7 * 512), 1, 7 * 512),
        ((6, 7, 3), {"pitched": True, "pitch_axis": 0}, (512, 12, 4), 0, 6 * 512),
        ((6, 7, 3), {"pitch": 100, "pitch_axis": -3}, (100, 12, 4), 0, 600),
        ((6, 7, 3), {"pitch_axis": 0}, (84, 12, 4), 0, 6 * 84),
        ((2, 6, 7, 3), {"pitched": True, "pitch_axis": 1}, (6 * 512, 512, 12, 4), 1, 6 * 512),
        ((2, 6, 7, 3), {"pitch": 16}, (672, 112, 16, 4), 2, 112),
    ],
    ids=str,
)
def test_pitch_of_a_new_buffer(shape, placement, strides, pitch_axis, slice_pitch):
    values = random_array(shape, "f4")
    buffer = gb.from_numpy(values, **placement)
    assert (buffer.strides, buffer.pitch_axis) == (strides, pitch_axis)
    assert (buffer.pitch, buffer.slice_pitch) == (strides[pitch_axis], slice_pitch)
    assert buffer.nbytes == values.nbytes
    assert buffer.c_contiguous == (strides == values.strides)
    assert_identical(buffer, values)


@pytest.mark.parametrize("shape", [(), (11,)], ids=str)
def test_below_two_axes_pitched_only_aligns(kind, shape):
    buffers = [gb.empty(shape, "f4", kind=kind, pitched=True) for _ in range(4)]
    for buffer in buffers:
        assert (buffer.pitch_axis, buffer.pitch) == (None, buffer.nbytes)
        assert buffer.c_contiguous
        assert buffer.ptr % 512 == 0


def test_every_pitched_row_is_aligned(kind):
    buffer = gb.empty((2, 3, 130), "f4", kind=kind, pitched=True)
    assert {row.ptr % 512 for plane in buffer for row in plane} == {0}


def test_align_offset_aligns_each_rows_first_interior_cell(kind):
    buffer = gb.empty((2, 3, 34), "f8", kind=kind, pitched=True, align=128, align_offset=16)
    assert {row[2:].ptr % 128 for plane in buffer for row in plane} == {0}


@pytest.mark.parametrize(
    ("take", "pitch_axis", "pitch"),
    [
        pytest.param(lambda image: image[1:4, 2:5], 0, 512, id="crop"),
        pytest.param(lambda image: image[::2], 0, 1024, id="step"),
        pytest.param(lambda image: image[::-1], 0, -512, id="flip"),
        pytest.param(lambda image: image[None], 1, 512, id="new axis"),
        pytest.param(lambda image: image[..., 1], 0, 512, id="channel"),
        pytest.param(lambda image: image.T, 2, 512, id="T"),
        pytest.param(lambda image: image.transpose(2, 0, 1), 1, 512, id="transpose"),
        pytest.param(lambda image: image.view("u1"), 0, 512, id="view"),
        pytest.param(lambda image: image.reshape(6, 21), 0, 512, id="reshape"),
        pytest.param(lambda image: image[2], 0, 6, id="lost"),
        pytest.param(lambda image: image[2].T, 1, 6, id="lost, transposed"),
        pytest.param(lambda image: image[:, 0, 0], None, 12, id="one axis"),
    ],
)
def test_a_view_keeps_its_pitch_axis_while_it_survives(take, pitch_axis, pitch):
    view = take(gb.empty((6, 7, 3), "u2", pitched=True, pitch_axis=0))
    assert (view.pitch_axis, view.pitch) == (pitch_axis, pitch)


def test_slice_pitch_of_a_box_is_the_allocations():
    assert gb.empty((6, 7, 11), "f4", pitched=True)[1:5, 2:5, 3:9].slice_pitch == 7 * 512


@pytest.mark.parametrize(
    ("shape", "placement", "index", "pitch", "xsize", "ysize"),
    [
        ((11,), {}, ..., 44, 44, 1),
        ((7, 11), {}, ..., 44, 44, 7),
        ((7, 11), {"pitched": True}, ..., 512, 44, 7),
        ((7, 11), {"pitched": True}, np.s_[:, 3:9], 512, 24, 7),
        ((7, 11), {"pitched": True}, np.s_[2:5, 3:9], 512, 24, 7),
        ((7, 11), {"pitched": True, "order": "F"}, ..., 512, 28, 11),
        ((6, 7, 11), {"pitched": True}, ..., 512, 44, 7),
        ((6, 7, 11), {"pitched": True}, np.s_[1:5, 2:5, 3:9], 512, 24, 7),
        ((6, 7, 11), {"pitched": True}, 2, 512, 44, 7),
        ((6, 7, 3), {"pitched": True, "pitch_axis": 0}, ..., 512, 84, 6),
        ((6, 7, 3), {"pitched": True, "pitch_axis": 0}, np.s_[:, 1:3], 512, 24, 6),
    ],
    ids=str,
)
def test_pitched_ptr(shape, placement, index, pitch, xsize, ysize):
    view = gb.empty(shape, "f4", **placement)[index]
    described = view.pitched_ptr
    assert isinstance(described, gb.PitchedPtr)
    assert described == (view.ptr, pitch, xsize, ysize)
    assert described == (described.ptr, described.pitch, described.xsize, described.ysize)


@pytest.mark.parametrize(
    "index",
    [np.s_[..., ::2], np.s_[..., ::-1], np.s_[:, ::-1], np.s_[::-1], np.s_[:, ::2], np.s_[0, :, 0]],
    ids=str,
)
def test_pitched_ptr_refuses_what_it_cannot_describe(index):
    view = gb.empty((6, 7, 11), "f4", pitched=True)[index]
    with pytest.raises(ValueError, match="strides"):
        _ = view.pitched_ptr
