"""Indexing, transposing, reshaping and reinterpreting give the views that NumPy gives."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.exceptions import AxisError
from support import Twin, assert_identical, layouts, random_array

import gpubuf as gb


def address(array):
    return array.__array_interface__["data"][0]


def assert_same_view(twin):
    buffer, array = twin.actual, twin.model
    assert isinstance(buffer, gb.Buffer)
    assert (buffer.size, buffer.nbytes) == (array.size, array.nbytes)
    assert buffer.c_contiguous == array.flags.c_contiguous
    assert buffer.f_contiguous == array.flags.f_contiguous
    assert_identical(buffer, array)
    if array.size:
        assert buffer.ptr - twin.whole_actual.ptr == address(array) - address(twin.whole_model)
        for axis in np.flatnonzero(np.greater(array.shape, 1)):
            assert buffer.strides[axis] == array.strides[axis]


@st.composite
def twins(draw):
    shape = draw(array_shapes(min_dims=0, max_dims=4, max_side=6))
    dtype = np.dtype(draw(st.sampled_from(["u2", "u1", "i8", "V3"])))
    return draw(layouts(shape, dtype)).twin(draw(st.sampled_from(["host", "device"])))


def indexed(twin, index):
    """As twin[index], where NumPy gives a 0-d view in place of a scalar."""
    parts = index if isinstance(index, tuple) else (index,)
    model = twin.model[parts if ... in parts else (*parts, ...)]
    return Twin(twin.actual[index], model, twin.whole_actual, twin.whole_model)


@settings(max_examples=150)
@given(twins(), st.data())
def test_chains_of_indexing_and_transposing(twin, data):
    for _ in range(2):
        twin = indexed(twin, data.draw(basic_indices(twin.model.shape, allow_newaxis=True)))
        assert_same_view(twin)
        twin = twin.transpose(data.draw(st.permutations(range(twin.model.ndim))))
        assert_same_view(twin)


@st.composite
def shapes_of_size(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return draw(st.permutations([*shape, draw(st.sampled_from([size, -1]))]))


@settings(max_examples=150)
@given(twins(), st.data())
def test_reshape_succeeds_exactly_when_numpy_needs_no_copy(twin, data):
    shape = data.draw(shapes_of_size(twin.model.size))
    if np.shares_memory(twin.model, twin.model.reshape(shape)):
        assert_same_view(twin.view(lambda array: array.reshape(shape)))
    else:
        with pytest.raises(ValueError, match="cop"):
            twin.actual.reshape(shape)


@settings(max_examples=150)
@given(twins(), st.sampled_from(["u1", "i2", ">u2", "u4", "f8", "V3", "V6", "u1,u1"]))
def test_view_succeeds_exactly_when_numpys_does(twin, dtype):
    try:
        twin.model.view(dtype)
    except ValueError:
        with pytest.raises(ValueError, match=r"view|dtype"):
            twin.actual.view(dtype)
    else:
        assert_same_view(twin.view(lambda array: array.view(dtype)))


@pytest.mark.parametrize(
    "index",
    [
        (),
        np.int8(-1),
        (np.uint64(1), np.int32(2), 3),
        np.s_[np.int16(1) :],
        np.s_[-100:100],
        np.s_[100:-100:-1],
        np.s_[5:2],
        np.s_[:: 2**62],
        np.s_[:: -(2**70)],
        np.s_[-(2**70) : 2**70],
        np.s_[None, ..., None, 0],
    ],
    ids=str,
)
def test_unusual_indices(kind, index):
    assert_same_view(indexed(Twin.random((3, 4, 5), "i4", kind), index))


@pytest.mark.parametrize(
    ("index", "error"),
    [
        (3, IndexError),
        (-4, IndexError),
        (2**70, IndexError),
        ((0, 4), IndexError),
        ((0, 0, 0), IndexError),
        ((..., ...), IndexError),
        ((None,) * 63, IndexError),
        (1.0, IndexError),
        ("x", IndexError),
        (True, IndexError),
        (np.True_, IndexError),
        ([0, 1], IndexError),
        (((0, 1),), IndexError),
        (np.array([0]), IndexError),
        (np.ones((3, 4), bool), IndexError),
        (np.s_[::0], ValueError),
        (np.s_[1.5:], TypeError),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_and_advanced_indices(index, error):
    with pytest.raises(error):
        gb.empty((3, 4))[index]


@pytest.mark.parametrize("axes", [(), (None,), (1, 2, 0), ((1, 2, 0),), ([-1, 0, -2],)], ids=str)
def test_spellings_of_transpose(axes):
    assert_same_view(Twin.random((2, 3, 4), "u2", "device").transpose(*axes))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 4)], ids=str)
def test_t_reverses_the_axes(shape):
    assert_same_view(Twin.random(shape, "u2", "device").view(lambda array: array.T))


@pytest.mark.parametrize(
    ("axes", "error"),
    [
        ((0, 1), ValueError),
        ((0, 1, 1), ValueError),
        ((0, 1, 3), AxisError),
        ((0, 1, 2.0), TypeError),
    ],
    ids=str,
)
def test_bad_transpose(axes, error):
    with pytest.raises(error):
        gb.empty((2, 3, 4)).transpose(axes)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [((2, 6), (3, 4)), ((2, 6), (-1,)), ((1, 1), ((),)), ((), (1, 1)), ((0, 6), (3, -1, 5))],
    ids=str,
)
def test_spellings_of_reshape(shape, arguments):
    twin = Twin.random(shape, "u2", "device")
    assert_same_view(twin.view(lambda array: array.reshape(*arguments)))


@pytest.mark.parametrize(
    "shape", [(5, 2), (5, -1), (-1, -1), (0, -1), (-3, -4), (2**62 + 3, 4), ()], ids=str
)
def test_bad_reshape(shape):
    with pytest.raises(ValueError, match="shape"):
        gb.empty((2, 6), "u1").reshape(shape)


def test_view_with_a_subarray_dtype():
    twin = Twin.random((4, 5), "u4", "device")
    assert_same_view(twin.view(lambda array: array.view(("u1", (4,)))))


def test_views_share_memory_and_placement(kind):
    twin = Twin.random((4, 6), "u2", kind, label="parent")
    view = twin.view(lambda array: array.reshape(2, 2, 6).view("u1")[1, :, ::-3].T)
    view.actual[...] = view.model[...] = 9
    twin.check()
    assert (view.actual.kind, view.actual.label) == (kind, "parent")
    assert view.actual.device == twin.actual.device


@pytest.mark.parametrize("kind", ["mapped", "managed"])
def test_device_view_is_the_same_memory_under_device_rules(kind):
    twin = Twin.random((6, 8), "i4", kind, pitched=True)[1:, ::2]
    view = twin.actual.device_view()
    assert (view.kind, view.device) == ("device", twin.actual.device)
    assert (view.ptr, view.strides) == (twin.actual.ptr, twin.actual.strides)
    assert view[1:].kind == "device"
    assert_identical(view, twin.model)
    view[...] = twin.model[...] = random_array(view.shape, "i4")
    assert_identical(np.asarray(twin.whole_actual), twin.whole_model)
    with pytest.raises(BufferError):
        memoryview(view)


@pytest.mark.parametrize("kind", ["pinned", "host"])
def test_device_view_of_memory_that_kernels_do_not_address(kind):
    with pytest.raises(TypeError, match=kind):
        gb.empty(3, kind=kind).device_view()


def test_length_and_iteration(kind):
    values = random_array((3, 2), "i4")
    buffer = gb.from_numpy(values, kind=kind)
    assert len(buffer) == 3
    assert [[cell.item() for cell in row] for row in buffer] == values.tolist()


@pytest.mark.parametrize("operation", [len, iter])
def test_zero_dimensions_have_no_length(operation):
    with pytest.raises(TypeError):
        operation(gb.empty(()))


@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.lt, operator.matmul])
def test_no_arithmetic(operation):
    with pytest.raises(TypeError):
        operation(gb.zeros(3), gb.zeros(3))


def test_equality_is_not_elementwise():
    assert (gb.zeros(3) == gb.zeros(3)) is False
