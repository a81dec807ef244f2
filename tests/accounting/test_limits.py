"""`device_limit` and `pinned_limit`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import fake_driver
import pytest
from accesses import each_how, start_copy
from ledger import allocate, refusal_of
from stalling import stalled, warm_up
from support import MiB, assert_identical, random_array

import gpubuf as gb

LIMIT_OF = {"device": "device_limit", "pinned": "pinned_limit", "mapped": "pinned_limit"}

each_limited_kind = pytest.mark.parametrize("kind", LIMIT_OF)


def leave_room(kind, nbytes):
    """Sets the limit on `kind` that far above what is live."""
    if kind == "device":
        live = gb.memory_stats().live_bytes
    else:
        live = sum(each.nbytes for each in gb.allocations() if each.kind in ("pinned", "mapped"))
    gb.configure(**{LIMIT_OF[kind]: live + nbytes})


@each_limited_kind
def test_a_limit_can_be_met_to_the_byte(kind):
    leave_room(kind, MiB + 1)
    assert LIMIT_OF[kind] in refusal_of(MiB + 2, kind=kind)
    buffers = [allocate(MiB - 1, kind=kind), allocate(2, kind=kind)]
    assert LIMIT_OF[kind] in refusal_of(1, kind=kind)
    buffers.pop()
    assert allocate(2, kind=kind).nbytes == 2


@each_limited_kind
def test_a_cached_block_is_no_way_round_a_limit(kind):
    allocate(MiB - 9, kind=kind)
    leave_room(kind, MiB - 9)
    assert LIMIT_OF[kind] in refusal_of(MiB - 8, kind=kind)


@pytest.mark.parametrize(
    "placement", [{"pitched": True}, {"pitch": 512, "shareable": True}], ids=str
)
def test_padding_and_shareable_memory_count(placement):
    leave_room("device", 3 * 512 - 1)
    assert "device_limit" in refusal_of((3, 1), **placement)


@pytest.mark.parametrize("name", ["device_limit", "pinned_limit"])
def test_a_limit_binds_only_its_own_kinds(kind, name):
    gb.configure(**{name: 0})
    if LIMIT_OF.get(kind) == name:
        assert name in refusal_of(1, kind=kind)
    else:
        assert allocate(1, kind=kind).kind == kind


def test_pinned_and_mapped_memory_share_one_limit_over_all_devices():
    leave_room("pinned", 3 * MiB)
    held = allocate(2 * MiB, kind="pinned")
    for info in gb.devices():
        assert "pinned_limit" in refusal_of(held.nbytes, kind="mapped", device=info.device)


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_each_device_has_the_whole_device_limit():
    gb.configure(device_limit=MiB)
    for held in [allocate(MiB, device=device) for device in (0, 1, "cpu")]:
        assert "device_limit" in refusal_of(1, device=held.device)


@each_limited_kind
def test_a_limit_below_what_is_live_fails_only_later_requests(kind):
    values = random_array(MiB, "u1")
    buffer = gb.from_numpy(values, kind=kind)
    leave_room(kind, -1)
    assert LIMIT_OF[kind] in refusal_of(1, kind=kind)
    assert_identical(buffer, values)
    gb.configure(**{LIMIT_OF[kind]: None})
    assert_identical(buffer.copy(), values)


@each_limited_kind
@pytest.mark.parametrize("exposed", [False, True])
def test_released_memory_is_given_up_to_stay_within_a_limit(kind, exposed):
    leave_room(kind, 10 * MiB)
    for nbytes in (6 * MiB, 7 * MiB, 10 * MiB, MiB):
        buffer = allocate(nbytes, kind=kind)
        if exposed:
            assert buffer.ptr
        # The cache of kind "device" includes the driver's pool, which has its own granularity.
        assert kind == "device" or gb.memory_stats(kind).cached_bytes + nbytes <= 10 * MiB
        del buffer


@pytest.mark.backends("fake")
@pytest.mark.isolated
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_the_driver_holds_no_more_than_the_limit(kind):
    gb.configure(**{LIMIT_OF[kind]: 640 * MiB})
    for nbytes in (128, 192, 256, 320, 64, 512, 640, 128, 384):
        allocate(nbytes * MiB, kind=kind)
        stats = gb.memory_stats(kind)
        assert stats.live_bytes + stats.cached_bytes <= 640 * MiB
    assert fake_driver.peak_bytes(kind) <= 640 * MiB


@pytest.mark.backends("fake", "gpu")
@each_limited_kind
@each_how
def test_a_pending_copys_operand_is_awaited(kind, how):
    dst, src, stream = allocate(MiB), gb.full(MiB, 7, "u1", kind=kind), gb.Stream()
    warm_up()  # needs room of its own
    leave_room(kind, 0)
    with stalled(stream) as stall:
        start_copy(how, dst, src, stream)
        del src
        stall.release_after()
        gb.zeros(MiB, "u1", kind=kind)
        assert stall.is_over
    assert (dst.to_numpy() == 7).all()


def test_staging_and_pin_are_outside_the_limits():
    values, buffer = random_array((2000, 2000), "u1"), allocate((2000, 2000))
    gb.configure(staging_bytes=32 * MiB, device_limit=0, pinned_limit=0)  # so staging is new
    gb.copy(buffer, values.T)
    assert_identical(buffer, values.T)
    gb.copy(buffer, gb.pin(values))
    assert_identical(buffer, values)


@pytest.mark.backends("fake", "gpu")
def test_the_temporary_of_an_overlapping_copy_counts():
    values = random_array(MiB, "u1")
    buffer = gb.from_numpy(values)
    leave_room("device", MiB - 1)
    with pytest.raises(gb.OutOfMemoryError, match="device_limit"):
        gb.copy(buffer, buffer[::-1])
    assert_identical(buffer, values)


@pytest.mark.backends("fake")
@pytest.mark.parametrize(
    ("kind", "call"), [("device", "cuMemAllocFromPoolAsync"), ("pinned", "cuMemHostAlloc")]
)
def test_a_request_that_the_driver_fails_uses_up_no_room(kind, call):
    leave_room(kind, 1000)
    with fake_driver.failing(call), pytest.raises(gb.DeviceError):
        allocate(1000, kind=kind)
    assert allocate(1000, kind=kind).nbytes == 1000


@each_limited_kind
def test_racing_threads_get_exactly_what_fits(kind):
    leave_room(kind, 3 * MiB)
    barrier = threading.Barrier(8, timeout=60)

    def try_to_allocate(_):
        barrier.wait()
        try:
            return allocate(MiB, kind=kind)
        except gb.OutOfMemoryError:
            return None

    for _ in range(10):
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(try_to_allocate, range(8))).count(None) == 5
        gb.trim()


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_a_dropped_texture_gives_its_memory_to_a_temporary():
    buffer = gb.zeros(4 * MiB, "u1")
    gb.configure(device_limit=10 * MiB)
    assert gb.empty(5 * MiB, "u1", align=512).texture().handle
    gb.copy(buffer, buffer[::-1])
    assert gb.memory_stats().live_bytes == buffer.nbytes


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_the_device_limit_leaves_the_pinned_cache_alone():
    gb.configure(device_limit=10 * MiB)
    for turn in range(10):
        gb.empty(MiB, "u1", kind="pinned")
        assert gb.empty((6 + turn % 2) * MiB, "u1").ptr
    assert fake_driver.calls("cuMemHostAlloc") == 1


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_a_lower_limit_reaches_the_pool_with_no_further_allocation():
    buffer = gb.empty(300 * MiB, "u1")
    gb.configure(device_limit=64 * MiB)
    del buffer
    gb.synchronize()
    assert fake_driver.held_bytes("device") <= 64 * MiB
