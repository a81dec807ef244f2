"""The CUDA driver with no library in between, for the ceilings and for cudaHostAlloc's cost."""

import ctypes
import weakref
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy as np

from .libraries import PLAIN, Library, Way


def _check(status, function, _arguments):
    if status != 0:
        raise RuntimeError(f"{function.__name__} failed with CUDA error {status}")


class Driver(Library):
    name = "driver"
    version = None
    kinds = ("pinned",)

    def __init__(self, ordinal):
        self._libcuda = ctypes.CDLL("libcuda.so.1")
        device, context = c_int(), c_void_p()
        self._function("cuInit")(0)
        self._function("cuDeviceGet")(byref(device), ordinal)
        self._function("cuDevicePrimaryCtxRetain")(byref(context), device)
        self._function("cuCtxSetCurrent")(context)

    def _function(self, name):
        function = self._libcuda[name]
        function.errcheck = _check
        return function

    def allocate(self, operand):
        address, nbytes = c_void_p(), operand.parent_nbytes
        self._function("cuMemHostAlloc")(byref(address), c_size_t(nbytes), 0)
        block = (ctypes.c_char * nbytes).from_address(address.value)
        weakref.finalize(block, self._function("cuMemFreeHost"), address)
        return np.frombuffer(block, operand.dtype).reshape(operand.parent_shape)

    @contextmanager
    def device_memory(self, nbytes):
        """Give the address of `nbytes` on the device."""
        address = c_void_p()
        self._function("cuMemAlloc_v2")(byref(address), c_size_t(nbytes))
        try:
            yield address.value
        finally:
            self._function("cuMemFree_v2")(address)

    def copier(self, direction, dst, src, nbytes):
        """Return a call that copies between two addresses ("HtoD", "DtoH" or "DtoD") and waits."""
        queue = self._function(f"cuMemcpy{direction}Async_v2")
        wait = self._function("cuStreamSynchronize")
        arguments = (c_void_p(dst), c_void_p(src), c_size_t(nbytes), None)

        def copy():
            queue(*arguments)
            wait(None)

        return copy

    def pinning_ways(self):
        yield Way(PLAIN, "cuMemHostAlloc", self.allocate)
