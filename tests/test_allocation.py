"""The functions that make a Buffer, and the placement keywords that they share."""

import numpy as np
import pytest
from offers import DLPackOf
from support import MiB, assert_identical, random_array

import gpubuf as gb

SHAPE = (3, 5, 7)
ZEROS = np.zeros(SHAPE, "f4")
ONES = np.ones(SHAPE, "f4")
MAKERS = {
    "empty": lambda **placement: gb.empty(SHAPE, "f4", **placement),
    "zeros": lambda **placement: gb.zeros(SHAPE, "f4", **placement),
    "full": lambda **placement: gb.full(SHAPE, 1, "f4", **placement),
    "empty_like": lambda **placement: gb.empty_like(ONES, **placement),
    "from_numpy": lambda **placement: gb.from_numpy(ONES, **placement),
    "stack": lambda **placement: gb.stack(list(ONES), **placement),
    "copy": lambda **placement: gb.from_numpy(ONES).copy(**placement),
}


def test_attributes(kind):
    buffer = gb.empty(SHAPE, "i2", kind=kind)
    assert isinstance(buffer, gb.Buffer)
    assert (buffer.shape, buffer.strides, buffer.dtype) == (SHAPE, (70, 14, 2), np.dtype("i2"))
    assert (buffer.ndim, buffer.size, buffer.itemsize, buffer.nbytes) == (3, 105, 2, 210)
    assert (buffer.c_contiguous, buffer.f_contiguous) == (True, False)
    assert (buffer.kind, buffer.label, buffer.readonly) == (kind, None, False)


@pytest.mark.parametrize("name", ["shape", "strides", "dtype", "kind", "ptr", "pitch"])
def test_attributes_cannot_be_set(name):
    buffer = gb.empty(3)
    with pytest.raises(AttributeError):
        setattr(buffer, name, getattr(buffer, name))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_default_placement(make):
    buffer = make()
    assert (buffer.kind, buffer.device) == ("device", gb.devices()[0].device)
    assert (buffer.shape, buffer.strides, buffer.dtype) == (SHAPE, ONES.strides, ONES.dtype)
    assert buffer.ptr % 256 == 0


@pytest.mark.parametrize("name", MAKERS)
def test_every_maker_takes_every_keyword(name, kind):
    buffer = MAKERS[name](
        kind=kind,
        device=None,
        order="F",
        pitched=True,
        pitch_axis=2,
        align=128,
        align_offset=8,
        label="état",
        shareable=False,
    )
    assert (buffer.kind, buffer.label, buffer.strides) == (kind, "état", (4, 12, 128))
    assert (buffer.ptr + 8) % 128 == 0
    if not name.startswith("empty"):
        assert_identical(buffer, ZEROS if name == "zeros" else ONES)


def test_none_means_the_default():
    keywords = ["kind", "device", "order", "pitch", "pitch_axis", "align", "align_offset", "label"]
    buffer = gb.empty((2, 3), None, **dict.fromkeys(keywords))
    assert (buffer.kind, buffer.dtype, buffer.strides) == ("device", np.float64, (24, 8))


def test_shareable_memory_holds_data():
    values = random_array((30, 50), "i4")
    assert_identical(gb.from_numpy(values, shareable=True, pitched=True), values)


@pytest.mark.parametrize(
    "shape", [5, np.int8(5), (), [2, 3], (np.uint64(2), 3), np.array([2, 3]), range(1, 4)], ids=repr
)
def test_spellings_of_a_shape(shape):
    assert gb.empty(shape).shape == np.empty(shape).shape


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (4, 1), (2, 3, 4), (2, 1, 4)], ids=str)
def test_order_is_as_in_numpy(shape, order):
    buffer, array = gb.empty(shape, "f4", order=order), np.empty(shape, "f4", order=order)
    assert buffer.strides == array.strides
    assert buffer.c_contiguous == array.flags.c_contiguous
    assert buffer.f_contiguous == array.flags.f_contiguous


@pytest.mark.parametrize("nbytes", [1, 5000, 3 * MiB])
def test_every_alignment(kind, nbytes):
    for align in (2**power for power in (0, 1, 4, 8, 9, 12, 16, 21)):
        for offset in {0, align // 2, align - 1}:
            buffer = gb.full(nbytes, 7, "u1", kind=kind, align=align, align_offset=offset)
            assert (buffer.ptr + offset) % align == 0
            assert buffer[-1].item() == 7


def test_live_buffers_share_no_memory(kind):
    sizes = [1, 255, 256, 257, 511, 513, 4096, 4097, 70_001, MiB + 1] * 3
    buffers = [
        gb.full(size, index, "u1", kind=kind, align=1024, align_offset=index)
        for index, size in enumerate(sizes)
    ]
    for index, buffer in enumerate(buffers):
        assert_identical(buffer, np.full(sizes[index], index, "u1"))


@pytest.mark.parametrize("pitched", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (700, 3001)], ids=str)
def test_zeros_clears_recycled_memory(kind, shape, pitched):
    for _ in range(3):
        gb.full(shape, 255, "u1", kind=kind, pitched=pitched)
        assert_identical(gb.zeros(shape, "u1", kind=kind, pitched=pitched), np.zeros(shape, "u1"))


