"""The .npy format, with NumPy as the oracle."""

import io
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib import format as npy_format
from support import BFLOAT16, MiB, assert_identical, peak_memory_of, put, random_array

import gpubuf as gb

RECORD = np.dtype([("id", ">u2"), ("position", "<f4", 3), ("inner", [("when", ">M8[s]")])])
DTYPES = ["?", "u1", "<i2", ">i2", ">f2", "f4", ">f8", ">c16", "g", "M8[ns]", ">m8[D]"]
DTYPES += ["S5", ">U3", "V7", RECORD]
SHAPES = [(), (0,), (3, 0, 2), (1,), (1001,), (1, 1500), (700, 3), (3, 5, 300), (2, 1, 40, 9)]

pytestmark = pytest.mark.usefixtures("small_chunks")


def native(array):
    return array.astype(array.dtype.newbyteorder("="))


def saved_by_numpy(array, version=None):
    file = io.BytesIO()
    npy_format.write_array(file, array, version)
    return file.getvalue()


def with_header(text):
    return npy_format.magic(2, 0) + len(text).to_bytes(4, "little") + text.encode()


def header_of(descr, shape):
    return with_header(repr({"descr": descr, "fortran_order": False, "shape": shape}))


def check_both_ways(npy, values):
    np.save(npy, values)
    assert_identical(gb.load(npy), native(values))
    npy.unlink()
    gb.save(npy, put(values, "device", order="F" if values.flags.fnc else "C"))
    assert npy.read_bytes() == saved_by_numpy(values)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(npy, dtype, order):
    check_both_ways(npy, random_array((37, 41), dtype).copy(order))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes(npy, shape, order):
    check_both_ways(npy, random_array(shape, "f4").copy(order))


@pytest.mark.parametrize("shape", [(), (3, 2)], ids=str)
@pytest.mark.parametrize("field", ["<u4", ">u4"])
def test_items_larger_than_a_chunk(npy, field, shape):
    check_both_ways(npy, random_array(shape, [("row", field, 700)]))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_header_versions(npy, version):
    values = random_array(9, [("größe", "f4"), ("it's \\", "u1")])
    npy.write_bytes(saved_by_numpy(values, version))
    assert_identical(gb.load(npy), values)


def test_field_names_beyond_latin_1(npy):
    values = random_array(9, [("温度", "f4"), ("\\π🌡", "u1")])
    npy.write_bytes(saved_by_numpy(values, (3, 0)))
    assert_identical(gb.load(npy), values)
    gb.save(npy, values)
    assert_identical(np.load(npy), values)


def test_a_header_too_long_for_version_1(npy):
    values = random_array(2, [(f"column {number}", "u1") for number in range(4000)])
    gb.save(npy, values)
    assert npy.read_bytes() == saved_by_numpy(values, (2, 0))
    assert_identical(gb.load(npy), values)


def test_gaps_in_records_are_saved_as_zeros(npy):
    values = random_array(500, np.dtype([("flag", "u1"), ("value", "u4")], align=True))
    gb.save(npy, values)
    assert np.array_equal(gb.load(npy).to_numpy(), values)
    assert not np.load(npy).view("u1").reshape(-1, 8)[:, 1:4].any()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "placement",
    [{}, {"order": "F"}, {"pitched": True}, {"pitch": 4096, "pitch_axis": 0, "label": "file"}],
    ids=str,
)
def test_the_placement_applies_whatever_the_order(npy, kind, placement, order):
    values = random_array((6, 11, 31), ">i4").copy(order)
    np.save(npy, values)
    loaded, model = gb.load(npy, kind=kind, **placement), gb.from_numpy(values, **placement)
    assert (loaded.kind, loaded.strides, loaded.label) == (kind, model.strides, model.label)
    assert_identical(loaded, native(values))


def test_views_of_any_kind_are_saved(npy, kind):
    values = random_array((20, 30, 7), "f8")
    gb.save(npy, put(values, kind, pitched=True)[::-2, 3:].transpose(1, 2, 0))
    assert_identical(np.load(npy), values[::-2, 3:].transpose(1, 2, 0))


def test_other_arrays_are_saved(npy):
    class Tensor:
        values = random_array((4, 5), "f4")
        __dlpack__, __dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    repeated = np.broadcast_to(np.arange(3), (400, 3))
    for array, expected in [
        (Tensor(), Tensor.values),
        (b"\x01\x02", np.uint8([1, 2])),
        (repeated, repeated),
    ]:
        gb.save(npy, array)
        assert_identical(np.load(npy), expected)


def test_only_the_first_of_several_arrays_is_loaded(npy):
    npy.write_bytes(saved_by_numpy(np.arange(3)) + saved_by_numpy(np.ones(4)))
    assert_identical(gb.load(npy), np.arange(3))


@pytest.mark.parametrize(
    "dtype",
    [
        BFLOAT16,
        ml_dtypes.float8_e5m2,
        [("weight", BFLOAT16)],
        {"names": ["low", "all"], "formats": ["u1", "u2"], "offsets": [0, 0]},
    ],
    ids=["bfloat16", "float8", "a bfloat16 field", "overlapping fields"],
)
def test_a_dtype_with_no_name_is_refused_and_the_advice_works(npy, dtype):
    values = random_array(5, dtype)
    raw = f"V{values.itemsize}"
    with pytest.raises(TypeError, match=rf"array\.npy.*cannot name.*view\('{raw}'\)"):
        gb.save(npy, values)
    gb.save(npy, put(values, "device").view(raw))
    assert_identical(gb.load(npy).view(dtype), values)


def test_objects_are_never_unpickled(npy):
    witness = npy.with_name("unpickled")

    class Toucher:
        def __reduce__(self):
            return witness.touch, ()

    np.save(npy, np.array([Toucher()]))
    with pytest.raises(ValueError, match=r"array\.npy.*pickled Python objects"):
        gb.load(npy)
    assert not witness.exists()


def test_every_truncation_is_named(npy):
    whole = saved_by_numpy(np.arange(3))
    for length in range(len(whole)):
        npy.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"array\.npy.*truncated"):
            gb.load(npy)


BAD_FILES = {
    "text": (b"1,2,3\n4,5,6\n", "not a .npy file: it starts with b'1,2,3"),
    "pickle": (pickle.dumps([1, 2]), "not a .npy file"),
    "future version": (npy_format.magic(4, 0) + bytes(99), "version 4.0"),
    "huge header": (npy_format.magic(2, 0) + b"\xff" * 99, "claims 4,294,967,295 bytes"),
    "huge shape": (header_of("<f8", (2**20, 2**20)), "8,796,093,022,208 bytes, but 0 follow"),
    "negative shape": (header_of("<f8", (-1, -1)), "shape (-1, -1)"),
    "empty items": (header_of("|V0", (3,)), "dtype |V0"),
    "subarray": (header_of(("<f4", (3,)), (0,)), "no Buffer can have"),
    "unknown dtype": (header_of("<q9", (0,)), "header is damaged"),
    "open bracket": (with_header("{'descr': ("), "header is damaged"),
    "unhashable key": (with_header("{[]: 1}"), "header is damaged"),
    "a call": (with_header("print()"), "header is damaged"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_before_any_large_allocation(npy, name):
    contents, cause = BAD_FILES[name]
    npy.write_bytes(contents)

    def refuse():
        with pytest.raises(ValueError, match=rf"array\.npy.*{re.escape(cause)}"):
            gb.load(npy)

    assert peak_memory_of(refuse) < 16 * MiB
