"""The ways to read and write a flat uint8 Buffer, and to leave gpubuf's work on one pending."""

import numpy as np
import pytest
from support import KiB

import gpubuf as gb

SIZE = 4 * KiB
GPU_KINDS = ("device", "pinned", "mapped", "managed")
KINDS = (*GPU_KINDS, "host")

each_gpu_kind = pytest.mark.parametrize("kind", GPU_KINDS)
# Before CUDA 12.5 no event can stand for all the work on a device.
each_driver = pytest.mark.parametrize(
    "driver",
    [
        "current",
        pytest.param(
            "12.2",
            marks=[pytest.mark.backends("fake"), pytest.mark.isolated(FAKE_CUDA_VERSION=12020)],
        ),
    ],
)


def _read_mapped(buffer):
    with buffer.map("r") as array:
        return array.copy()


def _write_mapped(buffer):
    with buffer.map() as array:
        array[:] = 0


def _read_with_copy_many(buffer):
    array = np.empty(SIZE, "u1")
    gb.copy_many([(array[:9], buffer[:9]), (array[9:], buffer[9:])])
    return array


def _copy_to_the_last_gpu(buffer):
    return buffer.copy(kind="device", device=len(gb.devices()) - 2)


# Each gives the first of the Buffer's bytes.
READS = {
    "to_numpy": lambda buffer: buffer.to_numpy(),
    "np.array": np.array,
    "item": lambda buffer: np.array([buffer[i].item() for i in range(3)], "u1"),
    "copy": lambda buffer: buffer.copy(kind="device"),
    "copy_to_the_last_gpu": _copy_to_the_last_gpu,
    "stack": lambda buffer: gb.stack([buffer, buffer])[1],
    "copy_many": _read_with_copy_many,
    "copy_async": lambda buffer: gb.copy_async(np.empty(SIZE, "u1"), buffer).result(),
    "conversion_by_numpy": lambda buffer: buffer.to_numpy(dtype="g").astype("u1"),
    "map": _read_mapped,
}
# Each zeroes the Buffer.
WRITES = {
    "fill": lambda buffer: buffer.fill(0),
    "from_numpy": lambda buffer: gb.copy(buffer, np.zeros(SIZE, "u1")),
    "from_the_device": lambda buffer: gb.copy(buffer, gb.zeros(SIZE, "u1")),
    "copy_many": lambda buffer: gb.copy_many([(buffer[:9], 0), (buffer[9:], bytes(SIZE - 9))]),
    "copy_async": lambda buffer: gb.copy_async(buffer, np.zeros(SIZE, "u1")).result(),
    "map": _write_mapped,
}
each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


def start_copy(how, dst, src, stream):
    """A copy that is "queued" on a stalled stream, or "deferred" until the stream has run."""
    order = {"stream": stream} if how == "queued" else {"after": stream.record()}
    future = gb.copy_async(dst, src, **order)
    assert not future.done()
    return future


# Pageable memory cannot be left to a stream.
PENDING = [*((kind, "queued") for kind in GPU_KINDS), *((kind, "deferred") for kind in KINDS)]
each_pending = pytest.mark.parametrize(("kind", "how"), PENDING)
each_how = pytest.mark.parametrize("how", ["queued", "deferred"])
