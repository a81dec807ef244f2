"""The CUDA driver with no library in between, for the ceilings and for the cost of page-locking."""

import ctypes
import weakref
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import partial
from types import SimpleNamespace

import numpy as np

from .libraries import PLAIN, Library, Way

# Each function, with the API version whose signature is used here.
_FUNCTIONS = {
    "cuInit": 2000,
    "cuDeviceGet": 2000,
    "cuDevicePrimaryCtxRetain": 7000,
    "cuCtxPushCurrent": 4000,
    "cuCtxPopCurrent": 4000,
    "cuStreamCreateWithPriority": 5050,
    "cuStreamSynchronize": 2000,
    "cuMemAlloc": 3020,
    "cuMemFree": 3020,
    "cuMemHostAlloc": 2020,
    "cuMemFreeHost": 2000,
    "cuMemHostRegister": 6050,
    "cuMemHostUnregister": 4000,
    "cuMemcpyHtoDAsync": 3020,
    "cuMemcpyDtoHAsync": 3020,
    "cuMemcpyDtoDAsync": 3020,
}
_STREAM_NON_BLOCKING = 1
_PORTABLE_AND_MAPPED = 3


def _load(libcuda, name):
    """Return the driver function `name`, made to raise when it fails."""

    def check(status, _function, _arguments):
        if status != 0:
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    address = c_void_p()
    libcuda.cuGetProcAddress_v2(name.encode(), byref(address), _FUNCTIONS[name], c_uint64(), None)
    if not address:
        raise RuntimeError(f"the driver has no {name}")
    function = ctypes.CFUNCTYPE(c_int)(address.value)
    function.errcheck = check
    return function


class Driver(Library):
    """A context manager, inside which the device's primary context is current."""

    name = "driver"
    version = None
    kinds = ("pinned",)

    def __init__(self, ordinal):
        libcuda = ctypes.CDLL("libcuda.so.1")
        self._cuda = SimpleNamespace(**{name: _load(libcuda, name) for name in _FUNCTIONS})
        device, self._context = c_int(), c_void_p()
        self._streams = (c_void_p(), c_void_p())
        self._cuda.cuInit(0)
        self._cuda.cuDeviceGet(byref(device), ordinal)
        self._cuda.cuDevicePrimaryCtxRetain(byref(self._context), device)
        with self:
            for stream in self._streams:
                self._cuda.cuStreamCreateWithPriority(byref(stream), _STREAM_NON_BLOCKING, 0)

    def __enter__(self):
        self._cuda.cuCtxPushCurrent(self._context)
        return self

    def __exit__(self, *_exception):
        self._cuda.cuCtxPopCurrent(byref(c_void_p()))

    def allocate(self, operand):
        address, nbytes = c_void_p(), operand.parent_nbytes
        self._cuda.cuMemHostAlloc(byref(address), c_size_t(nbytes), 0)
        block = (ctypes.c_char * nbytes).from_address(address.value)
        weakref.finalize(block, self._cuda.cuMemFreeHost, address)
        return np.frombuffer(block, operand.dtype).reshape(operand.parent_shape)

    @contextmanager
    def device_memory(self, nbytes):
        """Give the address of `nbytes` on the device."""
        address = c_void_p()
        self._cuda.cuMemAlloc(byref(address), c_size_t(nbytes))
        try:
            yield address.value
        finally:
            self._cuda.cuMemFree(address)

    def _queuer(self, stream, direction, dst, src, nbytes):
        queue = getattr(self._cuda, f"cuMemcpy{direction}Async")
        return partial(queue, c_void_p(dst), c_void_p(src), c_size_t(nbytes), stream)

    def copier(self, direction, dst, src, nbytes):
        """Return a call that copies between two addresses ("HtoD", "DtoH" or "DtoD") and waits."""
        wait, stream = self._cuda.cuStreamSynchronize, self._streams[0]
        queue = self._queuer(stream, direction, dst, src, nbytes)

        def copy():
            queue()
            wait(stream)

        return copy

    def duplex_copier(self, up, down, nbytes):
        """Return a call that uploads one (dst, src) pair while it downloads another, and waits."""
        stream = self._streams[1]
        start_upload = self._queuer(stream, "HtoD", *up, nbytes)
        download = self.copier("DtoH", *down, nbytes)

        def copy():
            start_upload()
            download()
            self._cuda.cuStreamSynchronize(stream)

        return copy

    def pinning_ways(self):
        yield Way(PLAIN, "cuMemHostAlloc", self.allocate)

    def pinning_in_place_ways(self):
        @contextmanager
        def registering(array):
            address = c_void_p(array.ctypes.data)
            self._cuda.cuMemHostRegister(address, c_size_t(array.nbytes), _PORTABLE_AND_MAPPED)
            try:
                yield
            finally:
                self._cuda.cuMemHostUnregister(address)

        yield Way(PLAIN, "cuMemHostRegister", registering)
