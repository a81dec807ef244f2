"""Another library in the process, which uses the same driver, real or stand-in, behind our back."""

import ctypes
import re
from contextlib import contextmanager
from functools import cache

import numpy as np
from fake_driver.build import PRODUCT_SOURCES

INVALID_VALUE, INVALID_CONTEXT, NOT_READY = 1, 201, 600
_NON_BLOCKING, _PORTABLE_AND_MAPPED = 1, 3


class DriverError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} failed with {code}")
        self.code = code


@cache
def _function(name):
    symbols = (PRODUCT_SOURCES / "backend/cuda_symbols.h").read_text()
    version = int(re.search(rf"X\({name}, (\d+)\)", symbols)[1])
    address = ctypes.c_void_p()
    look_up = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
    look_up(name.encode(), ctypes.byref(address), version, ctypes.c_uint64(0), None)
    return ctypes.CFUNCTYPE(ctypes.c_int)(address.value)


def status_of(name, *arguments):
    words = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    return _function(name)(*words)


def call(name, *arguments):
    if code := status_of(name, *arguments):
        raise DriverError(name, code)


def create(name, *arguments):
    """Calls a function that puts a handle, an address or a number in its first argument."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def current_device():
    try:
        return create("cuCtxGetDevice")
    except DriverError as error:
        if error.code != INVALID_CONTEXT:
            raise
        return None


def context_of(device):
    call("cuInit", 0)
    return create("cuDevicePrimaryCtxRetain", device)


@contextmanager
def on_device(device=0):
    call("cuCtxPushCurrent", context_of(device))
    try:
        yield
    finally:
        create("cuCtxPopCurrent")


def bytes_at(address, nbytes):
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))


@contextmanager
def _held(undo, address):
    try:
        yield
    finally:
        with on_device():
            call(undo, address)


def registered(array):
    """Page-locks a contiguous array until the end of the `with` block."""
    with on_device():
        call("cuMemHostRegister", array.ctypes.data, array.nbytes, _PORTABLE_AND_MAPPED)
    return _held("cuMemHostUnregister", array.ctypes.data)


@contextmanager
def host_array(memory, nbytes):
    """A uint8 array in "pinned", "managed" or "registered" memory."""
    if memory == "registered":
        array = np.empty(nbytes, "u1")
        with registered(array):
            yield array
        return
    allocate, free = {
        "pinned": ("cuMemHostAlloc", "cuMemFreeHost"),
        "managed": ("cuMemAllocManaged", "cuMemFree"),
    }[memory]
    with on_device():
        address = create(allocate, nbytes, 1)  # portable, or attached globally
    with _held(free, address):
        yield bytes_at(address, nbytes)


class Stream:
    """Queues copies, which on the stand-in stay pending until somebody waits for them."""

    def __init__(self, device=0):
        self._device = device
        self._destinations = []  # kept alive for as long as the driver may write them
        with on_device(device):
            self.handle = create("cuStreamCreate", _NON_BLOCKING)

    def call(self, name, *arguments):
        with on_device(self._device):
            call(name, *arguments, self.handle)

    def write(self, address, values):
        self.call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes)

    def read(self, address, nbytes):
        """An array that holds those bytes once the stream has run, and zeros until then."""
        array = np.zeros(nbytes, "u1")
        self._destinations.append(array)
        self.call("cuMemcpyDtoHAsync", array.ctypes.data, address, nbytes)
        return array

    def wait(self):
        self.call("cuStreamSynchronize")
        self._destinations.clear()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wait()
