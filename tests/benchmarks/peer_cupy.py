"""CuPy's ways to do each row."""

import cupy
import cupyx
import numpy as np

from .libraries import EXPERT, PLAIN, Library, Way


class CuPy(Library):
    name = "CuPy"
    version = cupy.__version__
    kinds = ("host", "pinned", "device", "managed")
    share = staticmethod(cupy.from_dlpack)

    def __init__(self, ordinal):
        cupy.cuda.Device(ordinal).use()
        self._wait = cupy.cuda.get_current_stream().synchronize

    def allocate(self, operand):
        shape, dtype = operand.parent_shape, operand.dtype
        if operand.kind == "pinned":
            return cupyx.empty_pinned(shape, dtype)
        if operand.kind == "managed":
            return cupy.ndarray(shape, dtype, cupy.cuda.malloc_managed(operand.parent_nbytes))
        return cupy.empty(shape, dtype)

    def write(self, array, values):
        array.set(values)
        self._wait()

    def read(self, array, out):
        array.get(out=out)

    def _completed(self, tier, name, queue):
        """Make a Way of a call that only queues its work."""
        wait = self._wait

        def call(*arguments):
            result = queue(*arguments)
            wait()
            return result

        return Way(tier, name, call)

    def copy_ways(self, work):
        if work.src.on_device and work.dst.on_device:
            yield self._completed(PLAIN, "copyto", cupy.copyto)
        elif work.dst.on_device:
            yield from self._upload_ways(work)
        elif work.src.on_device:
            yield from self._download_ways(work)

    def _upload_ways(self, work):
        if work.allocates:
            yield self._completed(PLAIN, "asarray", lambda _, src: cupy.asarray(src))
            return
        yield self._completed(
            PLAIN, "asarray, copyto", lambda dst, src: cupy.copyto(dst, cupy.asarray(src))
        )
        # set() takes any source strides, but neither converts, broadcasts nor scatters.
        if work.dst.is_whole and not work.broadcasts:
            if work.converts:
                yield self._completed(
                    PLAIN, "astype, set", lambda dst, src: dst.set(src.astype(dst.dtype, "C"))
                )
            else:
                yield self._completed(PLAIN, "set", lambda dst, src: dst.set(src))

    def _download_ways(self, work):
        if work.allocates:
            yield Way(PLAIN, "get", lambda _, src: src.get())
        elif not work.dst.is_whole or work.broadcasts:
            yield Way(PLAIN, "get, copyto", lambda dst, src: np.copyto(dst, src.get()))
        elif work.converts:
            yield Way(PLAIN, "astype, get", lambda dst, src: src.astype(dst.dtype).get(out=dst))
        else:
            yield Way(PLAIN, "get", lambda dst, src: src.get(out=dst))

    def queueing_way(self, work):
        stream, wait = cupy.cuda.Stream(non_blocking=True), self._wait

        def within_device(dst, src):
            cupy.copyto(dst, src)
            return wait

        def upload(dst, src):
            dst.set(src, stream=stream)
            return stream.synchronize

        def download(dst, src):
            src.get(stream=stream, out=dst, blocking=False)
            return stream.synchronize

        if not work.src.on_device:
            return Way(PLAIN, "set on a side stream", upload)
        if not work.dst.on_device:
            return Way(PLAIN, "get on a side stream", download)
        return Way(PLAIN, "copyto", within_device)

    def fill_ways(self, work):
        if work.dst.on_device:
            yield self._completed(PLAIN, "fill", lambda dst, value: dst.fill(value))

    def batch_ways(self, work):
        shape, dtype = work.stack.shape, work.stack.dtype

        def set_each(dsts, arrays):
            for dst, array in zip(dsts, arrays, strict=True):
                dst.set(array)
            return dsts

        def concatenate_first(_, arrays):
            return cupy.asarray(np.concatenate(arrays).reshape(shape))

        if not work.stacks:
            yield self._completed(PLAIN, "set each", set_each)
            return
        yield self._completed(PLAIN, "asarray of the list", lambda _, arrays: cupy.asarray(arrays))
        yield self._completed(
            PLAIN, "set each", lambda _, arrays: set_each(cupy.empty(shape, dtype), arrays)
        )
        yield self._completed(EXPERT, "concatenate first", concatenate_first)

    def allocation_ways(self, kind):
        if kind == "device":
            yield Way(PLAIN, "empty", "cupy.empty(shape, dtype)")
        else:
            yield Way(PLAIN, "empty_pinned", "cupyx.empty_pinned(shape, dtype)")
            yield Way(PLAIN, "alloc_pinned_memory", "cupy.cuda.alloc_pinned_memory(nbytes)")

    def allocation_names(self, dtype):
        return {"cupy": cupy, "cupyx": cupyx}

    def loading_ways(self):
        # The likely winner goes first, so that the slow ones need not be repeated.
        yield self._completed(
            PLAIN,
            "asarray of a memory map",
            lambda path: cupy.asarray(np.load(path, mmap_mode="r")),
        )
        yield self._completed(PLAIN, "asarray of np.load", lambda path: cupy.asarray(np.load(path)))
        yield self._completed(PLAIN, "load", cupy.load)
