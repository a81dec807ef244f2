"""PyTorch, CuPy and Numba behind one interface. Each is imported only by a test that uses it.

Inside `with library.use(stream)` the library works on that stream. `take` views a Buffer as the
library's own array, `assign` queues a copy, and `adopt` makes a gpubuf Stream one of its own.
"""

import contextlib

import pytest


class PyTorch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        if not self.torch.cuda.is_available():
            pytest.skip("PyTorch was built without CUDA")
        self.default_stream = self.torch.cuda.default_stream
        self.side_stream = self.torch.cuda.Stream
        self.use = self.torch.cuda.stream
        self.take = self.torch.from_dlpack

    def adopt(self, stream):
        return self.torch.cuda.ExternalStream(stream.handle)

    def upload(self, values):
        return self.torch.from_numpy(values).cuda()

    def download(self, tensor):
        return tensor.cpu().numpy()

    def address(self, tensor):
        return tensor.data_ptr()

    def assign(self, dst, src):
        dst.copy_(src)


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.adopt = self.cupy.cuda.Stream.from_external
        self.take = self.cupy.from_dlpack
        self.upload = self.cupy.asarray
        self.download = self.cupy.asnumpy
        self.assign = self.cupy.copyto

    def default_stream(self):
        return self.cupy.cuda.Stream.null

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def use(self, stream):
        return stream

    def address(self, array):
        return array.data.ptr


class Numba:
    """Knows only the array interface, and has a stream for each array instead of a current one."""

    def __init__(self):
        pytest.importorskip("numba_cuda")
        self.cuda = pytest.importorskip("numba.cuda")
        self.default_stream = self.cuda.legacy_default_stream
        self.side_stream = self.cuda.stream
        self._stream = 0

    def adopt(self, stream):
        return self.cuda.external_stream(stream.handle)

    @contextlib.contextmanager
    def use(self, stream):
        self._stream = stream
        try:
            yield
        finally:
            self._stream = 0

    def take(self, buffer):
        return self.cuda.as_cuda_array(buffer).bind(self._stream)

    def upload(self, values):
        return self.cuda.to_device(values, self._stream)

    def download(self, array):
        values = array.copy_to_host()
        self.cuda.synchronize()
        return values

    def address(self, array):
        return array.__cuda_array_interface__["data"][0]

    def assign(self, dst, src):
        for row in range(len(dst)):  # Numba copies only what is contiguous
            dst[row].copy_to_device(src[row])


LIBRARIES = (PyTorch, CuPy, Numba)
