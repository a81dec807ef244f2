"""The smallest copies that reach every kernel and variant, for sanitizers."""

import numpy as np
import pytest
from support import (
    DIRECTIONS,
    NUMBERS,
    WORDS,
    Twin,
    check_copy,
    check_copy_many,
    packed,
    random_array,
    tileable,
)

import gpubuf as gb

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

each_word = pytest.mark.parametrize("dtype", WORDS)


def on_device(shape, dtype, **spacing):
    return packed(shape, dtype, **spacing).twin("device")


def exactly_sized(shape, dtype):
    """With no guard bytes and in no pool, so that a sanitizer sees an access past its end."""
    return Twin.random(shape, dtype, "device", shareable=True)


@pytest.mark.parametrize("src_start", range(16))
@pytest.mark.parametrize("dst_start", [0, 5])
def test_rows_at_every_relative_alignment(dst_start, src_start):
    dst = on_device((9, 1000), "u1", start=dst_start, row_gap=24)
    check_copy(dst, on_device((9, 1000), "u1", start=src_start, row_gap=8))


@pytest.mark.parametrize("row_bytes", [2, 15, 16, 17, 31, 33, 63, 64, 65, 129, 255, 20_001])
def test_rows_whose_alignment_changes_from_row_to_row(row_bytes):
    dst = on_device((3, 19, row_bytes), "u1", start=1, row_gap=3)
    check_copy(dst[::-1], exactly_sized((3, 20, row_bytes + 5), "u1")[:, 1:, 5:])


@each_word
@pytest.mark.parametrize("step", [-1, 2, -3])
def test_words_at_a_step(dtype, step):
    stepped = exactly_sized((7, 3001), dtype)[:, ::step]
    check_copy(exactly_sized(stepped.model.shape, dtype), stepped)
    check_copy(stepped, exactly_sized(stepped.model.shape, dtype))


@pytest.mark.parametrize(("dst_dtype", "src_dtype"), [("u1", "u1"), ("u8", "u8"), ("f4", "i2")])
@pytest.mark.parametrize(
    "shape", [(1,), (7,), (257,), (289,), (2047,), (33, 8), (67, 129), (9, 3, 5), (2,) * 9], ids=str
)
def test_units_that_the_threads_cannot_share_evenly(dst_dtype, src_dtype, shape):
    every_second = (slice(None, None, 2),) * len(shape)
    dst = exactly_sized(tuple(2 * extent - 1 for extent in shape), dst_dtype)[every_second]
    check_copy(dst, exactly_sized(shape, src_dtype))


@pytest.mark.parametrize("start", [1, 2, 4, 8])
@pytest.mark.parametrize("dtype", ["u8", "c16", "V3", "V12", "V48"])
def test_items_made_of_smaller_words(dtype, start):
    check_copy(on_device((37, 41), dtype, start=start)[:, ::-1], on_device((37, 41), dtype))
    check_copy(on_device((41, 37), dtype), on_device((37, 41), dtype, start=start).transpose())


@each_word
@pytest.mark.parametrize("src_shape", [(), (300,), (50, 1)], ids=str)
def test_broadcasts(dtype, src_shape):
    check_copy(exactly_sized((50, 300), dtype), exactly_sized(src_shape, dtype))


def check_tiled_copy(dst, src):
    assert dst.actual.device == "cpu" or "transposing" in gb.explain(dst.actual, src.actual)
    check_copy(dst, src)


def check_transpose(dst_dtype, src_dtype, shape, axes):
    shape, axes = tileable(shape, axes)
    src = exactly_sized(shape, src_dtype).transpose(axes)
    check_tiled_copy(exactly_sized(src.model.shape, dst_dtype), src)


TRANSPOSES = [
    ((256, 128), (1, 0)),
    ((132, 260), (1, 0)),
    ((131, 257), (1, 0)),
    ((6, 3, 6, 127), (0, 3, 2, 1)),
    ((33, 2, 33, 2), (1, 3, 0, 2)),
    ((2, 5, 129, 13), (0, 1, 3, 2)),
    ((17, 13), (1, 0)),
    ((4000, 2), (1, 0)),
    ((2, 8192, 3), (0, 2, 1)),
    ((2, 3, 8192), (0, 2, 1)),
    ((5003, 3), (1, 0)),
    ((3, 5003), (1, 0)),
    ((4, 6000), (1, 0)),
    ((1024, 19), (1, 0)),
    ((19, 1021), (1, 0)),
    ((20, 33, 36), (2, 1, 0)),
    ((5, 6, 7, 8, 9), (3, 0, 4, 2, 1)),
    ((2,) * 15, tuple(range(15))[::-1]),
]


