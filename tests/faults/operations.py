"""Every public operation, in small programs that check their own results and keep nothing."""

import asyncio
import copy
import pickle
import queue
import tempfile
from pathlib import Path

import c_api
import numpy as np
from forking import TIME_LIMIT_SECONDS
from offers import DLPackOf, InterfaceOf

import gpubuf as gb

# Large enough to be staged in several chunks, with the workers' help.
LARGE = np.arange(160 * 512, dtype="i4").reshape(160, -1)
SMALL = LARGE[:6, :32].copy()
SOURCES = (LARGE, SMALL)

ANYWHERE, ON_A_GPU = [], []


def anywhere(operation):
    ANYWHERE.append(operation)
    return operation


def on_a_gpu(operation):
    ON_A_GPU.append(operation)
    return operation


def check(actual, expected=SMALL):
    values = actual.to_numpy() if isinstance(actual, gb.Buffer) else actual
    assert np.array_equal(values, expected), "the values are wrong"


# Factories and views


@anywhere
def factories():
    zeros = gb.zeros(SMALL.shape, "i4", pitched=True, label="zeros")
    check(gb.stack([zeros, gb.full(SMALL.shape, 7, "i4")])[:, 0, 0], [0, 7])
    assert gb.empty_like(zeros).shape == SMALL.shape


@anywhere
def views_and_attributes():
    buffer = gb.from_numpy(SMALL, label="views")
    view = buffer.T.transpose(1, 0).reshape(2, 3, -1).view("u4")[1, ::-1, None]
    assert (view.shape, view.strides[0], view.label) == ((3, 1, 32), -128, "views")
    assert buffer.pitched_ptr.xsize == 128
    assert buffer.box.nbytes > 0
    assert "views" in repr(view)
    assert [int(row[0, 0]) for row in view] == SMALL[:2:-1, 0].tolist()


@anywhere
def every_kind():
    result = SMALL
    for kind in ("pinned", "device", "managed", "mapped", "host"):
        result = gb.from_numpy(result, kind=kind)
    check(np.asarray(memoryview(result)))


@anywhere
def huge_pages():
    for kind in ("pinned", "host"):
        buffer = gb.empty(2 * 2**20, "u1", kind=kind)
        buffer[-1] = 7
        assert buffer[-1].item() == 7


# Copies


@anywhere
def staged_round_trip():
    check(gb.from_numpy(LARGE), LARGE)


@anywhere
def conversion_and_transposition():
    wide = gb.empty(LARGE.shape[::-1], "f8")
    wide.T[...] = LARGE
    check(wide.T.to_numpy(dtype="i4"), LARGE)


@anywhere
def conversion_by_numpy():
    text = gb.empty(SMALL.shape, "S8")
    gb.copy(text, SMALL, casting="unsafe")
    check(gb.copy_async(np.empty_like(SMALL), text, casting="unsafe").result())


@anywhere
def records_with_gaps():
    records = np.zeros(SMALL.shape, np.dtype([("flag", "u1"), ("value", "i4")], align=True))
    records["value"] = SMALL
    # Not from_numpy, as NumPy crashes if it has no memory to make a record's byte order native.
    buffer = gb.empty(records.shape, records.dtype)
    buffer[...] = records
    check(buffer.to_numpy()["value"])


@anywhere
def overlap():
    buffer = gb.from_numpy(SMALL[::-1].tolist(), "i4")
    assert "overlap" in gb.explain(buffer, buffer[::-1])
    buffer[...] = buffer[::-1]
    check(buffer)


@on_a_gpu
def between_devices():
    check(gb.from_numpy(SMALL, device=1)[::-1].copy(device=0)[::-1])


@anywhere
def batches():
    stacked = gb.stack([*SMALL[:3], *gb.from_numpy(SMALL[3:])])
    result = np.empty_like(SMALL)
    gb.copy_many(zip(result, stacked, strict=True))
    check(result)


@anywhere
def stack_of_many():
    items = SMALL.reshape(-1, 1)[:128]
    check(gb.stack(iter(items)), items)


@anywhere
def many_small_copies():
    items = SMALL.reshape(-1, 1)[:128]
    buffer = gb.empty_like(items)
    gb.copy_many(zip(buffer, items, strict=True))
    check(buffer, items)


@anywhere
def mapping():
    buffer = gb.from_numpy(SMALL - 1)
    with buffer.map() as array:
        array += 1
    check(buffer)


# Streams and Futures


@anywhere
def two_streams():
    first, second = gb.Stream(), gb.Stream()
    buffer = gb.from_numpy(SMALL[::-1])
    gb.copy(buffer, buffer[::-1], stream=first)
    check(np.asarray(buffer.copy(kind="managed", stream=second)))


@anywhere
def events():
    stream, buffer = gb.Stream(), gb.empty(3)
    start = stream.record()
    buffer.fill(7, stream=stream)
    end = stream.record()
    stream.wait(start)
    assert buffer.ptr_for(stream)
    assert start.elapsed(end) >= 0
    stream.synchronize()
    assert end.done()
    check(buffer, [7] * 3)


