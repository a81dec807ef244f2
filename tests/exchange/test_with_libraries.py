"""What PyTorch, CuPy and Numba have in common: shared arrays and shared streams."""

import numpy as np
import pytest
from foreign_arrays import SHAPE, VIEWS
from libraries import LIBRARIES
from stalling import stalled
from support import MiB, assert_identical, random_array

import gpubuf as gb

# Another library's deprecations are no failure of ours.
pytestmark = [pytest.mark.backends("gpu"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param()


@pytest.fixture(params=["default", "side", "adopted"])
def stream(request, library):
    """A stream of the library's own type, on which the library works during the test."""
    own = gb.Stream()
    make = {"default": library.default_stream, "side": library.side_stream}
    stream = make[request.param]() if request.param in make else library.adopt(own)
    with library.use(stream):
        # Loads the library's kernels, which on a stalled GPU would wait for the stall.
        pitched, packed = library.take(random_buffer()), library.upload(random_array(SHAPE, "f4"))
        for dst, src in [(pitched, packed), (packed, pitched)]:
            library.assign(dst, src)
        yield stream
        gb.synchronize()


def random_buffer():
    return gb.from_numpy(random_array(SHAPE, "f4"), pitched=True)


def upload(library):
    """Random values, and the library's array of them with nothing pending."""
    values = random_array(SHAPE, "f4")
    array = library.upload(values)
    gb.synchronize()
    return values, array


@pytest.mark.parametrize("kind", ["device", "mapped", "managed"])
@pytest.mark.parametrize("view", ["whole", "cropped", "stepped", "transposed"])
def test_a_library_shares_a_pitched_view(library, kind, view):
    values = random_array(SHAPE, "f4")
    buffer = VIEWS[view](gb.from_numpy(values, kind=kind, pitched=True))
    array = library.take(buffer if kind == "device" else buffer.device_view())
    assert library.address(array) == buffer.ptr
    back = gb.wrap(array)
    assert (back.ptr, back.strides) == (buffer.ptr, buffer.strides)
    assert_identical(library.download(array), VIEWS[view](values))


@pytest.mark.parametrize("view", ["whole", "cropped", "stepped"])
def test_a_librarys_view_is_shared(library, view):
    values, whole = upload(library)
    array, model = VIEWS[view](whole), VIEWS[view](values)
    buffer = gb.wrap(array)
    assert (buffer.kind, buffer.device, buffer.ptr) == ("device", "cuda:0", library.address(array))
    assert_identical(buffer, model)
    model[...] = update = random_array(model.shape[::-1], "u1").T
    gb.copy(array, update)
    assert_identical(library.download(whole), values)


def test_a_large_array_as_either_side_of_a_copy(library):
    frame = random_array((MiB // 1024, 1500, 3), "u1")
    planes = frame.transpose(2, 0, 1)
    array = library.upload(np.zeros(planes.shape, "f4"))
    gb.copy(array, planes)
    assert_identical(library.download(array), planes.astype("f4"))
    back = np.empty(planes.shape, "f8")
    assert gb.copy_async(back, array).result() is back
    assert_identical(back, planes.astype("f8"))


def test_a_library_follows_our_pending_write(library, stream):
    buffer, update, ours = random_buffer(), random_buffer(), gb.Stream()
    _, seen = upload(library)
    with stalled(ours) as stall:
        gb.copy(buffer, update, stream=ours)
        stall.release_after()
        library.assign(seen, library.take(buffer))
    assert_identical(library.download(seen), update.to_numpy())


def test_we_follow_a_librarys_pending_write_to_our_buffer(library, stream):
    buffer, (values, update) = random_buffer(), upload(library)
    array = library.take(buffer)
    with stalled(stream) as stall:
        library.assign(array, update)
        stall.release_after()
        assert_identical(buffer, values)


READS = {
    "blocking": lambda dst, src, theirs: gb.copy(dst, src),
    "async": lambda dst, src, theirs: gb.copy_async(dst, src),
    "their stream": lambda dst, src, theirs: gb.copy(dst, src, stream=theirs),
    "our stream": lambda dst, src, theirs: gb.copy(dst, src, stream=gb.Stream()),
    "wrapped": lambda dst, src, theirs: gb.copy(dst, gb.wrap(src), stream=gb.Stream()),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_we_follow_a_librarys_pending_write_to_its_array(library, stream, read):
    (_, array), update, dst = upload(library), random_buffer(), random_buffer()
    values, pitched = update.to_numpy(), library.take(update)
    with stalled(stream) as stall:
        library.assign(array, pitched)
        stall.release_after()
        read(dst[2:], array[2:], stream)
        assert_identical(dst[2:], values[2:])


def test_calls_on_a_librarys_stream_run_in_its_order_without_blocking(library, stream):
    (_, first), (_, last), source, middle = (
        upload(library),
        upload(library),
        random_buffer(),
        random_buffer(),
    )
    values, between = source.to_numpy(), library.take(middle)
    with stalled(stream):
        gb.copy(first, source, stream=stream)
        library.assign(between, first)
        future = gb.copy_async(last, middle[::-1], stream=stream)
        assert not future.done()
    assert_identical(library.download(last), values[::-1])


def test_memory_that_a_library_drops_is_not_reused_under_its_work(library, stream):
    values, (_, seen) = random_array(SHAPE, "f4"), upload(library)
    array = library.take(gb.from_numpy(values, pitched=True))
    with stalled(stream) as stall:
        library.assign(seen, array)
        del array
        stall.release_after()
        successors = [gb.zeros(SHAPE, "f4", pitched=True) for _ in range(3)]
    assert_identical(library.download(seen), values)
    assert not gb.stack(successors).to_numpy().any()


def test_a_librarys_array_is_not_reused_under_our_work(library, stream):
    (values, array), dst, ours = upload(library), random_buffer(), gb.Stream()
    with stalled(ours) as stall:
        gb.copy(dst, array, stream=ours)
        del array
        stall.release_after()
        successors = [library.upload(-values) for _ in range(3)]
    assert_identical(dst, values)
    assert_identical(gb.stack(successors), np.stack([-values] * 3))
