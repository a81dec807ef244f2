"""Errands that exchange arrays with PyTorch in both directions, between its kernels."""

import ctypes
import importlib.util

import numpy as np

import gpubuf as gb

from .errands import DTYPE, Errand, verify
from .gauges import Gauge

SIDE_STREAMS = 3


def find():
    """A Companion, if PyTorch is installed and shares a real GPU with gpubuf."""
    if gb.devices()[0].device == "cpu" or not importlib.util.find_spec("torch"):
        return None
    if hasattr(ctypes.CDLL("libcuda.so.1"), "fake_calls"):  # the stand-in cannot serve PyTorch
        return None
    torch = importlib.import_module("torch")
    return Companion(torch) if torch.cuda.is_available() else None


class Companion:
    """All threads share its streams, so each finds the others' kernels in its way."""

    def __init__(self, torch):
        self._torch = torch
        self._streams = [torch.cuda.default_stream()]
        self._streams += [torch.cuda.Stream() for _ in range(SIDE_STREAMS)]
        self.version = torch.__version__
        self.errands = [
            Errand(self.copy_to_and_from_a_tensor, operations=4, weight=10),
            Errand(self.lend_a_buffer, operations=5, weight=10),
            Errand(self.release_a_buffer_under_a_kernel, operations=7, weight=10),
            Errand(self.work_on_its_stream, operations=5, weight=10),
        ]
        # Its cache stays, since a few sizes on a few streams have filled that during the warm-up.
        self.gauges = [Gauge("PyTorch's live bytes", torch.cuda.memory_allocated)]

    def _on_any_stream(self, worker):
        return self._torch.cuda.stream(worker.pick(self._streams))

    def _empty_like(self, values):
        return self._torch.empty(values.shape, dtype=self._torch.int32, device="cuda")

    def copy_to_and_from_a_tensor(self, worker):
        values = worker.values()
        with self._on_any_stream(worker):
            tensor = self._empty_like(values)
            gb.copy(tensor, values)
            tensor.add_(1)
            verify(gb.wrap(tensor).to_numpy(), values + 1)

    def lend_a_buffer(self, worker):
        """The kernel follows a pending copy, and the download follows the kernel."""
        values = worker.values()
        buffer = gb.from_numpy(values).copy(pitched=True, stream=worker.streams[0])
        with self._on_any_stream(worker):
            self._torch.from_dlpack(buffer).add_(1)
        verify(buffer.to_numpy(), values + 1)

    def release_a_buffer_under_a_kernel(self, worker):
        values = worker.values()
        with self._on_any_stream(worker):
            negated = self._torch.from_dlpack(gb.from_numpy(values)).neg()
            successor = gb.zeros(values.shape, DTYPE)
            verify(gb.wrap(negated).to_numpy(stream=worker.streams[1]), -values)
        verify(successor.to_numpy(), np.zeros_like(values))

    def work_on_its_stream(self, worker):
        """PyTorch has the last word, so this copy is verified without gpubuf."""
        values = worker.values()
        with self._on_any_stream(worker):
            tensor = self._empty_like(values.T)
            handle = self._torch.cuda.current_stream().cuda_stream
            gb.copy(tensor, gb.from_numpy(values).T, stream=handle)
            verify(tensor.neg().cpu().numpy(), -values.T)
