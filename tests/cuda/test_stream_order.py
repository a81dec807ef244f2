"""Rule 2: a call with a stream is ordered on it, after `after`, and after conflicting work."""

import fake_driver
import foreign
import numpy as np
import pytest
from accesses import SIZE, each_how, start_copy
from stalling import delayed, stalled
from support import PLACES, MiB, assert_identical, put, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")


def assign(dst, src, stream):
    gb.copy(dst, src, stream=stream)
    return dst


def in_pieces(count):
    def call(src, stream):
        dst = gb.empty_like(src, kind="device")
        pieces = zip(dst.reshape(count, -1), src.reshape(count, -1), strict=True)
        gb.copy_many(pieces, stream=stream)
        return dst

    return call


def reverse_twice(src, stream):
    return assign(src, assign(src, src[::-1], stream)[::-1], stream)


# Each gives the bytes of a Buffer back, and has no reason to leave the GPU.
ON_THE_GPU = {
    "copy": lambda src, stream: assign(gb.empty_like(src), src, stream),
    "strided": lambda src, stream: assign(gb.empty_like(src)[::-1], src, stream),
    "overlap": reverse_twice,
    "few_pairs": in_pieces(2),
    "many_pairs": in_pieces(32),
    "Buffer.copy": lambda src, stream: src.copy(stream=stream),
    "full": lambda src, stream: gb.full(SIZE, src, stream=stream),
    "stack": lambda src, stream: gb.stack([src, src], stream=stream)[1],
}
THROUGH_THE_HOST = {
    "to_numpy": lambda src, stream: src.to_numpy(stream=stream),
    "conversion_by_numpy": lambda src, stream: src.to_numpy(dtype="g", stream=stream).astype("u1"),
    "to_pinned": lambda src, stream: src.copy(kind="pinned", stream=stream),
    "copy_async": lambda src, stream: gb.copy_async(
        np.empty(SIZE, "u1"), src, stream=stream
    ).result(),
}
READS = ON_THE_GPU | THROUGH_THE_HOST
each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)
each_handle = pytest.mark.parametrize(
    "handle", [None, 0, foreign.LEGACY_STREAM, foreign.PER_THREAD_STREAM]
)


@pytest.fixture
def values():
    return random_array(SIZE, "u1")


@each_handle
@each_read
def test_a_call_follows_foreign_work_on_its_stream(values, handle, read):
    buffer, stream = gb.zeros(SIZE, "u1"), foreign.Stream(handle=handle)
    with delayed(stream):
        stream.write(buffer.ptr, values)
    assert_identical(read(buffer, stream.handle), values)


@each_how
@each_read
def test_a_call_follows_a_write_elsewhere(values, how, read):
    buffer, source, stream = gb.zeros(SIZE, "u1"), gb.from_numpy(values), gb.Stream()
    with delayed(elsewhere := gb.Stream()):
        start_copy(how, buffer, source, elsewhere)
    result = read(buffer, stream)
    stream.synchronize()
    assert_identical(result, values)


@each_how
@pytest.mark.parametrize("src", [0, np.zeros(SIZE, "u1")], ids=["fill", "upload"])
def test_a_call_follows_a_read_elsewhere(values, how, src):
    buffer, seen, stream = gb.from_numpy(values), gb.zeros(SIZE, "u1"), gb.Stream()
    with delayed(elsewhere := gb.Stream()):
        start_copy(how, seen, buffer, elsewhere)
    gb.copy(buffer, src, stream=stream)
    stream.synchronize()
    assert_identical(seen, values)


@pytest.mark.parametrize("kind", ["device", "managed"])
@pytest.mark.parametrize("where", ["its_stream", "another_stream"])
@pytest.mark.parametrize("read", ON_THE_GPU.values(), ids=ON_THE_GPU)
def test_a_call_that_stays_on_the_gpu_does_not_block(values, kind, where, read):
    buffer, source = gb.zeros(SIZE, "u1", kind=kind), gb.from_numpy(values)
    held = gb.Stream()
    stream = held if where == "its_stream" else gb.Stream()
    with delayed(stream):
        read(buffer, stream)  # leaves all the memory that it takes in the cache
    stream.synchronize()
    with stalled(held):
        gb.copy(buffer, source, stream=held)
        result = read(buffer, stream)
    assert_identical(result, values)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(), 1, (30, 7)], ids=str)
def test_a_fill_does_not_block_and_takes_its_value_at_once(shape, dtype):
    stream, value, buffer = gb.Stream(), np.array(7, dtype), gb.full(shape, 1, dtype)
    gb.full(shape, 1, dtype)  # leaves a block in the cache
    with stalled(stream):
        buffer.fill(value, stream=stream)
        value[...] = 9
        zeros = gb.zeros(shape, dtype, stream=stream)
    assert_identical(buffer, np.full(shape, 7, dtype))
    assert_identical(zeros, np.zeros(shape, dtype))


@pytest.mark.parametrize("kind", ["pinned", "mapped"])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:, 100:-100]], ids=["plain", "pitched"])
def test_copy_async_queues_transfers_of_page_locked_memory(kind, index):
    values, stream = random_array((16, SIZE), "u1"), gb.Stream()
    src, dst = gb.from_numpy(values, kind=kind), gb.zeros(values.shape, "u1", kind=kind)
    on_the_gpu = gb.empty(values[index].shape, "u1", pitched=True)
    with stalled(stream):
        start_copy("queued", on_the_gpu, src[index], stream)
        start_copy("queued", dst[index], on_the_gpu, stream)
    assert_identical(dst[index], values[index])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("call", [gb.copy, gb.copy_async], ids=["copy", "copy_async"])
