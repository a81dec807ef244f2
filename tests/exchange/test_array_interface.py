"""__cuda_array_interface__ in both directions. Its stream entry is in test_hand_over.py."""

import numpy as np
import pytest
from foreign_arrays import SHAPE, Interface, each_view, needs_driver, read_strided
from support import BFLOAT16, NUMBERS, assert_identical, random_array

import gpubuf as gb

pytestmark = needs_driver

RECORDS = (
    np.dtype("i2,f8"),
    np.dtype("u1,f8,i2", align=True),
    np.dtype([("position", "f4", (3,)), ("tag", [("id", "u2"), ("name", "S3")])]),
)
DTYPES = (*(each for each in NUMBERS if each != BFLOAT16), ">i4", "S5", "U2", "V3", "M8[ms]")
# The kind that memory has once it has come as a device array.
KINDS = {"device": "device", "managed": "managed", "pinned": "mapped"}


def contents(buffer):
    entries = buffer.__cuda_array_interface__
    shape, dtype = entries["shape"], np.dtype(entries["typestr"])
    strides = entries["strides"] or np.empty(shape, dtype).strides
    return read_strided(entries["data"][0], shape, strides, dtype, on_gpu=True)


@each_view
@pytest.mark.parametrize("kind", ["device", "mapped", "managed"])
def test_an_export_describes_the_view(kind, take):
    values = random_array(SHAPE, "i4")
    view = take(gb.from_numpy(values, kind=kind, pitched=True))
    entries = view.__cuda_array_interface__
    assert (entries["version"], entries["stream"], entries["data"]) == (3, None, (view.ptr, False))
    assert entries["shape"] == view.shape
    assert_identical(contents(view), take(values))


def test_c_order_is_exported_without_strides():
    assert gb.empty(SHAPE).__cuda_array_interface__["strides"] is None


@pytest.mark.parametrize("dtype", [*DTYPES, *RECORDS], ids=str)
def test_a_dtype_is_described_as_numpy_describes_it(dtype):
    entries = gb.empty(3, dtype).__cuda_array_interface__
    expected = np.empty(3, dtype).__array_interface__
    assert entries["typestr"] == expected["typestr"]
    assert entries.get("descr", [("", entries["typestr"])]) == expected["descr"]


def test_an_empty_view_is_exported_with_a_null_address():
    entries = gb.empty(SHAPE)[3:3].__cuda_array_interface__
    assert (entries["shape"], entries["data"]) == ((0, SHAPE[1]), (0, False))


@pytest.mark.parametrize("kind", ["pinned", "host"])
def test_kinds_that_are_not_for_kernels_have_no_interface(kind):
    assert not hasattr(gb.empty(3, kind=kind), "__cuda_array_interface__")


@pytest.mark.backends("cpu", "fake", "gpu")
def test_nothing_on_the_cpu_has_an_interface(kind):
    assert not hasattr(gb.empty(3, kind=kind, device="cpu"), "__cuda_array_interface__")


@each_view
@pytest.mark.parametrize("memory", KINDS)
def test_an_import_shares_the_view(allocate, memory, take):
    view = allocate(memory).view(take)
    buffer = gb.wrap(Interface(view))
    assert (buffer.kind, buffer.device, buffer.ptr) == (KINDS[memory], "cuda:0", view.ptr)
    assert_identical(buffer, view.model)
    buffer[...] = view.model[...] = random_array(buffer.shape, buffer.dtype)
    view.check()


@pytest.mark.parametrize("dtype", [*DTYPES, *RECORDS], ids=str)
def test_an_import_keeps_the_dtype(allocate, dtype):
    array = allocate("device", 7, dtype)
    buffer = gb.wrap(Interface(array))
    assert buffer.dtype == array.model.dtype
    assert buffer.to_numpy().tobytes() == array.model.tobytes()


@pytest.mark.parametrize("version", [0, 1, 2, 3])
def test_only_the_required_entries_are_needed(allocate, version):
    array = allocate("device")
    source = Interface(array, version=version)
    del source.__cuda_array_interface__["strides"], source.__cuda_array_interface__["descr"]
    assert_identical(gb.wrap(source), array.model)


