"""What a consumer finds in the capsule of a Buffer."""

import dlpack
import ml_dtypes
import numpy as np
import pytest
from dlpack import CPU, CUDA, IS_COPIED, LEGACY, READ_ONLY, VERSIONED
from foreign_arrays import SHAPE, each_ascending_view, needs_driver, read_strided
from numpy_versions import DLPACK_IMPORTS_ARE_WRITABLE, HAS_DLPACK_1, needs
from support import HOST_VISIBLE_KINDS, assert_identical, random_array, random_bytes

import gpubuf as gb

DTYPES = {(code, 8 * dtype.itemsize): dtype for dtype, code in dlpack.TYPE_CODES.items()}


@pytest.fixture
def export():
    """Takes a Buffer's tensor as a consumer does, and deletes it after the test."""
    tensors = []

    def export(buffer, max_version=(1, 0), **keywords):
        tensors.append(dlpack.consume(buffer.__dlpack__(max_version=max_version, **keywords)))
        return tensors[-1]

    yield export
    for tensor in tensors:
        dlpack.delete(tensor)


def device_of(tensor):
    return tensor.device_type, tensor.device_id


def contents(tensor):
    assert (tensor.lanes, tensor.byte_offset) == (1, 0)
    dtype = DTYPES[tensor.code, tensor.bits]
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]]
    shape, on_gpu = tensor.shape[: tensor.ndim], tensor.device_type == CUDA
    return read_strided(tensor.data, shape, strides, dtype, on_gpu=on_gpu)


def read_only(buffer):
    return gb.from_pointer(buffer.ptr, buffer.shape, buffer.dtype, owner=buffer, readonly=True)


@each_ascending_view
@pytest.mark.parametrize("max_version", [None, (1, 0)], ids=["legacy", "versioned"])
def test_a_tensor_shares_the_view(export, backend, kind, take, max_version):
    values = random_array(SHAPE, "i4")
    view = take(gb.from_numpy(values, kind=kind, pitched=True))
    tensor = export(view, max_version)
    expected_device = (CPU if backend == "cpu" else dlpack.DEVICE_TYPES[kind], 0)
    assert device_of(tensor) == view.__dlpack_device__() == expected_device
    assert tensor.data == view.ptr
    assert_identical(contents(tensor), take(values))


def test_a_negative_stride_is_refused_unless_it_is_never_stepped(export):
    values = random_array((5, 6), "f8")
    reversed_rows = gb.from_numpy(values)[::-1]
    with pytest.raises(BufferError, match="negative"):
        export(reversed_rows)
    assert min(export(reversed_rows[:1]).strides[:2]) >= 0
    assert_identical(contents(export(reversed_rows, copy=True)), values[::-1])


@pytest.mark.parametrize("shape", [(0,), (4, 0), (0, 4), (3, 0, 2)], ids=str)
def test_an_empty_tensor_has_strides_and_no_data(export, kind, shape):
    tensor = export(gb.empty(shape, kind=kind, pitched=len(shape) > 1))
    assert tuple(tensor.shape[: tensor.ndim]) == shape
    assert tensor.strides
    assert tensor.data is None


@pytest.mark.parametrize(
    ("max_version", "name"),
    [
        (None, LEGACY),
        ((0, 8), LEGACY),
        ((1, 0), VERSIONED),
        ((1, 99), VERSIONED),
        ((2, 0), VERSIONED),
    ],
    ids=str,
)
def test_max_version_chooses_the_capsule(max_version, name):
    assert dlpack.name_of(gb.empty(3).__dlpack__(max_version=max_version)) == name


def test_a_newer_consumer_is_given_version_1(export):
    assert export(gb.empty(3), (2, 0)).major == 1


@pytest.mark.parametrize("dtype", dlpack.TYPE_CODES, ids=str)
def test_every_dtype_that_has_a_code(export, dtype):
    values = random_bytes(5 * dtype.itemsize).view(dtype)
    assert_identical(contents(export(gb.from_numpy(values))), values)


@pytest.mark.parametrize(
    "dtype", ["i2,f4", "V2", "S4", "U1", "M8[s]", "m8[s]", "g", "G", ml_dtypes.int4], ids=str
)
def test_a_dtype_without_a_code_is_refused(dtype):
    with pytest.raises(BufferError, match="DLPack"):
        gb.empty(3, dtype).__dlpack__(max_version=(1, 3))


def test_foreign_byte_order_is_refused():
    with pytest.raises(BufferError, match="DLPack"):
        gb.wrap(np.array([1, 256, 65536], ">u4")).__dlpack__(max_version=(1, 3))


def test_a_pitch_that_splits_an_item_is_refused_unless_it_is_never_stepped(export):
    values = random_array((4, 3), "c16")
    buffer = gb.from_numpy(values, pitch=56)
    with pytest.raises(BufferError, match="stride"):
        export(buffer)
    assert_identical(contents(export(buffer[2:3])), values[2:3])
    assert_identical(contents(export(buffer, copy=True)), values)


