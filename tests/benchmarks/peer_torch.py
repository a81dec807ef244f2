"""PyTorch's ways to do each row. A copy to or from the host waits unless it is `non_blocking`."""

from functools import cache, partial

import numpy as np
import torch
from torch import from_numpy

from .host_memory import CORES, POISON
from .libraries import EXPERT, PLAIN, Library, Way
from .operands import KIB

_LEAST_WORTH_STAGING = 64 * KIB


@cache
def _torch_dtype(dtype):
    return getattr(torch, dtype.name)


def _pinned_tensor(shape, dtype):
    return torch.empty(shape, dtype=_torch_dtype(dtype), pin_memory=True)


def _stage(shape, dtype):
    """Return what gives a reused pinned tensor, which a way that is never run does not pay for."""
    return cache(partial(_pinned_tensor, shape, dtype))


def _flipped_axes(*operands):
    """Return the axes that `PyTorch.view` leaves the wrong way round for a copy between these."""
    axes = [axis for operand in operands for axis in operand.reversed_axes]
    return [axis for axis in axes if axes.count(axis) == 1]


def _flipper(*operands):
    """Return what makes up for those axes: tensors have no negative strides."""
    axes = _flipped_axes(*operands)
    return (lambda tensor: tensor.flip(axes)) if axes else (lambda tensor: tensor)


def _host_tensor_maker(src):
    return (lambda array: from_numpy(array.copy())) if src.reversed_axes else from_numpy


def _narrower_dtype(work):
    return min(work.src.dtype, work.dst.dtype, key=lambda dtype: dtype.itemsize)


def _worth_staging(host_side):
    already_staged = host_side.kind == "pinned" and host_side.is_whole
    return host_side.nbytes >= _LEAST_WORTH_STAGING and not already_staged


