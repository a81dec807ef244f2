"""Scalars, lists and objects with the buffer protocol, as the operands of a copy."""

import array
import ctypes
import mmap

import numpy as np
import pytest
from support import PLACES, Twin, assert_identical, check_copy, random_array

import gpubuf as gb


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "src",
    [7, 2.5, True, np.float16(3), np.array(4), [1, 2, 3], ((1,), (2,)), range(3), [[[1, 2, 3]]]],
    ids=repr,
)
def test_scalars_and_sequences_broadcast(place, src):
    dst = Twin.random((4, 5), "f4", place)[1:3, ::2]
    assert gb.copy(dst=dst.actual, src=src) is None
    np.copyto(dst.model, src)
    dst.check()


@pytest.mark.parametrize(
    ("dtype", "index", "src"),
    [
        ("i2", np.s_[1, 2], 7.9),
        ("i2", np.s_[1], [1.5, 2.5, 3.5]),
        ("u1", np.s_[:, 0], [1, 255]),
        ("i2", np.s_[..., None], np.ones((1, 1, 3, 1))),
        ("f4", np.s_[0], "1.5"),
        ("U4", np.s_[0], "too long"),
        ("S4", np.s_[0], b"abc"),
        ("V3", np.s_[0], b"abc"),
        ("M8[D]", np.s_[1], "2024-02-29"),
        ("i2,f4", np.s_[0, 1], (3, 4.5)),
        ("i2,f4", np.s_[0], [(1, 2), (3, 4), (5, 6)]),
    ],
    ids=str,
)
def test_assignment_is_numpys(kind, dtype, index, src):
    dst = Twin.random((2, 3), dtype, kind)
    dst.actual[index] = dst.model[index] = src
    dst.check()


@pytest.mark.parametrize("src", [256, -1, [1, 256]], ids=str)
def test_assigning_a_python_integer_that_does_not_fit(src):
    dst = Twin.random(2, "u1", "device")
    with pytest.raises(OverflowError):
        dst.actual[:] = src
    dst.check()


def test_broadcast_and_read_only_arrays_upload(kind):
    rows = np.broadcast_to([10, 20, 30], (5, 3))
    assert_identical(gb.from_numpy(rows, kind=kind), rows)
    assert_identical(gb.from_numpy(rows.T, kind=kind), rows.T)


EXPORTERS = {
    "bytearray": lambda: bytearray(12),
    "array": lambda: array.array("h", range(12)),
    "mmap": lambda: mmap.mmap(-1, 12),
    "ctypes": lambda: (ctypes.c_int32 * 4 * 3)(),
    "2-D memoryview": lambda: memoryview(bytearray(48)).cast("f", (3, 4)),
    "strided memoryview": lambda: memoryview(array.array("d", range(12)))[::-3],
    "big-endian memoryview": lambda: memoryview(np.zeros(12, ">u4")),
}


@pytest.mark.parametrize("make", EXPORTERS.values(), ids=EXPORTERS)
def test_the_buffer_protocol_on_either_side(kind, make):
    exporter = make()
    contents = np.asarray(memoryview(exporter))
    values = random_array(contents.shape, contents.dtype)
    gb.copy(exporter, gb.from_numpy(values, kind=kind))
    assert_identical(contents, values)
    widened = gb.zeros(values.shape, "f8", kind=kind)
    gb.copy(widened, exporter)
    assert_identical(widened, values.astype("f8"))


def test_bytes_are_uint8_data(kind):
    dst = gb.zeros((2, 3), "i4", kind=kind)
    gb.copy(dst, b"12\xff")
    assert_identical(dst, np.array([[49, 50, 255]] * 2, "i4"))
    assert_identical(gb.from_numpy(b"12\0", kind=kind), np.array([49, 50, 0], "u1"))


def test_an_export_ends_with_the_call():
    data = bytearray(b"abc")
    buffer = gb.from_numpy(data)
    gb.copy(data, buffer[::-1])
    with pytest.raises(ValueError, match="shape"):
        gb.copy(data, buffer[1:])
    data.extend(b"!")  # a bytearray cannot grow while it is exported
    assert data == b"cba!"


def test_a_file_mapped_read_only(kind, tmp_path):
    values = random_array((300, 1000), "i4")
    np.save(tmp_path / "values.npy", values)
    on_disk = np.load(tmp_path / "values.npy", mmap_mode="r")
    assert_identical(gb.from_numpy(on_disk, kind=kind), values)


def test_an_object_that_only_converts_to_an_array():
    class Frame:
        def __array__(self, dtype=None, copy=None):
            return np.eye(3)

    assert_identical(gb.from_numpy(Frame()), np.eye(3))


@pytest.mark.parametrize("src_place", PLACES)
def test_one_element_of_a_buffer_is_a_scalar(kind, src_place):
    check_copy(Twin.random((30, 50), "f4", kind)[::2], Twin.random(9, "i2", src_place)[4, ...])
