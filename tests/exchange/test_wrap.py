"""wrap of host objects, and from_pointer."""

import array as stdlib_array
import ctypes
import mmap

import numpy as np
import pytest
from foreign_arrays import SHAPE, Allocator, each_view, needs_driver
from numpy_versions import HAS_DLPACK_1
from support import BFLOAT16, assert_identical, random_array

import gpubuf as gb


def test_a_buffer_is_its_own_wrap(kind):
    buffer = gb.empty(3, kind=kind)
    assert gb.wrap(buffer) is buffer


@each_view
@pytest.mark.parametrize("importer", [gb.wrap, gb.from_dlpack])
def test_a_numpy_array_is_shared(importer, take):
    view = take(random_array(SHAPE, "i4"))
    buffer = importer(view)
    assert (buffer.kind, buffer.ptr, buffer.strides) == ("host", view.ctypes.data, view.strides)
    buffer.fill(7)
    assert (view == 7).all()


@pytest.mark.parametrize("dtype", [BFLOAT16, ">u4", "i2,f8", "M8[s]", "U3", "g"], ids=str)
def test_a_numpy_array_keeps_a_dtype_that_its_protocols_would_lose(dtype):
    values = random_array(5, dtype)
    buffer = gb.wrap(values)
    assert (buffer.dtype, buffer.ptr) == (values.dtype, values.ctypes.data)


EXPORTERS = {
    "bytearray": lambda: bytearray(12),
    "array": lambda: stdlib_array.array("h", range(12)),
    "mmap": lambda: mmap.mmap(-1, 12),
    "ctypes": lambda: (ctypes.c_int32 * 4 * 3)(),
    "strided memoryview": lambda: memoryview(stdlib_array.array("d", range(12)))[::-3],
}


@pytest.mark.parametrize("make", EXPORTERS.values(), ids=EXPORTERS)
def test_the_buffer_protocol_is_shared(make):
    exporter = make()
    buffer = gb.wrap(exporter)
    buffer[...] = values = random_array(buffer.shape, buffer.dtype)
    assert_identical(np.asarray(memoryview(exporter)), values)


@pytest.mark.parametrize("source", [b"abc", np.frombuffer(b"abc", "u1")], ids=["bytes", "numpy"])
def test_a_read_only_object_stays_read_only(source):
    buffer = gb.wrap(source)
    assert buffer.readonly
    assert memoryview(buffer).readonly
    assert not np.asarray(buffer).flags.writeable
    if HAS_DLPACK_1:
        assert not np.from_dlpack(buffer).flags.writeable
    for write in (lambda: buffer.fill(0), lambda: buffer.map().__enter__()):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert not buffer.copy().readonly


@needs_driver
@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_the_driver_says_what_a_numpy_array_lies_in(kind):
    assert gb.wrap(np.asarray(gb.empty(SHAPE, kind=kind))[1:]).kind == kind


@pytest.mark.parametrize(
    "source",
    [None, 7, [1, 2], "text", np.array([None]), np.ma.array([1, 2], mask=[0, 1])],
    ids=["None", "int", "list", "str", "objects", "masked"],
)
@pytest.mark.parametrize("function", [gb.wrap, gb.pin])
def test_what_cannot_be_shared_is_not_copied_instead(function, source):
    with pytest.raises(TypeError):
        function(source)


@each_view
def test_from_pointer_shares_the_view(array, take):
    view = array.view(take)
    buffer = gb.from_pointer(view.ptr, view.model.shape, "i4", strides=view.model.strides)
    assert (buffer.kind, buffer.ptr) == (view.kind, view.ptr)
    assert_identical(buffer, view.model)
    buffer[...] = view.model[...] = random_array(buffer.shape, "i4")
    view.check()


def test_from_pointer_assumes_c_order(array):
    assert_identical(gb.from_pointer(np.uint64(array.ptr), SHAPE, "i4"), array.model)


def test_from_pointer_with_a_pitch(array):
    pitch = array.model.strides[0]
    buffer = gb.from_pointer(array.ptr, (3, 4, 7), "i4", pitch=pitch)
    assert buffer.pitched_ptr == (array.ptr, pitch, 28, 4)
    assert_identical(buffer, array.model.reshape(3, 4, -1)[..., :7])


def test_from_pointer_read_only(array):
    with pytest.raises(ValueError, match="read-only"):
        gb.from_pointer(array.ptr, SHAPE, "i4", readonly=True)[0] = 1
    array.check()


def test_an_empty_array_may_be_null():
    assert_identical(gb.from_pointer(0, (0, 3), "i4"), np.empty((0, 3), "i4"))


@needs_driver
@pytest.mark.isolated
def test_from_pointer_as_the_first_call_asks_the_driver():
    with Allocator() as allocate:
        array = allocate("device")
        assert_identical(gb.from_pointer(array.ptr, SHAPE, "i4"), array.model)


@pytest.mark.backends("fake")
def test_from_pointer_on_the_second_gpu(allocate):
    assert gb.from_pointer(allocate("device", device=1).ptr, SHAPE, "i4").device == "cuda:1"


@needs_driver
@pytest.mark.parametrize("strides", [(2**32, 4), (-(2**32), 4)], ids=["above", "below"])
def test_a_span_that_leaves_device_memory_is_refused(allocate, strides):
    with pytest.raises(ValueError, match=r"allocation|driver"):
        gb.from_pointer(allocate("device").ptr, SHAPE, "i4", strides=strides)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"ptr": 0}, ValueError, "(?i)null|address"),
        ({"ptr": -8}, (ValueError, OverflowError), None),
        ({"ptr": 2**64}, (ValueError, OverflowError), None),
        ({"ptr": 2**64 - 8}, ValueError, None),
        ({"ptr": 8.0}, TypeError, "ptr|integer"),
        ({"shape": (3, -1)}, ValueError, "negative"),
        ({"shape": (2**40, 2**40)}, ValueError, None),
        ({"dtype": object}, TypeError, "object"),
        ({"strides": (4,)}, ValueError, "strides"),
        ({"strides": (2**62, 4)}, ValueError, None),
        ({"strides": (80, 4), "pitch": 80}, ValueError, "pitch"),
        ({"pitch": 76}, ValueError, "pitch"),
        ({"pitch": -80}, ValueError, "pitch"),
        ({"pitch": 2**62}, ValueError, None),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_from_pointer_refuses_bad_arguments(allocate, arguments, error, words):
    good = {"ptr": allocate("host").ptr, "shape": SHAPE, "dtype": "i4"}
    with pytest.raises(error, match=words):
        gb.from_pointer(**good | arguments)