def test_only_a_versioned_capsule_can_say_read_only(export, kind):
    buffer = gb.zeros(3, kind=kind)
    assert export(buffer).flags == 0
    assert export(read_only(buffer)[1:]).flags == READ_ONLY
    with pytest.raises(BufferError, match="read-only"):
        export(read_only(buffer), None)


@pytest.mark.parametrize("copy", [None, False, True])
def test_copy_within_the_device(export, kind, copy):
    values = random_array(SHAPE, "i4")
    view = gb.from_numpy(values, kind=kind)[::2, 2:]
    tensor = export(view, dl_device=view.__dlpack_device__(), copy=copy)
    assert device_of(tensor) == view.__dlpack_device__()
    assert tensor.flags == (IS_COPIED if copy else 0)
    assert (tensor.data == view.ptr) == (not copy)
    assert_identical(contents(tensor), values[::2, 2:])


def test_a_copy_of_a_read_only_buffer_is_writable(export):
    buffer = read_only(gb.full(3, 7))
    assert export(buffer, copy=True).flags == IS_COPIED
    assert_identical(contents(export(buffer, None, copy=True)), np.full(3, 7))


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_the_cpu_shares_what_it_can_reach(export, kind):
    buffer = gb.zeros(3, kind=kind)
    tensor = export(buffer, dl_device=(CPU, 0), copy=False)
    assert (device_of(tensor), tensor.flags) == ((CPU, 0), 0)
    assert tensor.data == np.asarray(buffer).ctypes.data


@needs_driver
def test_the_cpu_gets_a_copy_of_device_memory(export):
    values = random_array(SHAPE, "i4")
    buffer = gb.from_numpy(values, pitched=True)
    tensor = export(buffer, dl_device=(CPU, 0))
    assert (device_of(tensor), tensor.flags) == ((CPU, 0), IS_COPIED)
    assert_identical(contents(tensor), values)
    with pytest.raises(BufferError, match="copy"):
        export(buffer, dl_device=(CPU, 0), copy=False)


@needs_driver
@pytest.mark.parametrize("kind", ["mapped", "managed"])
def test_the_gpu_shares_what_it_can_reach(export, kind):
    values = random_array(SHAPE, "i4")
    buffer = gb.from_numpy(values, kind=kind)
    for tensor in (export(buffer, dl_device=(CUDA, 0), copy=False), export(buffer.device_view())):
        assert (device_of(tensor), tensor.data) == ((CUDA, 0), buffer.ptr)
        assert_identical(contents(tensor), values)


@pytest.mark.parametrize(
    ("kind", "dl_device"),
    [("host", (CUDA, 0)), ("device", (CUDA, 1)), ("device", (4, 0)), ("host", (CPU, 1))],
    ids=str,
)
def test_a_device_that_cannot_share_the_memory_is_refused(export, kind, dl_device):
    with pytest.raises(BufferError, match="device"):
        export(gb.empty(3, kind=kind), dl_device=dl_device, copy=False)


@pytest.mark.backends("fake")
def test_only_device_memory_names_its_gpu(export, kind):
    buffer = gb.empty(3, kind=kind, device=1)
    assert export(buffer).device_id == buffer.__dlpack_device__()[1] == (kind == "device")


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"stream": 0}, ValueError),
        ({"stream": -2}, ValueError),
        ({"stream": "1"}, TypeError),
        ({"stream": 1.0}, TypeError),
        ({"max_version": 1}, TypeError),
        ({"max_version": (1,)}, TypeError),
        ({"max_version": ("1", "0")}, TypeError),
        ({"dl_device": "cpu"}, TypeError),
        ({"dl_device": (1, 0, 0)}, TypeError),
        ({"version": (1, 0)}, TypeError),
    ],
    ids=str,
)
def test_a_bad_argument_is_named(keywords, error):
    with pytest.raises(error, match=next(iter(keywords))):
        gb.empty(3).__dlpack__(**keywords)


@needs(DLPACK_IMPORTS_ARE_WRITABLE)
@each_ascending_view
@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_numpy_writes_through_what_it_imports(kind, take):
    values = random_array(SHAPE, "i4")
    buffer = gb.from_numpy(values, kind=kind, pitched=True)
    np.from_dlpack(take(buffer), copy=False)[...] = take(values)[...] = 7
    assert_identical(buffer, values)


@needs(HAS_DLPACK_1)
def test_numpy_can_ask_for_any_kind_on_the_cpu(kind):
    values = random_array(SHAPE, "i4")
    assert_identical(np.from_dlpack(gb.from_numpy(values, kind=kind), device="cpu"), values)
