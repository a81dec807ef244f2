"""Bad input raises the right error, names the argument and its values, and writes nothing."""

import numpy as np
import pytest
from numpy.exceptions import AxisError
from numpy_versions import COPYTO_CHECKS_INTEGERS, needs
from support import PLACES, Twin

import gpubuf as gb


def assert_names(caught, *parts):
    message = str(caught.value)
    for part in parts:
        assert part.replace(" ", "") in message.replace(" ", ""), message


@pytest.mark.parametrize(
    ("shape", "error", "named"),
    [
        (-1, ValueError, ["shape", "-1"]),
        ((3, -2), ValueError, ["shape", "-2"]),
        ((0, -2), ValueError, ["shape", "-2"]),
        ((2**40, 2**40), ValueError, ["shape", str(2**40)]),
        ((2**32, 2**32), ValueError, ["shape", str(2**32)]),
        (2**60, ValueError, ["shape", str(2**60)]),
        (2**70, ValueError, ["shape", str(2**70)]),
        ((1,) * 65, ValueError, ["shape", "64", "65"]),
        (2.0, TypeError, ["shape"]),
        ((2, 3.0), TypeError, ["shape"]),
        ("ab", TypeError, ["shape"]),
        (None, TypeError, ["shape"]),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("make", [gb.empty, gb.zeros])
def test_bad_shape(make, shape, error, named):
    with pytest.raises(error) as caught:
        make(shape, "f8")
    assert_names(caught, *named)


@pytest.mark.parametrize(
    ("placement", "error", "named"),
    [
        ({"kind": "texture"}, ValueError, ["kind", "texture"]),
        ({"kind": "device\0"}, ValueError, ["kind"]),
        ({"kind": 1}, TypeError, ["kind"]),
        ({"device": "gpu"}, ValueError, ["device", "gpu"]),
        ({"device": "cuda:"}, ValueError, ["device", "cuda:"]),
        ({"device": "cuda:0x"}, ValueError, ["device", "cuda:0x"]),
        ({"device": "cuda:-1"}, ValueError, ["device", "cuda:-1"]),
        ({"device": -1}, ValueError, ["device", "-1"]),
        ({"device": 0.0}, TypeError, ["device"]),
        ({"device": 99}, gb.DeviceError, ["99"]),
        ({"device": "cuda:99"}, gb.DeviceError, ["99"]),
        ({"order": "K"}, ValueError, ["order", "K"]),
        ({"order": 0}, TypeError, ["order"]),
        ({"pitch": 40}, ValueError, ["pitch", "40", "44"]),
        ({"pitch": 0}, ValueError, ["pitch", "0"]),
        ({"pitch": -512}, ValueError, ["pitch", "-512"]),
        ({"pitch": 46}, ValueError, ["pitch", "46"]),
        ({"pitch": 2**62}, ValueError, ["pitch"]),
        ({"pitch": 2**70}, ValueError, ["pitch"]),
        ({"pitch": 64.0}, TypeError, ["pitch"]),
        ({"pitch_axis": 2}, AxisError, ["pitch_axis", "2"]),
        ({"pitch_axis": -3}, AxisError, ["pitch_axis", "-3"]),
        ({"pitch_axis": "rows"}, TypeError, ["pitch_axis"]),
        ({"align": 0}, ValueError, ["align", "0"]),
        ({"align": -256}, ValueError, ["align", "-256"]),
        ({"align": 48}, ValueError, ["align", "48"]),
        ({"align": 2**22}, ValueError, ["align", str(2**22)]),
        ({"align": 64.0}, TypeError, ["align"]),
        ({"align_offset": 256}, ValueError, ["align_offset", "256"]),
        ({"align_offset": 64, "align": 32}, ValueError, ["align_offset", "64", "32"]),
        ({"align_offset": -4}, ValueError, ["align_offset", "-4"]),
        ({"align_offset": 6}, ValueError, ["align_offset", "6"]),
        ({"label": 3}, TypeError, ["label"]),
        ({"stream": 3}, ValueError, ["stream", "3"]),
        ({"stream": 2**62}, ValueError, ["stream", str(2**62)]),
        ({"colour": "red"}, TypeError, ["colour"]),
    ],
    ids=str,
)
def test_bad_placement(placement, error, named):
    with pytest.raises(error) as caught:
        gb.empty((7, 11), "f4", **placement)
    assert_names(caught, *named)


@pytest.mark.parametrize("shape", [(), (11,)], ids=str)
@pytest.mark.parametrize(("keyword", "value"), [("pitch", 512), ("pitch_axis", 0)])
def test_a_pitch_needs_two_axes(shape, keyword, value):
    with pytest.raises(ValueError, match=keyword):
        gb.empty(shape, **{keyword: value})


@pytest.mark.parametrize("kind", ["device", "pinned", "host"])
def test_impossible_allocation(kind):
    with pytest.raises(gb.OutOfMemoryError, match=kind) as caught:
        gb.empty(2**60, "u1", kind=kind)
    assert isinstance(caught.value, MemoryError)
    assert gb.full((), 3, kind=kind).item() == 3


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: gb.empty(), id="missing"),
        pytest.param(lambda: gb.full(3), id="missing value"),
        pytest.param(lambda: gb.empty(3, "f4", "pinned"), id="positional placement"),
        pytest.param(lambda: gb.empty(3, "f4", dtype="f8"), id="repeated"),
        pytest.param(lambda: gb.empty(3, "no such type"), id="dtype"),
        pytest.param(lambda: gb.copy(gb.empty(3)), id="missing src"),
        pytest.param(lambda: gb.copy(gb.empty(3), 0, "unsafe"), id="positional casting"),
        pytest.param(lambda: gb.copy(gb.empty(3), 0, kind="host"), id="placement in a copy"),
        pytest.param(lambda: gb.Buffer(), id="constructor"),
    ],
)
def test_bad_call(call):
    with pytest.raises(TypeError):
        call()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("src", "keywords", "error", "named"),
    [
        (np.ones((4, 3), "i4"), {}, ValueError, ["(4, 3)", "(3, 4)"]),
        (np.ones(3, "i4"), {}, ValueError, ["(3,)", "(3, 4)"]),
        (np.ones((2, 3, 4), "i4"), {}, ValueError, ["(2, 3, 4)", "(3, 4)"]),
        (np.ones((0, 4), "i4"), {}, ValueError, ["(0, 4)", "(3, 4)"]),
        (np.ones((3, 4), "f4"), {}, TypeError, ["float32", "int32", "same_kind"]),
        (np.ones((3, 4), "i8"), {"casting": "safe"}, TypeError, ["int64", "int32", "safe"]),
        (1, {"casting": "reckless"}, ValueError, ["casting", "reckless"]),
        (1, {"casting": 3}, TypeError, ["casting"]),
        pytest.param(
            2**40, {}, OverflowError, [str(2**40), "int32"], marks=needs(COPYTO_CHECKS_INTEGERS)
        ),
        (None, {}, TypeError, []),
        ([[1, 2], [3]], {}, ValueError, []),
    ],
    ids=lambda value: "array" if isinstance(value, np.ndarray) else str(value),
)
def test_bad_source(place, src, keywords, error, named):
    dst = Twin.random((3, 4), "i4", place)
    with pytest.raises(error) as caught:
        gb.copy(dst.actual, src, **keywords)
    assert_names(caught, *named)
    dst.check()


