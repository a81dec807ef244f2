"""to_numpy, item, and NumPy's own asarray and array."""

import mmap

import numpy as np
import pytest
from numpy_versions import ARRAY_ASKS_FOR_A_COPY, needs
from support import BFLOAT16, HOST_VISIBLE_KINDS, KiB, MiB, Twin, assert_identical, random_array

import gpubuf as gb


@pytest.mark.parametrize(
    "nbytes", [1, 4 * KiB, 64 * KiB + 1, 256 * KiB - 1, MiB, 4 * MiB + 3, 9 * MiB]
)
def test_round_trip(kind, nbytes):
    values = random_array(nbytes, "u1")
    assert_identical(gb.from_numpy(values, kind=kind).to_numpy(), values)


def test_round_trip_of_more_than_the_staging_memory():
    values = random_array(150 * MiB + 5, "u1")
    assert_identical(gb.from_numpy(values).to_numpy(), values)


@pytest.mark.parametrize("shape", [(5, 7), (1500, 1001)], ids=str)
@pytest.mark.parametrize("placement", [{}, {"order": "F"}, {"pitched": True}], ids=str)
def test_the_result_is_a_new_ordinary_array(kind, shape, placement):
    twin = Twin.random(shape, "i4", kind, **placement)
    array = twin.actual.to_numpy()
    assert type(array) is np.ndarray
    assert array.flags.c_contiguous
    assert array.flags.owndata
    assert_identical(array, twin.model)
    array[...] = 0
    twin.check()


@pytest.mark.parametrize(
    "take",
    [lambda out: out[:3, :4], lambda out: out[1:7:2, 8:0:-2], lambda out: out[2:6, 1:4].T],
    ids=["corner", "steps", "transposed"],
)
@pytest.mark.parametrize("dtype", ["i2", ">i2", "f8"])
def test_out_is_filled_and_returned(kind, take, dtype):
    values = random_array((3, 4), "i2")
    out = Twin.random((7, 9), dtype, "numpy").view(take)
    assert gb.from_numpy(values, kind=kind).to_numpy(out=out.actual) is out.actual
    out.model[...] = values
    out.check()


@pytest.mark.parametrize("dtype", ["u1", "f2", ">f8", "c16", "U32"])
def test_dtype_converts_unsafely(kind, dtype):
    values = random_array((3, 4), "f4")
    assert_identical(gb.from_numpy(values, kind=kind).to_numpy(dtype=dtype), values.astype(dtype))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", ">f8", "c8", "S3", "i2,u1", BFLOAT16])
def test_item_gives_a_python_value(kind, dtype):
    values = random_array((3, 4), dtype)
    buffer = gb.from_numpy(values, dtype, kind=kind)
    for element in (buffer[2, 1], buffer[2:, 1:2]):
        assert element.item() == values.item(2, 1)
        assert type(element.item()) is type(values.item(2, 1))


@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.parametrize("read", [gb.Buffer.item, bool])
def test_item_and_truth_need_one_element(read, size):
    with pytest.raises(ValueError, match=r"size|element"):
        read(gb.zeros(size))


def test_truth_is_that_of_the_one_element(kind):
    assert [bool(item) for item in gb.from_numpy([0.0, 2.0], kind=kind)] == [False, True]


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
@pytest.mark.parametrize("dtype", ["i4", ">f8", "M8[ms]", "V5", "i2,f8", BFLOAT16])
def test_asarray_is_a_writable_view_for_every_dtype(kind, dtype):
    twin = Twin.random((5, 6), dtype, kind, pitched=True)[::-1, 1::2]
    array = np.asarray(twin.actual, copy=False)
    assert array.strides == twin.actual.strides
    assert_identical(array, twin.model)
    array[0] = twin.model[0] = random_array(3, dtype)
    twin.check()
    twin.actual[1] = twin.model[1] = random_array(3, dtype)
    assert_identical(array, twin.model)


@pytest.mark.parametrize("kind", ["pinned", "managed", "host"])
def test_ptr_is_the_host_address(kind):
    view = gb.empty((5, 6), kind=kind)[2:, ::-1]
    assert view.ptr == np.asarray(view).ctypes.data


@pytest.mark.parametrize("shape", [(), (0,), (3, 4)], ids=str)
def test_asarray_of_device_memory_is_refused_with_advice(shape):
    with pytest.raises(TypeError, match=r"to_numpy.*map"):
        np.asarray(gb.zeros(shape))


@needs(ARRAY_ASKS_FOR_A_COPY)
@pytest.mark.parametrize("dtype", ["i4", "M8[ms]"])
def test_array_makes_a_copy_of_any_kind(kind, dtype):
    twin = Twin.random((5, 6), dtype, kind)
    array = np.array(twin.actual)
    assert_identical(array, twin.model)
    array[...] = 0
    twin.check()


@needs(ARRAY_ASKS_FOR_A_COPY)
def test_array_takes_a_dtype(kind):
    values = random_array((5, 6), "i2")
    assert_identical(np.array(gb.from_numpy(values, kind=kind), "f8"), values.astype("f8"))


@pytest.mark.parametrize("convert", [int, float, complex])
def test_a_number_is_the_one_element_and_not_its_bytes_as_text(kind, convert):
    assert convert(gb.full(1, ord("7"), "u1", kind=kind)) == ord("7")
    with pytest.raises(ValueError, match="size 1"):
        convert(gb.full(2, ord("7"), "u1", kind=kind))


@pytest.mark.parametrize("other", [0, 0.0, np.float32(0), np.zeros(1)], ids=repr)
def test_comparing_with_values_is_refused_instead_of_being_false(other):
    buffer = gb.zeros(1)
    with pytest.raises(TypeError, match="compare"):
        buffer == other  # noqa: B015
    assert buffer in {None, buffer}
    assert buffer != buffer[:]


@pytest.mark.parametrize("threads", [2, 8], indirect=True)
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)], ids=["in order", "transposed"])
def test_a_download_into_memory_that_has_no_pages_yet(axes, threads):
    values = random_array((3, 5_000_011), "u4")
    source = gb.from_numpy(values.transpose(axes)).transpose(axes)
    untouched = np.frombuffer(mmap.mmap(-1, values.nbytes + 8, mmap.MAP_PRIVATE), "u4")
    untouched[0] = untouched[-1] = 7
    source.to_numpy(untouched[1:-1].reshape(values.shape))
    assert_identical(untouched[1:-1], values.ravel())
    assert untouched[0] == untouched[-1] == 7