@anywhere
def many_on_a_stream():
    source, result = gb.from_numpy(SMALL), gb.empty_like(SMALL)
    gb.copy_many(zip(result.reshape(12, -1), source.reshape(12, -1), strict=True), stream=0)
    check(result)


@anywhere
def future_on_a_stream():
    pinned = gb.empty_like(SMALL, kind="pinned")
    gb.copy_async(pinned, gb.from_numpy(SMALL), stream=gb.Stream()).result()
    check(np.asarray(pinned))


@anywhere
def chain_of_futures():
    buffer = gb.empty_like(SMALL)
    assert buffer.ptr  # exposed, so each copy follows the whole device
    upload = gb.copy_async(buffer, SMALL)
    check(gb.copy_async(np.empty_like(SMALL), buffer, after=upload).result())


@anywhere
def callback():
    finished = queue.SimpleQueue()
    gb.copy_async(gb.empty_like(LARGE), LARGE).add_done_callback(finished.put)
    check(finished.get(timeout=TIME_LIMIT_SECONDS).result()[:1], LARGE[:1])


@anywhere
def awaiting():
    async def upload():
        async with asyncio.timeout(TIME_LIMIT_SECONDS):
            return await gb.copy_async(gb.empty_like(SMALL), SMALL)

    check(asyncio.run(upload()))


# Exchange


@anywhere
def dlpack():
    stream = gb.Stream()
    buffer = gb.from_dlpack(DLPackOf(SMALL), copy=True).copy(kind="device", device=stream.device)
    result = np.empty_like(SMALL)
    gb.copy(DLPackOf(result), gb.from_dlpack(DLPackOf(buffer), stream=stream))
    check(np.from_dlpack(gb.wrap(result)))


@on_a_gpu
def array_interface():
    buffer, stream = gb.empty_like(SMALL), gb.Stream()
    offer = InterfaceOf(buffer[::-1])
    offer.__cuda_array_interface__["stream"] = stream.handle
    gb.copy(offer, gb.from_numpy(SMALL[::-1]), stream=0)
    check(gb.from_pointer(buffer.ptr, SMALL.shape, "i4", owner=buffer))


@anywhere
def pinning():
    check(gb.pin(SMALL.copy()).device_view().copy())


@on_a_gpu
def texture():
    made = gb.from_numpy(SMALL, pitched=True).texture()
    assert made.handle
    check(made.buffer)


@anywhere
def managed_hints():
    buffer = gb.from_numpy(SMALL, kind="managed")
    buffer.advise("read_mostly")
    buffer.prefetch()
    check(np.asarray(buffer))


@anywhere
def sharing():
    handle = gb.from_numpy(SMALL, shareable=True).share()
    check(handle.open())


def through_the_c_api(probe):
    buffer = probe.allocate(2, np.array(SMALL.shape, "i8").tobytes(), "int32")
    probe.copy(buffer, SMALL, c_api.NO_STREAM)
    probe.view(buffer, c_api.KERNEL | c_api.WRITE, 0)
    check(buffer)


# Accounting


@anywhere
def accounting():
    buffer = gb.empty(1024, label="counted")
    assert gb.find(buffer.ptr).label == "counted"
    assert "counted" in [allocation.label for allocation in gb.allocations()]
    assert "counted" in gb.report(detail=True)
    assert gb.memory_stats().live_bytes >= buffer.nbytes
    assert gb.devices()[-1].device == "cpu"


@anywhere
def trimming():
    for kind in ("device", "pinned", "managed"):
        assert gb.empty(1024, kind=kind).ptr
    gb.synchronize()
    gb.trim()
    assert gb.memory_stats().cached_bytes == 0


@anywhere
def limits():
    gb.empty(1024, "u1")
    assert gb.configure(device_limit=SMALL.nbytes)["device_limit"] == SMALL.nbytes
    gb.empty(SMALL.nbytes // 2, "u1")  # cached, and in the way
    check(gb.from_numpy(SMALL))


@on_a_gpu
def resizing_the_staging():
    assert gb.configure(staging_bytes=17 * 2**20)["staging_bytes"] == 17 * 2**20
    check(gb.from_numpy(SMALL.T).T)


# Built on buffers


@anywhere
def vector():
    items = gb.Vector(1, "i4", item_shape=SMALL.shape[1:])
    items.extend(SMALL)
    assert items.counter.item() == len(SMALL)
    check(items.data)


@anywhere
def mirror():
    pair = gb.Mirror(SMALL.shape, "i4")
    with pair.device() as buffer:
        buffer[...] = SMALL
    with pair.host("r") as array:
        check(array)


@anywhere
def field():
    grid = gb.Field(SMALL.shape, "i4")
    grid.interior[...] = SMALL
    grid.wrap_periodic()
    check(grid.data, np.pad(SMALL, 1, "wrap"))


@anywhere
def pickling():
    check(copy.deepcopy(pickle.loads(pickle.dumps(gb.from_numpy(SMALL), protocol=5))))


@anywhere
def files():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "values.npy")
        gb.save(path, gb.from_numpy(SMALL))
        check(gb.load(path))


@anywhere
def images():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "values.png")
        gb.save(path, gb.from_numpy(SMALL, "u2"))
        check(gb.load(path), SMALL.astype("u2"))