@pytest.mark.parametrize("call", [gb.copy, gb.explain])
def test_an_empty_destination_still_checks_shapes(call):
    with pytest.raises(ValueError, match=r"\(5,\)"):
        call(gb.empty((0, 4)), np.ones(5))


@pytest.mark.parametrize("dst", [[0, 0, 0], 3, "abc", None], ids=repr)
def test_destination_that_is_no_array(dst):
    with pytest.raises(TypeError) as caught:
        gb.copy(dst, gb.zeros(3))
    assert_names(caught, "dst", type(dst).__name__)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "dst",
    [
        pytest.param(read_only(np.array([10, 20, 30], "u1")), id="array"),
        pytest.param(np.broadcast_to(np.array([10, 20, 30], "u1"), (5, 3)), id="broadcast"),
        pytest.param(np.broadcast_to(np.array([10, 20, 30], "u1"), (3, 3)).T, id="transposed"),
        pytest.param(bytes([10, 20, 30]), id="bytes"),
        pytest.param(memoryview(bytearray([10, 20, 30])).toreadonly(), id="memoryview"),
    ],
)
def test_read_only_destination(kind, dst):
    with pytest.raises(ValueError, match="read-only") as caught:
        gb.copy(dst, gb.zeros(3, "u1", kind=kind))
    assert_names(caught, "dst")
    assert set(bytes(dst)) == {10, 20, 30}


def test_bad_assignment(kind):
    dst = Twin.random((3, 4), "i4", kind)
    with pytest.raises(ValueError, match=r"\(3,\)"):
        dst.actual[1] = [1, 2, 3]
    with pytest.raises(IndexError):
        dst.actual[3] = 0
    with pytest.raises(IndexError):
        dst.actual[[0, 1]] = 0
    with pytest.raises(ValueError, match="four"):
        dst.actual[0] = ["1", "2", "3", "four"]
    with pytest.raises(ValueError, match="delete"):
        del dst.actual[0]
    dst.check()


@pytest.mark.parametrize(
    ("out", "error", "named"),
    [
        (np.zeros((4, 3), "f4"), ValueError, ["out", "(4, 3)", "(3, 4)"]),
        (np.zeros((2, 3, 4), "f4"), ValueError, ["out", "(2, 3, 4)", "(3, 4)"]),
        (np.zeros((3, 4), "i4"), TypeError, ["float32", "int32"]),
        (read_only(np.zeros((3, 4), "f4")), ValueError, ["read-only"]),
        ([[0] * 4] * 3, TypeError, ["out", "list"]),
    ],
    ids=["shape", "broadcast", "cast", "read-only", "list"],
)
def test_bad_out(kind, out, error, named):
    with pytest.raises(error) as caught:
        gb.full((3, 4), 1, "f4", kind=kind).to_numpy(out)
    assert_names(caught, *named)
    assert not np.any(out)