@each_word
@pytest.mark.parametrize(("shape", "axes"), TRANSPOSES, ids=str)
def test_tiles(dtype, shape, axes):
    check_transpose(dtype, dtype, shape, axes)


@each_word
@pytest.mark.parametrize(
    "index", [np.s_[4:-4, 4:-4], np.s_[1:-3, 1:-3], np.s_[::-1, ::-1], np.s_[::2, ::2]], ids=str
)
def test_tiles_of_views(dtype, index):
    side = 736 * abs(index[0].step or 1)
    view = exactly_sized((side, side + 64), dtype)[index].transpose()
    check_tiled_copy(exactly_sized(view.model.shape, dtype), view)
    check_tiled_copy(view, exactly_sized(view.model.shape, dtype))


# Each number type once as the source and once as the destination, then in the other byte order.
CONVERSIONS = [
    *zip(NUMBERS, NUMBERS[4:] + NUMBERS[:4], strict=True),
    *[("f4", "u1"), ("f4", "f8"), ("f4", ">f4"), (">i2", "f8"), (">c16", ">c8")],
]
each_conversion = pytest.mark.parametrize(("dst_dtype", "src_dtype"), CONVERSIONS, ids=str)


@each_conversion
@pytest.mark.parametrize("start", [0, 1], ids=["aligned", "unaligned"])
def test_converted_items(dst_dtype, src_dtype, start):
    check_copy(on_device((5003,), dst_dtype, start=start), exactly_sized(5003, src_dtype))
    check_copy(
        exactly_sized((7, 300), dst_dtype), on_device((7, 600), src_dtype, start=start)[:, ::-2]
    )


@each_conversion
def test_converted_runs(dst_dtype, src_dtype):
    check_copy(exactly_sized(5008, dst_dtype), exactly_sized(5008, src_dtype))
    check_copy(on_device((9, 320), dst_dtype)[:, 16:-16], exactly_sized((9, 288), src_dtype))


def test_a_long_conversion_with_an_odd_end():
    check_copy(exactly_sized(2**21 + 13, "f4"), exactly_sized(2**21 + 13, "u1"))


@each_conversion
def test_a_bundle_of_converted_runs(dst_dtype, src_dtype):
    pairs = [(exactly_sized(n, dst_dtype), exactly_sized(n, src_dtype)) for n in (16, 9008, 304)]
    check_copy_many(pairs)


@each_conversion
@pytest.mark.parametrize("shape", [(131, 140), (4001, 3), (3, 4001)], ids=str)
def test_converted_tiles(dst_dtype, src_dtype, shape):
    check_transpose(dst_dtype, src_dtype, shape, (1, 0))


@pytest.mark.parametrize("dtype", [*WORDS, "V3"])
@pytest.mark.parametrize("start", [0, 3], ids=["aligned", "unaligned"])
@pytest.mark.parametrize("index", [..., np.s_[1:-1, 1:-1], np.s_[:, ::2], np.s_[:, 2:5]], ids=str)
def test_fills(dtype, start, index):
    dst = on_device((19, 301), dtype, start=start)[index]
    dst.actual[...] = dst.model[...] = random_array((), dtype)
    dst.check()


@pytest.mark.parametrize(
    ("dst_dtype", "src_dtype"), [*zip(WORDS, WORDS, strict=True), ("f4", "u1"), (">i2", "f8")]
)
@pytest.mark.parametrize(
    "index", [..., np.s_[1:, 1:, 1:], np.s_[::-1, ::2, ::-3], np.s_[0, 0, :1]], ids=str
)
@pytest.mark.parametrize("way", ["upload", "download", "device"])
def test_batches_and_bundles(dst_dtype, src_dtype, index, way):
    shape = (12, 4, 6, 101)
    dst, src = (
        exactly_sized(shape, dtype) if place == "device" else Twin.random(shape, dtype, place)
        for dtype, place in zip((dst_dtype, src_dtype), DIRECTIONS[way], strict=True)
    )
    check_copy_many([(dst[5 * piece % 12][index], src[piece][index]) for piece in range(12)])
