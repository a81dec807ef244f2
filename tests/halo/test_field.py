"""Field, against a NumPy array that is padded in the same way."""

import itertools

import fake_driver
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb

LAYOUTS = {
    "scalar": {},
    "planar": {"components": 3},
    "interleaved": {"components": 3, "layout": "interleaved"},
}
SHAPES = [(7,), (5, 7), (4, 5, 7)]
each_layout = pytest.mark.parametrize("cells", LAYOUTS.values(), ids=LAYOUTS)
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def randomise(field):
    values = random_array(field.data.shape, field.dtype)
    field.data[...] = values
    return values


def wrapped(field, values):
    """The interior of `values` with periodic ghosts, by index arithmetic."""
    axes = zip(field.shape, field.ghost_width, strict=True)
    return values[np.ix_(*(np.arange(-ghost, n + ghost) % n + ghost for n, ghost in axes))]


@each_layout
@each_shape
def test_a_field_starts_as_zeros_inside_its_ghosts(shape, cells, kind):
    field = gb.Field(shape, "f4", ghost=2, kind=kind, label="heat", **cells)
    tail = (3,) if cells else ()
    assert_identical(field.data, np.zeros((*(n + 4 for n in shape), *tail), "f4"))
    assert field.interior.shape == (*shape, *tail)
    assert (field.shape, field.dtype, field.ghost_width) == (shape, "f4", (2,) * len(shape))
    assert (field.components, field.layout) == (
        cells.get("components"),
        cells.get("layout", "planar"),
    )
    assert (field.data.kind, field.data.label) == (kind, "heat")
    assert repr(field.data) in repr(field)


@each_layout
@each_shape
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("ghost", "align"), [(0, None), (1, None), (3, 64), (7, 16)])
def test_the_first_interior_cell_of_each_row_is_aligned(shape, cells, order, ghost, align):
    interior = gb.Field(shape, "f4", ghost=ghost, align=align, order=order, **cells).interior
    strides = list(interior.strides)
    along_row = strides.pop(0 if order == "F" else len(shape) - 1)
    if cells.get("layout") == "interleaved":
        assert (along_row, strides.pop()) == (12, 4)  # Cells are never padded.
    else:
        assert along_row == 4
    assert {step % (align or 512) for step in (interior.ptr, *strides)} == {0}


def test_planar_components_are_whole_planes():
    data = gb.Field((4, 5, 7), "f8", components=2).data
    assert data.strides == (7 * 512, 512, 8, 6 * 7 * 512)
    assert (data.pitch_axis, data.pitch) == (1, 512)


def test_the_pitch_can_be_chosen():
    assert gb.Field((5, 7), "f4", pitch=1024).data.strides == (1024, 4)
    assert gb.Field((5, 7), "f4", pitched=False).data.c_contiguous


@each_layout
@each_shape
def test_the_ghosts_and_the_interior_tile_the_field(shape, cells):
    field = gb.Field(shape, "i4", ghost=2, **cells)
    every = list(itertools.product((-1, 0, 1), repeat=len(shape)))
    assert field.directions == tuple(filter(any, every))
    for number, direction in enumerate(every):
        (field.ghost(direction) if any(direction) else field.interior).fill(number)
    expected = np.arange(len(every), dtype="i4").reshape((3,) * len(shape))
    for axis, n in enumerate(shape):
        expected = expected.repeat([2, n, 2], axis)
    assert_identical(field.data, expected[..., None].repeat(3, -1) if cells else expected)


def test_a_border_is_the_edge_of_the_interior():
    field = gb.Field((4, 5, 7), "i2", ghost=(1, 2, 3))
    randomise(field)
    interior = field.interior.to_numpy()
    assert_identical(field.border((-1, 0, 0)), interior[:1])
    assert_identical(field.border((0, 1, -1)), interior[:, -2:, :3])
    assert_identical(field.border([1, -1, 1]), interior[-1:, :2, -3:])


