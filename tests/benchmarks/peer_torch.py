"""PyTorch's ways to do each row. A copy to or from the host waits unless it is `non_blocking`."""

import numpy as np
import torch
from torch import from_numpy

from .host_memory import POISON
from .libraries import EXPERT, PLAIN, Library, Way
from .operands import KIB

_LEAST_WORTH_STAGING = 64 * KIB
_REVERSE = slice(None, None, -1)


def _torch_dtype(dtype):
    return getattr(torch, dtype.name)


def _pinned_tensor(shape, dtype):
    return torch.empty(shape, dtype=_torch_dtype(dtype), pin_memory=True)


def _flipper(operand):
    """Return what turns `PyTorch.view` into the real view: tensors have no negative strides."""
    axes = operand.reversed_axes
    return (lambda tensor: tensor.flip(axes)) if axes else (lambda tensor: tensor)


def _narrower_dtype(work):
    return min(work.src.dtype, work.dst.dtype, key=lambda dtype: dtype.itemsize)


def _worth_staging(host_side):
    already_staged = host_side.kind == "pinned" and host_side.is_whole
    return host_side.nbytes >= _LEAST_WORTH_STAGING and not already_staged


class PyTorch(Library):
    name = "PyTorch"
    version = str(torch.__version__)
    kinds = ("host", "pinned", "device")
    share = staticmethod(torch.from_dlpack)

    def __init__(self, ordinal):
        torch.cuda.set_device(ordinal)
        self._device = torch.device("cuda", ordinal)
        self._wait = torch.cuda.current_stream().synchronize

    def allocate(self, operand):
        shape, dtype = operand.parent_shape, operand.dtype
        if operand.kind == "pinned":
            return _pinned_tensor(shape, dtype).numpy()
        return torch.empty(shape, dtype=_torch_dtype(dtype), device=self._device)

    def write(self, array, values):
        array.copy_(from_numpy(values))

    def read(self, array, out):
        from_numpy(out).copy_(array)

    def poison(self, array):
        array.fill_(POISON)

    def view(self, parent, operand):
        """Return the view with its reversed axes still running forwards."""
        forwards = tuple(slice(None) if part == _REVERSE else part for part in operand.index)
        view = parent[forwards] if forwards else parent
        return view.permute(operand.axes) if operand.axes else view

    def copy_ways(self, work):
        if work.src.on_device and work.dst.on_device:
            yield from self._device_ways(work)
        elif work.dst.on_device:
            yield from self._upload_ways(work)
            if _worth_staging(work.src) and not work.allocates:
                yield from self._staged_upload_ways(work)
        elif work.src.on_device:
            yield from self._download_ways(work)

    def _device_ways(self, work):
        flip, wait = _flipper(work.src), self._wait

        def copy(dst, src):
            dst.copy_(flip(src))
            wait()

        yield Way(PLAIN, "copy_", copy)

    def _upload_ways(self, work):
        wait = self._wait
        tensor = (lambda src: from_numpy(src.copy())) if work.src.reversed_axes else from_numpy

        def rearrange_on_device(dst, src):
            dst.copy_(tensor(src).cuda())
            wait()

        def copy(dst, src):
            dst.copy_(tensor(src))

        def scatter(dst, src):
            dst.copy_(tensor(src))
            wait()  # A strided destination is written by a kernel, after the transfer.

        if work.allocates:
            yield Way(PLAIN, "cuda", lambda _, src: tensor(src).cuda())
            return
        if work.src.axes or work.converts or work.broadcasts:
            yield Way(PLAIN, "cuda, copy_", rearrange_on_device)
        yield Way(PLAIN, "copy_", copy if work.dst.is_whole else scatter)

    def _staged_upload_ways(self, work):
        if not work.src.is_whole:
            yield self._staged_parent_way(work)
        if not work.src.reversed_axes:
            yield self._staged_view_way(work)

    def _staged_view_way(self, work):
        stage, wait = _pinned_tensor(work.src.shape, _narrower_dtype(work)), self._wait
        lands_in_place = (
            work.dst.is_whole and not work.broadcasts and _narrower_dtype(work) == work.dst.dtype
        )

        def upload(dst, src):
            stage.copy_(from_numpy(src))
            dst.copy_(stage if lands_in_place else stage.cuda(non_blocking=True), non_blocking=True)
            wait()

        return Way(EXPERT, "staged", upload)

    def _staged_parent_way(self, work):
        stage = _pinned_tensor(work.src.parent_shape, _narrower_dtype(work))
        flip, wait = _flipper(work.src), self._wait

        def upload(dst, parent):
            stage.copy_(from_numpy(parent))
            dst.copy_(flip(self.view(stage.cuda(non_blocking=True), work.src)))
            wait()

        return Way(EXPERT, "staged parent", upload, takes_parent=True)

    def _download_ways(self, work):
        shape, dtype, flip = work.dst.shape, work.dst.dtype, _flipper(work.src)

        def copy(dst, src):
            out = np.empty(shape, dtype) if dst is None else dst
            from_numpy(out).copy_(flip(src))
            return out

        yield Way(PLAIN, "copy_", copy)
        if work.allocates:
            yield Way(PLAIN, "cpu", lambda _, src: flip(src).contiguous().cpu().numpy())
        if _worth_staging(work.dst):
            stage = _pinned_tensor(work.src.shape, _narrower_dtype(work))

            def staged(dst, src):
                stage.copy_(flip(src).to(stage.dtype))
                out = np.empty(shape, dtype) if dst is None else dst
                from_numpy(out).copy_(stage)
                return out

            yield Way(EXPERT, "staged", staged)

    def queueing_way(self, work):
        stream, wait = torch.cuda.Stream(self._device), self._wait

        def within_device(dst, src):
            dst.copy_(src)
            return wait

        def across_link(dst, src):
            with torch.cuda.stream(stream):
                torch.as_tensor(dst).copy_(torch.as_tensor(src), non_blocking=True)
            return stream.synchronize

        if work.src.on_device and work.dst.on_device:
            return Way(PLAIN, "copy_", within_device)
        return Way(PLAIN, "copy_ on a side stream", across_link)

    def fill_ways(self, work):
        wait = self._wait

        def fill(dst, value):
            dst.fill_(value)
            wait()

        if work.dst.on_device:
            yield Way(PLAIN, "fill_", fill)

    def batch_ways(self, work):
        stack, wait = work.stack, self._wait
        stage = _pinned_tensor(stack.shape, stack.dtype)
        joined = stage.numpy().reshape(-1, *stack.shape[2:])

        def copy_each(dsts, arrays):
            out = self.allocate(stack) if dsts is None else dsts
            for dst, array in zip(out, arrays, strict=True):
                dst.copy_(from_numpy(array), non_blocking=True)
            wait()
            return out

        def concatenate_first(dsts, arrays):
            np.concatenate(arrays, out=joined)
            out = stage.cuda(non_blocking=True)
            if dsts is not None:
                torch._foreach_copy_(dsts, out.unbind())
            wait()
            return out

        yield Way(PLAIN, "copy_ each", copy_each)
        yield Way(EXPERT, "concatenate first", concatenate_first)

    def allocation_ways(self, kind):
        placement = "device=device" if kind == "device" else "pin_memory=True"
        yield Way(PLAIN, "empty", f"torch.empty(shape, dtype=dtype, {placement})")

    def allocation_names(self, dtype):
        return {"torch": torch, "device": self._device, "dtype": _torch_dtype(dtype)}
