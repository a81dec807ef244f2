"""copy gives NumPy's result for random shapes, layouts, dtypes and places, and writes no more."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    BFLOAT16,
    NUMBERS,
    WORDS,
    KiB,
    MiB,
    Twin,
    check_copy,
    layouts,
    places,
    shapes,
    tileable,
)

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

FOREIGN_NUMBERS = [n.newbyteorder() for n in NUMBERS if n.itemsize > 1 and n != BFLOAT16]
numbers = st.sampled_from([*NUMBERS, *NUMBERS, *FOREIGN_NUMBERS])
opaque_items = st.sampled_from([*WORDS, *WORDS, "u1", "u2", "V3", "S5", "V6", "V12", "V48", "V100"])
plain_copies = opaque_items.map(lambda name: (np.dtype(name), np.dtype(name)))
word_copies = plain_copies.filter(lambda dtypes: dtypes[0].itemsize <= 16)
conversions = st.tuples(numbers, numbers)
plain_and_converting = pytest.mark.parametrize(
    "dtype_pairs", [plain_copies, conversions], ids=["plain", "converting"]
)


def share_of_the_profile(share, at_least):
    """Lets a test grow with the Hypothesis profile, which asks for thousands of cases on a GPU."""
    return settings(max_examples=max(at_least, int(share * settings().max_examples)))


@st.composite
def layout_pairs(draw, dtype_pairs, sizes_in_bytes):
    """The layouts of a dst and of a src that broadcasts to it."""
    dst_dtype, src_dtype = draw(dtype_pairs)
    max_size = draw(st.sampled_from(sizes_in_bytes)) // max(dst_dtype.itemsize, src_dtype.itemsize)
    shape = src_shape = draw(shapes(max_size))
    if draw(st.sampled_from([False] * 5 + [True])):
        kept = shape[draw(st.integers(0, len(shape))) :]
        src_shape = tuple(draw(st.sampled_from([extent, 1])) for extent in kept)
    return draw(layouts(shape, dst_dtype)), draw(layouts(src_shape, src_dtype))


@plain_and_converting
@pytest.mark.parametrize(
    ("sizes_in_bytes", "at_least", "share"),
    [
        pytest.param([16 * KiB, 200, 2 * KiB, 100 * KiB], 300, 1 / 3, id="small"),
        pytest.param([300 * KiB, MiB], 60, 1 / 15, id="medium"),
        pytest.param([3 * MiB, 6 * MiB], 15, 1 / 100, id="large"),
    ],
)
def test_any_layout_to_any_layout(dtype_pairs, sizes_in_bytes, at_least, share):
    @share_of_the_profile(share, at_least)
    @given(layout_pairs(dtype_pairs, sizes_in_bytes), places, places)
    def check(pair, dst_place, src_place):
        dst, src = pair
        check_copy(dst.twin(dst_place), src.twin(src_place))

    check()


@pytest.mark.backends("fake", "gpu")
@pytest.mark.parametrize("dtype_pairs", [word_copies, conversions], ids=["plain", "converting"])
def test_transposes_on_the_device(dtype_pairs):
    """The tile kernels have the most geometry to get wrong, and few cases above reach them."""
    planes = shapes(200_000).filter(lambda shape: len(shape) > 1)

    @share_of_the_profile(1 / 10, at_least=60)
    @given(st.data(), dtype_pairs, planes)
    def check(data, dtypes, shape):
        axes = data.draw(st.permutations(range(len(shape))).filter(lambda p: p != sorted(p)))
        shape, axes = tileable(shape, axes)
        dst = data.draw(layouts(tuple(shape[axis] for axis in axes), dtypes[0]))
        src = data.draw(layouts(shape, dtypes[1]))
        check_copy(dst.twin("device"), src.twin("device").transpose(axes))

    check()


@pytest.mark.backends("fake", "gpu")
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_dense_transposes_of_items_that_share_words(dtype):
    """Only dense arrays are moved several items to a word, and a few shapes in 100 are awkward."""
    random = np.random.default_rng(0)
    extents = [2, 3, 4, 5, 6, 8, 12, 13, 20, 33, 64, 127, 129]
    drawn = (random.choice(extents, random.integers(3, 7)) for _ in itertools.count())
    planes = (tuple(shape) for shape in drawn if 4096 < shape.prod() < 600_000)
    for plane in itertools.islice(planes, 600):
        shape, axes = tileable(plane, random.permutation(len(plane)))
        src = Twin.random(shape, dtype, "device").transpose(*axes)
        check_copy(Twin.random(src.model.shape, dtype, "device"), src)


@settings(max_examples=150)
@given(st.data(), shapes(5000), st.sampled_from(["u1", "i2", "u4", "i8"]), numbers, places)
def test_source_with_arbitrary_strides(data, shape, src_dtype, dst_dtype, dst_place):
    """Sources whose axes do not nest: zero strides, sliding windows, items that share bytes."""
    strides = [data.draw(st.sampled_from([0, 8]) | st.integers(-40, 40)) for _ in shape]
    reach = 40 * sum(shape)
    raw = Twin.random(2 * reach + 8, "u1", "numpy")
    src = raw.view(lambda array: np.ndarray(shape, src_dtype, array, reach, strides))
    check_copy(data.draw(layouts(shape, dst_dtype)).twin(dst_place), src)
