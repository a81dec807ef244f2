"""Arrays that another library owns, which the tests read and write without gpubuf's help."""

import contextlib
from dataclasses import dataclass, replace

import foreign
import numpy as np
import pytest
from foreign import LEGACY_STREAM
from support import assert_identical, bytes_of, random_array

import gpubuf as gb

needs_driver = pytest.mark.backends("fake", "gpu")
GPU_KINDS = tuple(
    pytest.param(kind, marks=needs_driver) for kind in ("device", "pinned", "managed")
)
FOREIGN_KINDS = ("host", *GPU_KINDS)

SHAPE = (12, 20)
VIEWS = {
    "whole": lambda array: array,
    "cropped": lambda array: array[2:-1, 3:-4],
    "stepped": lambda array: array[::3, 1::2],
    "transposed": lambda array: array.T,
    "reversed": lambda array: array[::-1, ::-2],
    "0-d": lambda array: array[5, 7, ...],
}
each_view = pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)
_ASCENDING = {name: take for name, take in VIEWS.items() if name != "reversed"}
each_ascending_view = pytest.mark.parametrize("take", _ASCENDING.values(), ids=_ASCENDING)


def make_wait(waiter, stream):
    """Holds one stream back until what is now queued on another is over."""
    with foreign.on_device():
        event = foreign.create("cuEventCreate", 0)
        foreign.call("cuEventRecord", event, stream)
        foreign.call("cuStreamWaitEvent", waiter, event, 0)


def read_on(handle, address, shape=SHAPE, dtype="i4"):
    """The contiguous array that a kernel on a stream would find at an address."""
    with foreign.Stream(handle=handle) as stream:
        found = stream.read(address, np.empty(shape, dtype).nbytes)
    return found.view(dtype).reshape(shape).copy()


def read_strided(address, shape, strides, dtype, *, on_gpu):
    """A copy of the array that a protocol describes."""
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    nbytes = sum(map(abs, reaches)) + np.dtype(dtype).itemsize
    if on_gpu:
        span = read_on(LEGACY_STREAM, address - below, nbytes, "u1")
    else:
        span = foreign.bytes_at(address - below, nbytes).copy()
    return np.ndarray(shape, dtype, span, below, strides)


@dataclass(frozen=True)
class ForeignArray:
    """A view of a foreign allocation, and NumPy arrays that model the view and the allocation."""

    kind: str
    device: int
    start: int
    whole_model: np.ndarray
    model: np.ndarray

    @property
    def ptr(self):
        return self.start + self.model.ctypes.data - self.whole_model.ctypes.data

    def view(self, take):
        return replace(self, model=take(self.model))

    def __getitem__(self, index):
        return self.view(lambda array: array[index])

    def check(self):
        """Compares the whole allocation, so that a stray write shows."""
        whole, on_gpu = self.whole_model, self.kind == "device"
        found = read_strided(self.start, whole.shape, whole.strides, whole.dtype, on_gpu=on_gpu)
        assert_identical(found, whole)


class Allocator(contextlib.ExitStack):
    """Frees nothing until it is closed, since a real free may wait for a stalled stream."""

    def __call__(self, kind, shape=SHAPE, dtype="i4", device=0):
        values = random_array(shape, dtype)
        if kind == "device":
            start = self._upload(values, device)
        else:
            memory = self.enter_context(self._host_memory(kind, values.nbytes))
            memory[:] = bytes_of(values)
            start = memory.ctypes.data
        self.callback(gb.synchronize)
        return ForeignArray(kind, device, start, values, values)

    def _upload(self, values, device):
        with foreign.on_device(device):
            start = foreign.create("cuMemAlloc", values.nbytes)
        self.callback(self._free, start, device)
        with foreign.Stream(device, LEGACY_STREAM) as stream:
            stream.write(start, values)
        return start

    @staticmethod
    def _free(start, device):
        with foreign.on_device(device):
            foreign.call("cuMemFree", start)

    @staticmethod
    @contextlib.contextmanager
    def _host_memory(kind, nbytes):
        if kind == "host":
            memory = np.empty(nbytes, "u1")  # lives as long as this frame
            yield memory
        else:
            with foreign.host_array(kind, nbytes) as memory:
                yield memory


class Interface:
    """Offers a ForeignArray through __cuda_array_interface__ alone, with any entries replaced."""

    def __init__(self, array, **entries):
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.model.shape,
            "strides": None if array.model.flags.c_contiguous else array.model.strides,
            "typestr": array.model.dtype.str,
            "descr": array.model.dtype.descr,
            "data": (array.ptr, False),
        } | entries


class Owner:
    """Stands for whatever owns some memory, and can be watched through a weak reference."""
