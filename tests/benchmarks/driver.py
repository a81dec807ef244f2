"""The CUDA driver with no library in between, for the ceilings and for cudaHostAlloc's cost."""

import ctypes
import weakref
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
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
    "cuStreamCreate": 2000,
    "cuStreamSynchronize": 2000,
    "cuMemAlloc": 3020,
    "cuMemFree": 3020,
    "cuMemHostAlloc": 2020,
    "cuMemFreeHost": 2000,
    "cuMemcpyHtoDAsync": 3020,
    "cuMemcpyDtoHAsync": 3020,
    "cuMemcpyDtoDAsync": 3020,
}
_STREAM_NON_BLOCKING = 1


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
        device, self._context, self._stream = c_int(), c_void_p(), c_void_p()
        self._cuda.cuInit(0)
        self._cuda.cuDeviceGet(byref(device), ordinal)
        self._cuda.cuDevicePrimaryCtxRetain(byref(self._context), device)
        with self:
            self._cuda.cuStreamCreate(byref(self._stream), _STREAM_NON_BLOCKING)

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

    def copier(self, direction, dst, src, nbytes):
        """Return a call that copies between two addresses ("HtoD", "DtoH" or "DtoD") and waits."""
        queue = getattr(self._cuda, f"cuMemcpy{direction}Async")
        wait, stream = self._cuda.cuStreamSynchronize, self._stream
        arguments = (c_void_p(dst), c_void_p(src), c_size_t(nbytes), stream)

        def copy():
            queue(*arguments)
            wait(stream)

        return copy

    def pinning_ways(self):
        yield Way(PLAIN, "cuMemHostAlloc", self.allocate)