class PyTorch(Library):
    name = "PyTorch"
    version = str(torch.__version__)
    kinds = ("host", "pinned", "mapped", "device")
    share = staticmethod(torch.from_dlpack)

    def __init__(self, ordinal):
        torch.cuda.set_device(ordinal)
        if torch.get_num_threads() > CORES:  # Its default may overlook the affinity mask.
            torch.set_num_threads(CORES)
        self._device = torch.device("cuda", ordinal)
        self.wait = torch.cuda.current_stream().synchronize

    def allocate(self, operand):
        shape, dtype = operand.parent_shape, operand.dtype
        if operand.kind == "host":
            return np.empty(shape, dtype)
        if not operand.on_device:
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
        view = parent[operand.forward_index] if operand.index else parent
        return view.permute(operand.axes) if operand.axes else view

    def copy_ways(self, work):
        if work.allocates and not work.allocates_by_default:
            yield from self._allocating_ways(work)
        elif work.src.on_device and work.dst.on_device:
            yield from self._device_ways(work)
        elif work.dst.on_device:
            yield from self._upload_ways(work)
            if _worth_staging(work.src) and not work.allocates and not work.dst.reversed_axes:
                yield from self._staged_upload_ways(work)
        elif work.src.on_device:
            yield from self._download_ways(work)

    def _device_ways(self, work):
        flip, wait = _flipper(*work.operands), self.wait

        def copy(dst, src):
            dst.copy_(flip(src))
            wait()

        yield Way(PLAIN, "copy_", copy)

    def _upload_ways(self, work):
        tensor, flip, wait = _host_tensor_maker(work.src), _flipper(work.dst), self.wait

        def rearrange_on_device(dst, src):
            dst.copy_(flip(tensor(src).cuda()))
            wait()

        def copy(dst, src):
            dst.copy_(tensor(src))

        def scatter(dst, src):
            dst.copy_(tensor(src))
            wait()  # A strided destination is written by a kernel, after the transfer.

        if work.allocates:
            yield Way(PLAIN, "cuda", lambda _, src: tensor(src).cuda())
            return
        if work.src.axes or work.converts or work.broadcasts or work.dst.reversed_axes:
            yield Way(PLAIN, "cuda, copy_", rearrange_on_device)
        if not work.dst.reversed_axes:
            yield Way(PLAIN, "copy_", copy if work.dst.is_whole else scatter)

    def _staged_upload_ways(self, work):
        if not work.src.is_whole:
            yield self._staged_parent_way(work)
        if not work.src.reversed_axes:
            yield self._staged_view_way(work)

    def _staged_view_way(self, work):
        get_stage, wait = _stage(work.src.shape, _narrower_dtype(work)), self.wait
        lands_in_place = (
            work.dst.is_whole and not work.broadcasts and _narrower_dtype(work) == work.dst.dtype
        )

        def upload(dst, src):
            stage = get_stage().copy_(from_numpy(src))
            dst.copy_(stage if lands_in_place else stage.cuda(non_blocking=True), non_blocking=True)
            wait()

        return Way(EXPERT, "staged", upload)

    def _staged_parent_way(self, work):
        get_stage = _stage(work.src.parent_shape, _narrower_dtype(work))
        flip, wait = _flipper(work.src), self.wait

        def upload(dst, parent):
            stage = get_stage().copy_(from_numpy(parent))
            dst.copy_(flip(self.view(stage.cuda(non_blocking=True), work.src)))
            wait()

        return Way(EXPERT, "staged parent", upload, takes_parent=True)

    def _download_ways(self, work):
        shape, dtype, flip = work.dst.shape, work.dst.dtype, _flipper(work.src)

        def copy(dst, src):
            out = np.empty(shape, dtype) if dst is None else dst
            from_numpy(out).copy_(flip(src))
            return out

        if work.dst.reversed_axes:
            yield Way(
                PLAIN, "cpu, copyto", lambda dst, src: np.copyto(dst, flip(src).cpu().numpy())
            )
            return
        yield Way(PLAIN, "copy_", copy)
        if work.allocates:
            yield Way(PLAIN, "cpu", lambda _, src: flip(src).contiguous().cpu().numpy())
        if _worth_staging(work.dst):
            get_stage = _stage(work.src.shape, _narrower_dtype(work))

            def staged(dst, src):
                stage = get_stage()
                stage.copy_(flip(src).to(stage.dtype))
                out = np.empty(shape, dtype) if dst is None else dst
                from_numpy(out).copy_(stage)
                return out

            yield Way(EXPERT, "staged", staged)

    def queueing_way(self, work):
        stream, wait = torch.cuda.Stream(self._device), self.wait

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
        wait = self.wait

        def fill(dst, value):
            dst.fill_(value)
            wait()

        if work.dst.on_device:
            yield Way(PLAIN, "fill_", fill)

    def unfinished_ways(self, work):
        src, dst = work.operands
        flip = _flipper(*(operand for operand in work.operands if operand.on_device))
        tensor = _host_tensor_maker(src)

        def within_device(dst, src):
            dst.copy_(flip(src))

        def upload(dst, src):
            dst.copy_(tensor(src), non_blocking=True)

        def upload_and_rearrange(dst, src):
            dst.copy_(flip(tensor(src).cuda(non_blocking=True)))

        def download(dst, src):
            from_numpy(dst).copy_(flip(src), non_blocking=True)

        if src.on_device and dst.on_device:
            yield Way(PLAIN, "copy_", within_device)
        elif dst.on_device and (src.axes or dst.reversed_axes):
            yield Way(PLAIN, "cuda, copy_", upload_and_rearrange)
        elif dst.on_device:
            yield Way(PLAIN, "copy_", upload)
        elif src.on_device and dst.reversed_axes:
            yield from self._download_ways(work)
        elif src.on_device:
            yield Way(PLAIN, "copy_", download)

    def batch_ways(self, work):
        (src, dst), wait = work.copy.operands, self.wait

        def stack(_, tensors):
            out = torch.stack(tensors)
            wait()
            return out

        def copy_all(dsts, tensors):
            torch._foreach_copy_(dsts, tensors)
            wait()

        if src.on_device and dst.on_device and not _flipped_axes(src, dst):
            if not work.stacks:
                yield Way(PLAIN, "_foreach_copy_", copy_all)
            elif work.copy.allocates_by_default:
                yield Way(PLAIN, "stack", stack)
        yield from super().batch_ways(work)
        if dst.on_device and not src.on_device:
            yield self._concatenating_way(work)

    def _concatenating_way(self, work):
        shape, wait = work.copy.src.shape, self.wait
        get_stage = _stage((work.count, *shape), work.stack.dtype)

        def concatenate_first(dsts, arrays):
            stage = get_stage()
            np.concatenate(arrays, out=stage.numpy().reshape(-1, *shape[1:]))
            out = stage.cuda(non_blocking=True)
            if dsts is not None:
                torch._foreach_copy_(dsts, out.unbind())
            wait()
            return out

        return Way(EXPERT, "concatenate first", concatenate_first)

    def loading_ways(self):
        yield Way(PLAIN, "cuda of np.load", lambda path: from_numpy(np.load(path)).cuda())

    def allocation_ways(self, kind):
        placement = "device=device" if kind == "device" else "pin_memory=True"
        yield Way(PLAIN, "empty", f"torch.empty(shape, dtype=dtype, {placement})")

    def allocation_names(self, dtype):
        return {"torch": torch, "device": self._device, "dtype": _torch_dtype(dtype)}