def test_optional_entries_may_be_none(allocate):
    array = allocate("device")
    assert_identical(gb.wrap(Interface(array, mask=None, stream=None)), array.model)


@pytest.mark.parametrize("stride", [0, 4, -4, 2**40])
def test_the_stride_of_a_single_item_says_nothing(allocate, stride):
    array = allocate("device", (1, 4, 1, 6))
    buffer = gb.wrap(Interface(array, strides=(stride, 24, stride, 4)))
    assert buffer.c_contiguous
    assert_identical(buffer, array.model)


def test_an_empty_import_is_a_device_array(allocate):
    buffer = gb.wrap(Interface(allocate("device")[:0], data=(0, False), strides=(-8, 2**40)))
    assert (buffer.kind, buffer.shape) == ("device", (0, SHAPE[1]))
    gb.copy(buffer, gb.empty(buffer.shape, "i4", order="F"))


def test_the_read_only_flag_is_kept(allocate):
    array = allocate("device")
    source = Interface(array, data=(array.ptr, True))
    buffer = gb.wrap(source)
    for write in (buffer[1:].fill, lambda value: gb.copy(source, value)):
        with pytest.raises(ValueError, match="read-only"):
            write(0)
    array.check()
    assert buffer.T.__cuda_array_interface__["data"] == (array.ptr, True)


@pytest.mark.backends("fake")
def test_the_driver_says_which_gpu_it_is(allocate):
    assert gb.wrap(Interface(allocate("device", device=1))).device == "cuda:1"


def test_the_interface_comes_before_the_buffer_protocol(allocate):
    class Both(bytearray):
        pass

    array, source = allocate("device"), Both(8)
    vars(source).update(vars(Interface(array)))
    assert_identical(gb.from_numpy(source), array.model)


@pytest.mark.parametrize(
    ("entries", "error", "words"),
    [
        ({"mask": np.ones(SHAPE, bool)}, TypeError, "mask"),
        ({"typestr": "|O", "descr": [("", "|O")]}, TypeError, "object"),
        ({"typestr": "|V8", "descr": [("x", "|O")]}, TypeError, "object"),
        ({"typestr": "<z4"}, TypeError, "z4"),
        ({"shape": (3, -1)}, ValueError, "negative"),
        ({"shape": (2.5,)}, TypeError, "shape|integer"),
        ({"shape": (2**40, 2**40)}, ValueError, None),
        ({"shape": (1,) * 65}, ValueError, "64"),
        ({"strides": (4,)}, ValueError, "strides"),
        ({"strides": (2**62, 4)}, ValueError, None),
        ({"data": 8}, TypeError, "data"),
        ({"data": (8,)}, (TypeError, ValueError), "data"),
        ({"data": (0, False)}, ValueError, "(?i)null|address"),
        ({"stream": 0}, ValueError, "stream"),
        ({"stream": -1}, ValueError, "stream"),
        ({"stream": "1"}, TypeError, "stream"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_entry_is_refused(allocate, entries, error, words):
    with pytest.raises(error, match=words):
        gb.wrap(Interface(allocate("device"), **entries))


@pytest.mark.parametrize("name", ["shape", "typestr", "data"])
def test_a_missing_entry_is_named(allocate, name):
    source = Interface(allocate("device"))
    del source.__cuda_array_interface__[name]
    with pytest.raises((TypeError, ValueError), match=name):
        gb.wrap(source)


def test_an_interface_that_is_no_dictionary_is_refused(allocate):
    source = Interface(allocate("device"))
    source.__cuda_array_interface__ = list(source.__cuda_array_interface__.items())
    with pytest.raises(TypeError, match="__cuda_array_interface__"):
        gb.wrap(source)


def test_an_address_that_no_gpu_reaches_is_refused(allocate):
    with pytest.raises(ValueError, match="driver"):
        gb.wrap(Interface(allocate("host")))


def test_a_producers_own_error_comes_through():
    class Refusing:
        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("the producer's reason")

    with pytest.raises(RuntimeError, match="the producer's reason"):
        gb.from_numpy(Refusing())
