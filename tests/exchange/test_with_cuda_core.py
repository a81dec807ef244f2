"""cuda.core, whose views describe memory and whose buffers are plain bytes."""

import pytest
from foreign_arrays import SHAPE, each_ascending_view, read_on
from stalling import stalled
from support import KiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("gpu")


@pytest.fixture
def core():
    pytest.importorskip("cuda.core.utils")
    core = pytest.importorskip("cuda.core")
    core.Device(0).set_current()
    return core


@pytest.fixture(params=["default", "side", "adopted"])
def stream(request, core):
    device = core.Device(0)
    if request.param == "default":
        return device.default_stream
    return device.create_stream(gb.Stream() if request.param == "adopted" else None)


@pytest.fixture(params=["from_dlpack", "from_cuda_array_interface"])
def view_of(request, core):
    return getattr(core.utils.StridedMemoryView, request.param)


@each_ascending_view
@pytest.mark.parametrize("kind", ["device", "mapped", "managed"])
def test_a_view_describes_a_pitched_buffer(view_of, kind, take):
    buffer = take(gb.empty(SHAPE, "f4", kind=kind, pitched=True))
    view = view_of(buffer, stream_ptr=-1)
    assert (view.ptr, view.shape, view.dtype) == (buffer.ptr, buffer.shape, buffer.dtype)
    assert tuple(4 * stride for stride in view.strides or ()) == buffer.strides
    assert view.is_device_accessible
    assert not view.readonly


def test_a_view_follows_our_pending_write(view_of, stream):
    values, ours = random_array(SHAPE, "i4"), gb.Stream()
    buffer, update, handle = gb.zeros(SHAPE, "i4"), gb.from_numpy(values), int(stream.handle)
    with stalled(ours) as stall:
        gb.copy(buffer, update, stream=ours)
        stall.release_after()
        assert_identical(read_on(handle, view_of(buffer, stream_ptr=handle).ptr), values)


def test_a_buffer_of_cuda_cores_in_the_order_of_its_stream(core, stream):
    values = random_array(KiB, "i1")
    update, dst = gb.from_numpy(values), gb.zeros((32, 32), "i1", pitched=True)
    first, second = (core.Device(0).allocate(KiB, stream=stream) for _ in range(2))
    stream.sync()
    with stalled(stream):
        wrapped = gb.wrap(first, stream=stream)
        gb.copy(wrapped.view("i1"), update, stream=stream)
        second.copy_from(first, stream=stream)
        rows = gb.wrap(second, stream=stream).view("i1").reshape(32, 32)
        future = gb.copy_async(dst, rows, stream=stream)
        assert not future.done()
    assert_identical(future.result(), values.reshape(32, 32))
    assert (wrapped.kind, wrapped.ptr) == ("device", int(first.handle))


def test_cuda_cores_streams_wait_for_ours(core):
    ours, theirs = gb.Stream(), core.Device(0).create_stream()
    buffer = gb.zeros(SHAPE, "i4")
    address = buffer.ptr
    with stalled(ours) as stall:
        buffer.fill(7, stream=ours)
        theirs.wait(ours)
        stall.release_after()
        assert (read_on(int(theirs.handle), address) == 7).all()
