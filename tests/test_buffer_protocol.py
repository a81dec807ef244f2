"""Every request of the buffer protocol is served or refused as PEP 3118 says."""

import contextlib
import ctypes
import hashlib
import io
import sys

import numpy as np
import pytest
from support import BFLOAT16, HOST_VISIBLE_KINDS, MiB, assert_identical, random_array

import gpubuf as gb

WRITABLE, FORMAT, ND = 0x1, 0x4, 0x8
STRIDES = 0x10 | ND
REQUESTS = {
    "SIMPLE": 0,
    "ND": ND,
    "STRIDES": STRIDES,
    "C_CONTIGUOUS": 0x20 | STRIDES,
    "F_CONTIGUOUS": 0x40 | STRIDES,
    "ANY_CONTIGUOUS": 0x80 | STRIDES,
    "INDIRECT": 0x100 | STRIDES,
}
STRIDED_REQUESTS = {"STRIDES", "INDIRECT"}
C_REQUESTS = set(REQUESTS) - {"F_CONTIGUOUS"}
F_REQUESTS = STRIDED_REQUESTS | {"F_CONTIGUOUS", "ANY_CONTIGUOUS"}


class PyBuffer(ctypes.Structure):
    _fields_ = (
        ("buf", ctypes.c_void_p),
        ("obj", ctypes.c_void_p),
        ("len", ctypes.c_ssize_t),
        ("itemsize", ctypes.c_ssize_t),
        ("readonly", ctypes.c_int),
        ("ndim", ctypes.c_int),
        ("format", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_ssize_t)),
        ("strides", ctypes.POINTER(ctypes.c_ssize_t)),
        ("suboffsets", ctypes.POINTER(ctypes.c_ssize_t)),
        ("internal", ctypes.c_void_p),
    )


@contextlib.contextmanager
def requested(exporter, flags):
    view = PyBuffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(exporter), ctypes.byref(view), flags)
    try:
        yield view
    finally:
        ctypes.pythonapi.PyBuffer_Release(ctypes.byref(view))


def assert_refused(exporter, flags, match=None):
    with pytest.raises(BufferError, match=match), requested(exporter, flags):
        pass


def assert_describes(view, buffer, flags):
    assert view.obj == id(buffer)
    assert (view.len, view.itemsize, view.readonly) == (buffer.nbytes, 4, 0)
    assert view.format == (b"f" if flags & FORMAT else None)
    assert not view.suboffsets
    assert bool(view.shape) == (flags & ND == ND and buffer.ndim > 0)
    assert bool(view.strides) == (flags & STRIDES == STRIDES and buffer.ndim > 0)
    if flags & ND:
        assert view.ndim == buffer.ndim
    else:
        # Without a shape, consumers such as hashlib insist on a flat run of bytes.
        assert view.ndim <= 1
    if view.shape:
        assert tuple(view.shape[: view.ndim]) == buffer.shape
    if buffer.size:
        assert ctypes.c_float.from_address(view.buf).value == buffer[(0,) * buffer.ndim].item()
    if view.strides and buffer.size:
        for axis in np.flatnonzero(np.greater(buffer.shape, 1)):
            assert view.strides[axis] == buffer.strides[axis]


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
@pytest.mark.parametrize(
    ("placement", "index", "served"),
    [
        pytest.param({}, ..., C_REQUESTS, id="C order"),
        pytest.param({"order": "F"}, ..., F_REQUESTS, id="F order"),
        pytest.param({"pitched": True}, ..., STRIDED_REQUESTS, id="pitched"),
        pytest.param({}, np.s_[:, ::2], STRIDED_REQUESTS, id="stepped"),
        pytest.param({}, np.s_[::-1, ::-1], STRIDED_REQUESTS, id="reversed"),
        pytest.param({}, 1, REQUESTS, id="one axis"),
        pytest.param({"pitched": True}, np.s_[1:2], REQUESTS, id="one pitched row"),
        pytest.param({"pitched": True}, np.s_[:0], REQUESTS, id="empty"),
        pytest.param({}, (1, 2), REQUESTS, id="0-d"),
    ],
)
def test_every_request(kind, placement, index, served):
    buffer = gb.from_numpy(random_array((3, 4), "f4"), kind=kind, **placement)[index]
    references = sys.getrefcount(buffer)
    for name, request in REQUESTS.items():
        for flags in (request, request | WRITABLE, request | FORMAT, request | WRITABLE | FORMAT):
            if name in served:
                with requested(buffer, flags) as view:
                    assert_describes(view, buffer, flags)
            else:
                assert_refused(buffer, flags, "contiguous")
    assert sys.getrefcount(buffer) == references


@pytest.mark.parametrize("flags", REQUESTS.values(), ids=REQUESTS)
def test_device_memory_is_refused_with_advice(flags):
    assert_refused(gb.empty(3), flags, "to_numpy.*map")


@pytest.mark.parametrize(
    "dtype",
    [*"?bBhHiIlLqQefdgFDG", ">i4", ">c16", "S5", "U3", "i2,f8", np.dtype("i2,f8", align=True)],
    ids=str,
)
def test_the_format_describes_the_dtype(dtype):
    values = np.ones((2, 3), dtype)
    exported = np.asarray(memoryview(gb.from_numpy(values, dtype, kind="host")))
    np.testing.assert_array_equal(exported, values, strict=True)


OUT_OF_ORDER = np.dtype({"names": ["x", "y"], "formats": ["i4", "i4"], "offsets": [4, 0]})


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ns]", BFLOAT16, OUT_OF_ORDER], ids=str)
def test_a_dtype_with_no_format_is_exported_only_without_one(dtype):
    buffer = gb.zeros(3, dtype, kind="host")
    assert_refused(buffer, STRIDES | FORMAT)
    with requested(buffer, STRIDES) as view:
        assert (view.itemsize, view.format) == (buffer.itemsize, None)


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_memoryview_reads_and_writes_in_place(kind):
    values = random_array((3, 4), "i4")
    buffer = gb.from_numpy(values, kind=kind, pitched=True)
    view = memoryview(buffer[::-1, 1::2])
    assert view.tolist() == values[::-1, 1::2].tolist()
    view[0, 1] = values[2, 3] = 77
    assert_identical(buffer, values)


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_the_standard_library_takes_a_buffer(kind):
    values = random_array((3, 4), "i4")
    buffer = gb.empty_like(values, kind=kind)
    assert io.BytesIO(values.tobytes()).readinto(buffer) == values.nbytes
    assert hashlib.sha256(buffer).digest() == hashlib.sha256(values).digest()
    assert bytes(buffer.T) == values.T.tobytes()


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_the_rounding_of_a_block_is_not_visible(kind):
    assert len(memoryview(gb.empty(4 * MiB + 1, "u1", kind=kind))) == 4 * MiB + 1
