"""Reuse of memory, the bounds on what is cached, and running out."""

import fake_driver
import foreign
import pytest
from stalling import delayed
from support import GiB, KiB, MiB, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

ALLOCATIONS = (
    "cuMemAlloc",
    "cuMemAllocFromPoolAsync",
    "cuMemAllocManaged",
    "cuMemHostAlloc",
    "cuMemHostRegister",
)
RESOURCE_OF = {"device": "device", "pinned": "pinned", "mapped": "pinned", "managed": "managed"}

each_gpu_kind = pytest.mark.parametrize("kind", RESOURCE_OF)
on_a_small_machine = pytest.mark.isolated(
    FAKE_CUDA_DEVICE_MIB=200, FAKE_CUDA_PINNED_MIB=200, FAKE_CUDA_MANAGED_MIB=200
)


def held(kind):
    return fake_driver.held_bytes(RESOURCE_OF[kind])


def allocate(nbytes, kind, **placement):
    return gb.empty(nbytes, "u1", kind=kind, **placement)


@each_gpu_kind
@pytest.mark.parametrize("nbytes", [100, 300 * KiB, 20 * MiB])
def test_released_memory_is_reused_without_the_driver(kind, nbytes):
    gb.trim()
    allocate(nbytes, kind)
    fake_driver.reset_counters()
    for _ in range(10):
        allocate(nbytes, kind)
    assert fake_driver.calls(*ALLOCATIONS, "cuCtxSynchronize", "cuStreamSynchronize") == 0


@pytest.mark.parametrize("nbytes", [MiB + 1, 2 * MiB + 1, 5 * MiB + 1, 16 * MiB + 1, GiB + 1])
def test_a_large_pinned_block_wastes_at_most_an_eighth(nbytes):
    gb.trim()
    before = held("pinned")
    buffer = allocate(nbytes, "pinned")
    assert nbytes <= held("pinned") - before <= nbytes + nbytes // 8
    assert memoryview(buffer).nbytes == nbytes


@pytest.mark.parametrize(("kind", "limit"), [("pinned", GiB), ("managed", 256 * MiB)])
def test_the_cache_is_bounded(kind, limit):
    gb.trim()
    before = held(kind)
    buffers = [allocate(limit // 5, kind) for _ in range(7)]
    buffers.clear()
    allocate(KiB, kind)
    assert held(kind) - before <= limit + MiB


@pytest.mark.isolated(FAKE_CUDA_DEVICE_MIB=2048)
def test_idle_device_memory_goes_back_to_other_libraries():
    buffers = [allocate(200 * MiB, "device") for _ in range(8)]
    buffers.clear()
    allocate(KiB, "device")
    assert held("device") <= 2048 * MiB // 4


@each_gpu_kind
def test_exposed_memory_that_is_set_aside_is_bounded(kind):
    gb.trim()
    before = held(kind)
    fake_driver.reset_counters()
    for _ in range(40):
        assert allocate(32 * MiB, kind).ptr
    assert fake_driver.peak_bytes(RESOURCE_OF[kind]) - before <= (256 + 2 * 32) * MiB
    assert 1 <= fake_driver.calls("cuCtxRecordEvent") <= 20
    assert fake_driver.calls("cuCtxSynchronize") == 0


@each_gpu_kind
@pytest.mark.parametrize("exposed", [False, True])
def test_trim_returns_all_but_live_memory(kind, exposed):
    values = random_array(3 * MiB, "u1")
    live = gb.from_numpy(values, kind=kind)
    gb.trim()
    before = held(kind)
    buffers = [
        allocate(nbytes, kind, device=device) for nbytes in (10, MiB, 9 * MiB) for device in (0, 1)
    ]
    if exposed:
        assert all(buffer.ptr for buffer in buffers)
    buffers.clear()
    assert held(kind) > before
    gb.trim()
    assert held(kind) == before
    assert_identical(live, values)


@on_a_small_machine
@each_gpu_kind
@pytest.mark.parametrize("exposed", [False, True])
def test_idle_memory_is_given_up_before_running_out(kind, exposed):
    first = allocate(120 * MiB, kind)
    if exposed:
        assert first.ptr
    del first
    assert allocate(150 * MiB, kind).nbytes == 150 * MiB


@on_a_small_machine
def test_the_pool_gives_way_to_shareable_memory():
    allocate(40 * MiB, "device")
    assert allocate(180 * MiB, "device", shareable=True).nbytes == 180 * MiB


@on_a_small_machine
@each_gpu_kind
def test_running_out_is_reported_and_recovered_from(kind):
    hog = allocate(120 * MiB, kind)
    with pytest.raises(gb.OutOfMemoryError, match=kind):
        allocate(120 * MiB, kind)
    del hog
    values = random_array(120 * MiB, "u1")
    assert_identical(gb.from_numpy(values, kind=kind), values)


@pytest.mark.backends("fake", "gpu")
@pytest.mark.isolated(FAKE_CUDA_DEVICE_MIB=1024)
def test_a_hopeless_request_is_refused_before_the_pool_takes_the_whole_device(backend):
    held_back = allocate(300 * MiB, "device", device=0)
    with pytest.raises(gb.OutOfMemoryError, match="free"):
        allocate(gb.devices()[0].memory - held_back.nbytes // 2, "device", device=0)
    assert backend == "gpu" or fake_driver.calls("cuMemAllocFromPoolAsync") == 1


@on_a_small_machine
def test_memory_that_a_finished_copy_held_through_its_owner_can_be_taken_again():
    stream, buffer = gb.Stream(), allocate(120 * MiB, "device")
    with delayed(stream):
        gb.from_pointer(buffer.ptr, 1, "u1", owner=buffer).fill(7, stream=stream)
        del buffer
    assert allocate(120 * MiB, "device").nbytes == 120 * MiB


@on_a_small_machine
def test_most_of_a_device_can_be_taken_again_while_it_is_still_in_use():
    memory, stream = gb.devices()[0].memory, gb.Stream(0)
    for share, user in [(0.6, "gpubuf"), (0.62, "another library"), (0.64, "gpubuf")]:
        buffer = allocate(int(memory * share), "device", device=0)
        with delayed(stream):
            if user == "gpubuf":
                buffer[-1].fill(7, stream=stream)
            else:
                foreign.Stream(handle=stream.handle).read(buffer.ptr, 1)
            del buffer
    with pytest.raises(gb.OutOfMemoryError):
        allocate(memory, "device", device=0)
    assert gb.full((), 7, device=0).item() == 7