@pytest.mark.parametrize("dtype", [None, "?", "U3", "S2", "M8[s]", "i2,f8"])
def test_zeros_of_any_dtype(dtype):
    assert_identical(gb.zeros(4, dtype), np.zeros(4, dtype))


@pytest.mark.parametrize(
    "value",
    [True, 3, 2.5, 1j, np.float16(2), "text", b"xy", [1, 2, 3], np.ones((2, 1), "i2")],
    ids=repr,
)
def test_full_infers_the_dtype_and_broadcasts(value):
    assert_identical(gb.full((2, 3), value), np.full((2, 3), value))


def test_full_takes_a_buffer():
    row = random_array(3, "i2")
    assert_identical(gb.full((2, 3), gb.from_numpy(row)), np.full((2, 3), row))


@pytest.mark.parametrize("source", [[[1, 2], [3, 4]], 2.5, np.int8(3), np.eye(3).T[::2]], ids=repr)
def test_from_numpy_and_empty_like_take_array_likes(source):
    expected = np.asarray(source)
    assert_identical(gb.from_numpy(source), expected)
    like = gb.empty_like(source)
    assert (like.shape, like.dtype, like.c_contiguous) == (expected.shape, expected.dtype, True)


def test_from_numpy_copies(kind):
    values = np.arange(5)
    buffer = gb.from_numpy(values, kind=kind)
    values[:] = 0
    assert_identical(buffer, np.arange(5))


@pytest.mark.parametrize("derive", [gb.empty_like, gb.Buffer.copy], ids=["empty_like", "copy"])
def test_only_kind_and_device_are_inherited(derive, kind):
    original = gb.zeros(SHAPE, "f4", kind=kind, order="F", pitched=True, label="original")
    derived = derive(original)
    assert (derived.kind, derived.device) == (kind, original.device)
    assert (derived.shape, derived.dtype, derived.strides) == (SHAPE, ONES.dtype, ONES.strides)
    assert derived.label is None


def test_empty_like_takes_another_dtype():
    assert gb.empty_like(gb.empty(SHAPE), "u1").strides == (35, 7, 1)


def test_copy_of_a_view_is_independent(kind):
    values = random_array((6, 8), "i4")
    original = gb.from_numpy(values, kind=kind)
    duplicate = original[::-2, 1:].copy()
    original.fill(0)
    assert_identical(duplicate, values[::-2, 1:])


@pytest.mark.parametrize("pitched", [False, True])
@pytest.mark.parametrize("shape", [(0,), (4, 0), (0, 4), (3, 0, 2), ()], ids=str)
def test_empty_and_zero_dimensional_buffers(kind, shape, pitched):
    buffer = gb.empty(shape, "f4", kind=kind, pitched=pitched)
    assert buffer.pitch == gb.zeros(shape, "f4", kind=kind, pitched=pitched).pitch
    assert (buffer.c_contiguous, buffer.f_contiguous) == (True, True)
    buffer.fill(3)
    assert_identical(buffer, np.full(shape, 3, "f4"))
    gb.copy(buffer, np.full(shape, 4, "f8"))
    assert_identical(buffer.copy(), np.full(shape, 4, "f4"))
    with buffer.map() as mapped:
        assert_identical(mapped, np.full(shape, 4, "f4"))
    assert_identical(gb.from_dlpack(DLPackOf(buffer)), np.full(shape, 4, "f4"))
    if kind != "device":
        assert memoryview(buffer).shape == shape


def test_trim_spares_live_buffers(kind):
    values = random_array(1000, "i8")
    neighbours = [gb.from_numpy(values, kind=kind) for _ in range(5)]
    survivor = neighbours[2]
    del neighbours
    gb.trim()
    gb.zeros(1000, "i8", kind=kind)
    assert_identical(survivor, values)


def test_repr_shows_the_metadata_and_no_data(kind):
    buffer = gb.full((3, 5), 1234.5, "f4", kind=kind, label="frame")
    text = repr(buffer)
    for part in ("(3, 5)", "float32", kind, buffer.device, "frame"):
        assert part in text
    assert "1234.5" not in text