@given(st.data(), st.sampled_from(list(LAYOUTS.values())), st.sampled_from("CF"))
def test_wrapping_fills_ghosts_of_any_width(data, cells, order):
    shape = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    ghost = [data.draw(st.integers(0, 4)) for _ in shape]
    dtype = data.draw(st.sampled_from(["u1", "f4", "f8", "c16", "S3"]))
    kind = data.draw(st.sampled_from(["device", "device", "pinned", "managed", "host"]))
    field = gb.Field(shape, dtype, ghost=ghost, order=order, kind=kind, **cells)
    values = randomise(field)
    field.wrap_periodic()
    assert_identical(field.data, wrapped(field, values))


@pytest.mark.backends("fake")
@each_layout
def test_wrapping_takes_one_launch(cells):
    field = gb.Field((8, 200, 200), "f8", **cells)
    fake_driver.reset_counters()
    field.wrap_periodic()
    assert fake_driver.calls("cuLaunchKernel", "cuMemcpyDtoDAsync") == 1


@pytest.mark.backends("fake", "gpu")
def test_wrapping_is_ordered_on_a_stream():
    field, stream = gb.Field((5, 7), "i4"), gb.Stream()
    with stalled(stream) as stall:
        field.interior.fill(5, stream=stream)
        field.wrap_periodic(stream=stream)
        assert not stall.is_over
    assert_identical(field.data, np.full((7, 9), 5, "i4"))


def test_swap_exchanges_the_memory_and_views_follow_that():
    a, b = gb.Field((5, 7), "f4"), gb.Field((5, 7), "f4", kind="pinned")
    in_a, in_b, earlier = randomise(a), randomise(b), a.data
    a.wrap_periodic()
    a.swap(b)
    a.wrap_periodic()
    assert_identical(a.data, wrapped(a, in_b))
    assert_identical(b.data, wrapped(a, in_a))
    assert_identical(earlier, wrapped(a, in_a))
    assert_identical(a.border((1, 0)), in_b[-2:-1, 1:-1])


@pytest.mark.parametrize(
    "change",
    [
        {"shape": (7, 5)},
        {"dtype": "i4"},
        {"ghost": 2},
        {"components": 3},
        {"layout": "interleaved"},
    ],
    ids=str,
)
def test_swap_names_what_differs(change):
    keywords = {"shape": (5, 7), "dtype": "f4", "components": 2}
    field = gb.Field(**keywords)
    data = field.data
    with pytest.raises(ValueError, match=f"differ in {next(iter(change))}"):
        field.swap(gb.Field(**keywords | change))
    with pytest.raises(TypeError, match="must be a Field, not Buffer"):
        field.swap(data)
    assert field.data is data


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"shape": ()}, ValueError, "1 to 3 positive"),
        ({"shape": (2, 2, 2, 2)}, ValueError, "1 to 3 positive"),
        ({"shape": (4, 0)}, ValueError, r"not \(4, 0\)"),
        ({"shape": (2**40, 2**40)}, ValueError, "too large"),
        ({"shape": (2.0, 3)}, TypeError, "float"),
        ({"ghost": -1}, ValueError, "ghost must"),
        ({"ghost": (1, 1, 1)}, ValueError, "ghost must"),
        ({"components": 0}, ValueError, "components must"),
        ({"layout": "soa"}, ValueError, "layout must"),
        ({"dtype": "3f4"}, TypeError, "pass components"),
        ({"dtype": object}, TypeError, "dtype"),
        ({"align": 0}, ValueError, "power of two"),
        ({"order": "K"}, ValueError, "order"),
        ({"pitch": 8}, ValueError, "pitch must hold"),
        ({"pitch_axis": 0}, TypeError, "its own pitch_axis"),
        ({"align_offset": 4}, TypeError, "its own align_offset"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        gb.Field(**{"shape": (5, 7), "dtype": "f4"} | change)


@pytest.mark.parametrize("direction", [(0, 0), (1,), (1, 0, 0), (2, 0), 1])
@pytest.mark.parametrize("side", [gb.Field.ghost, gb.Field.border])
def test_a_bad_direction_is_refused(side, direction):
    with pytest.raises(ValueError, match="direction must have -1, 0 or 1 for each of 2 axes"):
        side(gb.Field((5, 7), "f4"), direction)


def test_a_thin_field_has_no_border_across_its_thin_axis():
    field = gb.Field((1, 7), "f4", ghost=2)
    assert field.border((0, 1)).shape == (1, 2)
    with pytest.raises(ValueError, match="thinner than its ghosts"):
        field.border((1, 0))
