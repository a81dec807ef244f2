"""Another library in the process, which uses the same driver, real or stand-in, behind our back."""

import ctypes
import re
import threading
from contextlib import contextmanager
from functools import cache

import numpy as np
from fake_driver.build import HERE, PRODUCT_SOURCES

INVALID_VALUE, INVALID_CONTEXT, NOT_READY = 1, 201, 600
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_NON_BLOCKING, _PORTABLE_AND_MAPPED, _GLOBAL_CAPTURE = 1, 3, 0


class DriverError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} failed with {code}")
        self.code = code


@cache
def _function(name):
    headers = (PRODUCT_SOURCES / "backend/cuda_symbols.h", HERE / "driver.h")
    symbols = "".join(header.read_text() for header in headers)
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
def in_context(context):
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        create("cuCtxPopCurrent")


def on_device(device=0):
    return in_context(context_of(device))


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


def permanent_pinned_bytes(nbytes, device=0):
    """Memory that is never freed, since on a real GPU that waits for every stream."""
    with on_device(device):
        return bytes_at(create("cuMemHostAlloc", nbytes, _PORTABLE_AND_MAPPED), nbytes)


class _Ring:
    """Page-locked and device memory for copies to pass through, handed out in rotation.

    A real driver blocks in a copy that involves pageable memory or stays on the host.
    """

    BYTES = 32 * 2**20

    def __init__(self, device):
        with on_device(device):
            self._device_start = create("cuMemAlloc", self.BYTES)
        self._host = permanent_pinned_bytes(self.BYTES, device)
        self._used = 0
        self._lock = threading.Lock()

    def take(self, nbytes):
        """A page-locked uint8 array, and the address of as many bytes on the device."""
        assert nbytes <= self.BYTES // 2
        with self._lock:
            start = self._used if self._used + nbytes <= self.BYTES else 0
            self._used = start + nbytes
        return self._host[start : start + nbytes], self._device_start + start


_ring_of = cache(_Ring)


class Stream:
    """Queues copies without ever blocking. On the stand-in they stay pending until waited for.

    It is a new stream unless `handle` names one, which may be a default stream of `device`.
    """

    def __init__(self, device=0, handle=None):
        self._device = device
        self._ring = _ring_of(device)
        if handle is None:
            with on_device(device):
                handle = create("cuStreamCreateWithPriority", _NON_BLOCKING, 0)
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle

    def call(self, name, *arguments):
        """Calls a function that takes the stream last."""
        with on_device(self._device):
            call(name, *arguments, self.handle)

    def command(self, name, *arguments):
        """Calls a function that takes the stream first."""
        with on_device(self._device):
            call(name, self.handle, *arguments)

    def _copy(self, dst, src, nbytes, by_way_of):
        self.call("cuMemcpyAsync", by_way_of, src, nbytes)
        self.call("cuMemcpyAsync", dst, by_way_of, nbytes)

    def write(self, address, values):
        """Writes what `values` holds now."""
        array, on_the_device = self._ring.take(values.nbytes)
        array[:] = np.frombuffer(values.tobytes(), "u1")
        self._copy(address, array.ctypes.data, array.nbytes, on_the_device)

    def read(self, address, nbytes):
        """An array that holds zeros, then those bytes once the stream has run.

        It is overwritten after another 16 MiB of reads and writes.
        """
        array, on_the_device = self._ring.take(nbytes)
        array[:] = 0
        self._copy(array.ctypes.data, address, nbytes, on_the_device)
        return array

    @contextmanager
    def capturing(self):
        """Captures the block in global mode, then launches the graph. Raises if it was spoilt."""
        graph = ctypes.c_uint64()
        self.command("cuStreamBeginCapture", _GLOBAL_CAPTURE)
        try:
            yield
        finally:
            self.command("cuStreamEndCapture", ctypes.byref(graph))
        with on_device(self._device):
            self.call("cuGraphLaunch", create("cuGraphInstantiateWithFlags", graph, 0))

    def wait(self):
        self.call("cuStreamSynchronize")

    def destroy(self):
        self.call("cuStreamDestroy")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wait()
