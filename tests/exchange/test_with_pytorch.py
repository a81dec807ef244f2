"""What is special to PyTorch: lazy flags, pinned tensors, its dtypes, events and graphs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from foreign_arrays import SHAPE
from libraries import PyTorch
from offers import InterfaceOf
from stalling import stalled, warm_up
from support import BFLOAT16, assert_identical, bytes_of, random_array, random_bytes

import gpubuf as gb

pytestmark = pytest.mark.backends("gpu")

each_device = pytest.mark.parametrize("device", ["cpu", "cuda"])
USES = {
    "wrap": gb.wrap,
    "source": gb.from_numpy,
    "destination": lambda tensor: gb.copy(tensor, 1),
    "on a stream": lambda tensor: gb.copy(tensor, 1, stream=gb.Stream()),
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@pytest.fixture
def torch():
    return PyTorch().torch


@each_device
@pytest.mark.parametrize(
    "name",
    [
        *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2"),
    ],
)
def test_every_dtype_both_ways(torch, device, name):
    dtype = np.dtype(name)
    values = (random_bytes(32) & 1 if name == "bool" else random_bytes(32)).view(dtype)
    tensor = torch.from_dlpack(gb.from_numpy(values, kind="host" if device == "cpu" else "device"))
    assert (tensor.dtype, tensor.device.type) == (getattr(torch, name), device)
    assert_identical(tensor.view(torch.uint8).cpu().numpy(), bytes_of(values))
    assert_identical(gb.wrap(tensor), values)


def test_a_copy_rounds_to_bfloat16_as_pytorch_does(torch):
    values = random_array(SHAPE, "f4")
    tensor = torch.empty(SHAPE, dtype=torch.bfloat16, device="cuda")
    gb.copy(tensor, values)
    assert torch.equal(tensor.cpu(), torch.from_numpy(values).bfloat16())
    assert_identical(gb.wrap(tensor), values.astype(BFLOAT16))


@each_use
@each_device
def test_a_lazily_conjugated_tensor_is_refused(torch, device, use):
    with pytest.raises(BufferError, match="conjugate"):
        use(torch.full((3,), 1j, device=device).conj())


@each_use
@each_device
def test_a_tensor_that_requires_a_gradient_is_refused_until_detached(torch, device, use):
    parameter = torch.nn.Parameter(torch.zeros(3, device=device))
    with pytest.raises(BufferError, match="detach"):
        use(parameter)
    use(parameter.detach())


@each_use
@pytest.mark.parametrize("sort", ["sparse", "meta"])
def test_a_tensor_without_strided_memory_is_refused(torch, sort, use):
    tensor = torch.eye(3).to_sparse() if sort == "sparse" else torch.empty(3, device="meta")
    with pytest.raises((BufferError, ValueError), match=r"(?i)strided|sparse|meta"):
        use(tensor)


@each_device
def test_empty_0d_and_expanded_tensors(torch, device):
    row = torch.arange(4, device=device)
    for tensor in (row[:0], row[2], row.expand(3, 4), torch.empty(0, 3, device=device)):
        assert_identical(gb.wrap(tensor), tensor.cpu().numpy())
    assert torch.from_dlpack(gb.wrap(row[2])).item() == 2
    assert torch.from_dlpack(gb.wrap(row[:0])).shape == (0,)


def test_a_pinned_tensor_is_known_as_pinned_and_its_download_awaited(torch):
    values = random_array(SHAPE, "f4")
    on_gpu, pinned = torch.from_numpy(values).cuda(), torch.zeros(SHAPE).pin_memory()
    with stalled(torch.cuda.current_stream()) as stall:
        pinned.copy_(on_gpu, non_blocking=True)
        stall.release_after()
        assert_identical(gb.from_numpy(pinned), values)
    assert (gb.wrap(pinned).kind, gb.wrap(pinned).ptr) == ("pinned", pinned.data_ptr())


def test_pytorch_knows_our_page_locked_memory(torch):
    tensor = torch.zeros(2**16)
    for buffer in (gb.zeros(3, kind="pinned"), gb.pin(tensor)):
        assert torch.from_numpy(np.asarray(buffer)).is_pinned()


def test_the_array_interface_both_ways(torch):
    values = random_array(SHAPE, "f4")
    buffer = gb.from_numpy(values, pitched=True)[1:, ::2]
    tensor = torch.as_tensor(InterfaceOf(buffer), device="cuda")
    assert tensor.data_ptr() == buffer.ptr == gb.wrap(InterfaceOf(tensor)).ptr
    assert_identical(tensor.cpu().numpy(), values[1:, ::2])


def test_pytorchs_events_order_our_stream(torch):
    ours, theirs = gb.Stream(), torch.cuda.Stream()
    buffer, dst = gb.zeros(SHAPE, "f4"), gb.empty(SHAPE, "f4")
    tensor, ones = torch.from_dlpack(buffer), torch.ones(SHAPE, device="cuda")
    torch.cuda.synchronize()
    with stalled(theirs) as stall, torch.cuda.stream(theirs):
        tensor.copy_(ones)
        torch.cuda.ExternalStream(ours.handle).wait_event(theirs.record_event())
        gb.copy(dst, buffer, stream=ours)
        stall.release_after()
        assert_identical(dst, np.ones(SHAPE, "f4"))


def test_our_events_order_pytorchs_stream(torch):
    ours, theirs, tensor = gb.Stream(), torch.cuda.Stream(), torch.zeros(3, device="cuda")
    ones = gb.full(3, 1, "f4")
    with stalled(ours) as stall:
        gb.copy(tensor, ones, stream=theirs, after=ours.record())
        assert not theirs.query()
        stall.release()
        theirs.synchronize()
    assert tensor.tolist() == [1, 1, 1]


@pytest.mark.parametrize("thread", ["capturing", "other"])
def test_drops_do_not_spoil_a_capture(torch, thread):
    counter, graph, ours = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), gb.Stream()
    counter += 1  # loads the kernel
    buffers = [gb.zeros(2**16, kind=kind) for kind in gb.devices()[0].kinds for _ in range(2)]
    assert all(buffer.ptr for buffer in buffers[::2])
    held = [*buffers, gb.pin(np.zeros(2**16)), gb.wrap(torch.zeros(3, device="cuda"))]
    held += [torch.from_dlpack(gb.zeros(3)), gb.zeros(3).__dlpack__(), ours, ours.record()]
    held += [gb.copy_async(gb.empty(3), gb.zeros(3), stream=ours)]
    del buffers, ours
    with ThreadPoolExecutor(1) as other, torch.cuda.graph(graph):
        counter += 1
        held.clear() if thread == "capturing" else other.submit(held.clear).result()
        counter += 1
    graph.replay()
    assert counter.item() == 3


def test_a_capturing_stream_is_refused_and_the_capture_survives(torch):
    warm_up()
    buffer, graph = gb.zeros(3, "f4"), torch.cuda.CUDAGraph()
    tensor = torch.from_dlpack(buffer)
    tensor += 1
    calls = [
        lambda stream: buffer.fill(7, stream=stream),
        lambda stream: gb.copy(tensor, buffer, stream=stream),
        lambda stream: gb.copy_async(buffer, np.ones(3), stream=stream),
        lambda stream: gb.zeros(3, stream=stream),
        lambda stream: buffer.to_numpy(stream=stream),
    ]
    with torch.cuda.graph(graph):
        for call in calls:
            with pytest.raises(ValueError, match="captur"):
                call(torch.cuda.current_stream())
        tensor += 1
    graph.replay()
    assert buffer.to_numpy().tolist() == [2, 2, 2]


def test_a_reversed_view_raises_instead_of_aborting(torch):
    with pytest.raises(BufferError, match="negative"):
        torch.from_dlpack(gb.zeros(3)[::-1])
