"""CuPy's ways to do each row."""

from concurrent import futures

import cupy
import cupyx
import numpy as np

from .host_memory import threads
from .libraries import EXPERT, PLAIN, Library, Way
from .operands import KINDS


class CuPy(Library):
    name = "CuPy"
    version = cupy.__version__
    kinds = KINDS
    share = staticmethod(cupy.from_dlpack)

    def __init__(self, ordinal):
        self._device = cupy.cuda.Device(ordinal)
        self._device.use()
        self.wait = cupy.cuda.get_current_stream().synchronize

    def allocate(self, operand):
        shape, dtype = operand.parent_shape, operand.dtype
        if operand.kind in ("pinned", "mapped"):
            return cupyx.empty_pinned(shape, dtype)
        if operand.kind == "managed":
            return cupy.ndarray(shape, dtype, cupy.cuda.malloc_managed(operand.parent_nbytes))
        return (cupy if operand.on_device else np).empty(shape, dtype)

    def allocator(self, operand):
        if operand.kind != "managed":
            return super().allocator(operand)
        shape, dtype, nbytes = operand.parent_shape, operand.dtype, operand.parent_nbytes
        pool = cupy.cuda.MemoryPool(cupy.cuda.malloc_managed)
        return lambda: cupy.ndarray(shape, dtype, pool.malloc(nbytes))

    def prepare(self, copies):
        """Compile the kernels on all cores: each pair of dtypes and layouts has its own."""

        def on_device(operand):
            side = operand if operand.on_device else operand.dense("device")
            return side.view_of(cupy.empty(side.parent_shape, side.dtype))

        def compile_kernels(copy):
            with self._device:
                self.poison(cupy.empty(2, copy.dst.dtype))
                cupy.copyto(on_device(copy.dst), on_device(copy.src))

        # A failure here recurs, and is reported, in the row itself.
        futures.wait([threads.submit(compile_kernels, c) for c in copies if c.involves_device])
        self.wait()
        cupy.get_default_memory_pool().free_all_blocks()

    def write(self, array, values):
        array.set(values)
        self.wait()

    def read(self, array, out):
        array.get(out=out)

    def _completed(self, tier, name, queue):
        """Make a Way of a call that only queues its work."""
        wait = self.wait

        def call(*arguments):
            result = queue(*arguments)
            wait()
            return result

        return Way(tier, name, call)

    def copy_ways(self, work):
        if work.allocates and not work.allocates_by_default:
            yield from self._allocating_ways(work)
        else:
            for way in self.unfinished_ways(work):
                yield self._completed(way.tier, way.name, way.call) if work.dst.on_device else way

    def unfinished_ways(self, work):
        if work.src.on_device and work.dst.on_device:
            yield Way(PLAIN, "copyto", cupy.copyto)
        elif work.dst.on_device:
            yield from self._upload_ways(work)
        elif work.src.on_device:
            yield from self._download_ways(work)

    def _upload_ways(self, work):
        if work.allocates:
            yield Way(PLAIN, "asarray", lambda _, src: cupy.asarray(src))
            return
        # set() takes any source strides, but neither converts, broadcasts nor scatters.
        if work.dst.is_whole and not work.broadcasts:
            if work.converts:
                yield Way(
                    PLAIN, "astype, set", lambda dst, src: dst.set(src.astype(dst.dtype, "C"))
                )
            else:
                yield Way(PLAIN, "set", lambda dst, src: dst.set(src))
        yield Way(PLAIN, "asarray, copyto", lambda dst, src: cupy.copyto(dst, cupy.asarray(src)))

    def _download_ways(self, work):
        if work.allocates:
            yield Way(PLAIN, "get", lambda _, src: src.get())
        elif not work.dst.is_whole or work.broadcasts:
            yield Way(PLAIN, "get, copyto", lambda dst, src: np.copyto(dst, src.get()))
        elif work.converts:
            yield Way(
                PLAIN, "astype, get", lambda dst, src: src.astype(dst.dtype, "C").get(out=dst)
            )
        else:
            yield Way(PLAIN, "get", lambda dst, src: src.get(out=dst))

    def queueing_way(self, work):
        stream, wait = cupy.cuda.Stream(non_blocking=True), self.wait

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

    def stacking_ways(self, work):
        copy, shape = work.copy, work.stack.shape

        def concatenate_first(_, arrays):
            return cupy.asarray(np.concatenate(arrays).reshape(shape))

        if copy.dst.kind == "device" and copy.allocates_by_default:
            if copy.src.on_device:
                yield self._completed(PLAIN, "stack", lambda _, arrays: cupy.stack(arrays))
            else:
                yield self._completed(
                    PLAIN, "asarray of the list", lambda _, arrays: cupy.asarray(arrays)
                )
                yield self._completed(EXPERT, "concatenate first", concatenate_first)
        yield from super().stacking_ways(work)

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
