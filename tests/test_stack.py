"""stack gives np.stack's result in a new Buffer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PLACES, assert_identical, layouts, put, random_array, shapes

import gpubuf as gb


@pytest.mark.parametrize("pitched", [False, True])
@pytest.mark.parametrize(
    ("count", "shape"),
    [(1, (5,)), (3, ()), (4, (0, 2)), (1000, (33,)), (20, (17, 9, 3)), (3, (300, 301))],
    ids=str,
)
def test_arrays_of_one_shape(kind, count, shape, pitched):
    arrays = [random_array(shape, "i4") for _ in range(count)]
    assert_identical(gb.stack(arrays, kind=kind, pitched=pitched), np.stack(arrays))


@pytest.mark.parametrize("order", ["C", "F"])
def test_views_from_every_place(kind, order):
    arrays = [random_array((8, 6), "i2") for _ in PLACES]
    views = (put(array, place).T[::-2] for array, place in zip(arrays, PLACES, strict=True))
    expected = np.stack([array.T[::-2] for array in arrays])
    assert_identical(gb.stack(views, kind=kind, order=order), expected)


@pytest.mark.parametrize(
    "dtypes", [("u1", "i1"), ("i4", "f4", "?"), ("f2", "c8"), ("S2", "S5"), (">i4", ">i4")], ids=str
)
def test_dtypes_are_promoted(dtypes):
    arrays = [random_array(7, dtype) for dtype in dtypes]
    assert_identical(gb.stack(arrays), np.stack(arrays))


@pytest.mark.parametrize("arrays", [[[1, 2], (3.5, 4)], [1, 2, 3], np.eye(3)], ids=str)
def test_array_likes(arrays):
    assert_identical(gb.stack(arrays), np.stack(arrays))


def test_dtype_converts_within_a_kind():
    arrays = [random_array(7, "f8"), random_array(7, "u1")]
    assert_identical(gb.stack(arrays, "f2"), np.stack(arrays, dtype="f2"))
    with pytest.raises(TypeError, match="same_kind"):
        gb.stack(arrays, dtype="i4")


@pytest.mark.parametrize("other", [(3, 2), (1, 3), (3,)], ids=str)
def test_shapes_must_be_equal_and_do_not_broadcast(other):
    with pytest.raises(ValueError, match="shape") as caught:
        gb.stack([np.zeros((2, 3)), gb.zeros(other)])
    assert "(2, 3)" in str(caught.value)
    assert str(other) in str(caught.value)


@pytest.mark.parametrize(
    ("arrays", "error"),
    [
        pytest.param([], ValueError, id="none"),
        pytest.param(3, TypeError, id="not iterable"),
        pytest.param([np.zeros((1,) * 64)], ValueError, id="65 axes"),
        pytest.param([np.zeros(2, "M8[s]"), np.zeros(2)], TypeError, id="no common dtype"),
    ],
)
def test_what_cannot_be_stacked(arrays, error):
    with pytest.raises(error):
        gb.stack(arrays)


def test_runs_of_arrays_that_are_laid_out_alike(kind):
    parent = random_array((40, 12, 12), "i2")
    takes = [lambda a: a[:6, :6], lambda a: a[::-2, ::2], lambda a: a[:6, :6].T]
    places = [np.asarray, gb.from_numpy, lambda a: gb.from_numpy(a, kind="pinned")]
    expected = [takes[index // 7 % 3](array) for index, array in enumerate(parent)]
    arrays = [takes[i // 7 % 3](places[i // 2 % 3](array)) for i, array in enumerate(parent)]
    for dtype in ("i2", "f4", "g"):
        assert (gb.stack(arrays, dtype, kind=kind).to_numpy() == np.stack(expected)).all()


@given(st.data(), st.sampled_from([2, 3, 7, 64, 700]))
def test_like_arrays_of_any_layout(data, count):
    dtype, wanted = data.draw(
        st.sampled_from([("u1", "u1"), ("u1", "f4"), ("f8", "f4"), (">i2", "i2"), ("S3", "S3")])
    )
    layout = data.draw(layouts(data.draw(shapes(300_000 // count)), np.dtype(dtype)))
    arrays = [layout.twin("numpy").actual for _ in range(count)]
    if data.draw(st.booleans()):
        arrays = [np.broadcast_to(array[..., None], (*array.shape, 3)) for array in arrays]
    placement = {
        "kind": data.draw(st.sampled_from(["device", "device", "managed"])),
        "order": data.draw(st.sampled_from("CF")),
        "pitched": data.draw(st.booleans()),
        "align": 16,
    }
    assert_identical(gb.stack(arrays, wanted, **placement), np.stack(arrays, dtype=wanted))