def test_later_work_on_the_stream_sees_the_result(values, place, call):
    buffer, src, stream = gb.zeros(SIZE, "u1"), put(values, place), foreign.Stream()
    address = buffer.ptr
    with delayed(stream):
        before = stream.read(address, SIZE)
    call(buffer, src, stream=stream)
    after = stream.read(address, SIZE)
    stream.wait()
    assert not before.any()
    assert_identical(after, values)


def host_array(kind):
    return np.zeros(SIZE, "u1") if kind == "numpy" else np.asarray(gb.zeros(SIZE, "u1", kind=kind))


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        *((gb.copy, kind) for kind in ("numpy", "pinned", "mapped", "managed")),
        (gb.copy_async, "numpy"),
    ],
)
class TestHostMemoryIsFinishedWith:
    def test_as_a_destination(self, call, kind):
        array, buffer = host_array(kind), gb.zeros(SIZE, "u1")
        with delayed(stream := gb.Stream()):
            buffer.fill(5, stream=stream)
        call(array, buffer, stream=stream)
        assert (array == 5).all()

    def test_as_a_source(self, call, kind):
        array, buffer = host_array(kind), gb.full(SIZE, 1, "u1")
        with delayed(stream := gb.Stream()):
            pass
        call(buffer, array, stream=stream)
        array[:] = 9
        assert not buffer.to_numpy().any()


@pytest.mark.parametrize("nbytes", [SIZE, 8 * MiB])
def test_an_upload_without_a_stream_has_arrived_for_every_stream(nbytes):
    buffer, values = gb.zeros(nbytes, "u1"), random_array(nbytes, "u1")
    address = buffer.ptr
    with foreign.Stream() as stream:
        gb.copy(buffer, values)
        seen = stream.read(address, nbytes)
    assert_identical(seen, values)


def unrelated_work(what, stream, operands):
    return stream.record() if what == "event" else start_copy(what, *operands, stream)


each_unrelated_work = pytest.mark.parametrize("what", ["event", "queued", "deferred"])
# Each has finished on return.
ORDERED_CALLS = {
    "copy": lambda *pair, **order: gb.copy(*pair, **order),
    "copy_many": lambda *pair, **order: gb.copy_many([pair] * 10, **order),
    "copy_async": lambda *pair, **order: gb.copy_async(*pair, **order).result(),
}


@each_unrelated_work
@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("on", ["no_stream", "stream"])
@pytest.mark.parametrize("call", ORDERED_CALLS.values(), ids=ORDERED_CALLS)
def test_a_call_follows_after(what, size, on, call):
    dst, src, operands = gb.empty(size), gb.zeros(size), (gb.empty(3), gb.zeros(3))
    stream, idle = gb.Stream(), gb.Stream().record()
    with delayed(elsewhere := gb.Stream()) as stall:
        work = unrelated_work(what, elsewhere, operands)
    call(dst, src, stream=stream if on == "stream" else None, after=[idle, work, idle])
    stream.synchronize()
    assert stall.is_over


@each_unrelated_work
def test_a_stream_follows_what_it_is_told_to_wait_for(what):
    stream, operands = gb.Stream(), (gb.empty(3), gb.zeros(3))
    with delayed(elsewhere := gb.Stream()) as stall:
        work = unrelated_work(what, elsewhere, operands)
    stream.wait(work)
    stream.synchronize()
    assert stall.is_over


@pytest.mark.parametrize("what", ["event", "queued"])
def test_following_queued_work_does_not_block(what):
    stream, buffer, operands = gb.Stream(), gb.empty(3), (gb.empty(3), gb.zeros(3))
    with stalled(elsewhere := gb.Stream()):
        work = unrelated_work(what, elsewhere, operands)
        gb.copy(buffer, 7, stream=stream, after=work)
        stream.wait(work)
        assert not stream.record().done()


def test_a_new_stream_is_not_mistaken_for_one_that_had_its_handle(values):
    buffer, source, seen = gb.zeros(SIZE, "u1"), gb.from_numpy(values), gb.empty(SIZE, "u1")
    with delayed(old := foreign.Stream()):
        gb.copy(buffer, source, stream=old.handle)
        old.destroy()
    with foreign.Stream() as new:
        gb.copy(seen, buffer, stream=new.handle)
    assert_identical(seen, values)


@pytest.mark.parametrize(
    "wait",
    [
        lambda stream, start: stream.synchronize(),
        lambda stream, start: stream.record().synchronize(),
        lambda stream, start: start.elapsed(stream.record()),
        lambda stream, start: stream.record().elapsed(start),
        lambda stream, start: gb.synchronize(),
        lambda stream, start: gb.synchronize(0),
    ],
    ids=["stream", "event", "elapsed", "elapsed_backwards", "everything", "device"],
)
def test_waits_cover_foreign_work(wait):
    stream = gb.Stream()
    start = stream.record()
    with delayed(stream) as stall:
        pass
    wait(stream, start)
    assert stall.is_over


@pytest.mark.backends("fake")
def test_ghosts_are_wrapped_behind_other_work_in_one_launch():
    field, stream = gb.Field((5, 6, 7), "f8", ghost=2), gb.Stream()
    field.interior[...] = cells = random_array((5, 6, 7), "f8")
    with stalled(stream):
        fake_driver.reset_counters()
        field.wrap_periodic(stream=stream)
        assert fake_driver.calls("cuLaunchKernel", "cuMemcpyDtoDAsync") == 1
    assert_identical(field.data, np.pad(cells, 2, "wrap"))


def test_queued_pairs_that_depend_on_each_other_keep_their_order():
    values = random_array((20, 300), "i4")
    rows, stream = gb.from_numpy(values), gb.Stream()
    with stalled(stream):
        gb.copy_many([(rows[row + 1], rows[row]) for row in range(19)], stream=stream)
    assert_identical(rows, np.tile(values[0], (20, 1)))
