"""`memory_stats`: bytes pass from live to cached, and from there back to the system."""

import fake_driver
import numpy as np
import pytest
from accesses import KINDS
from ledger import HOPELESS_BYTES, allocate, in_a_fresh_process, refusal_of
from support import MiB

import gpubuf as gb


def live(kind="device", device=None):
    stats = gb.memory_stats(kind, device)
    return stats.live_count, stats.live_bytes


def growth(before, kind="device", device=None):
    return tuple(np.subtract(live(kind, device), before))


@in_a_fresh_process
def test_a_new_process_holds_nothing():
    assert isinstance(gb.memory_stats(), gb.MemoryStats)
    assert {gb.memory_stats(kind) for kind in KINDS} == {(0, 0, 0, 0)}


def test_only_the_buffers_kind_counts_it(kind):
    before = {each: live(each) for each in KINDS}
    buffers = [allocate(1001, kind=kind), allocate((3, 5), kind=kind, pitched=True)]
    for each in KINDS:
        assert growth(before[each], each) == ((2, 1001 + 3 * 512) if each == kind else (0, 0))
    buffers.clear()
    assert {each: live(each) for each in KINDS} == before


def test_the_totals_are_those_of_the_listing(kind):
    buffers = [allocate(nbytes, kind=kind) for nbytes in (0, 1, MiB + 1)]
    listed = gb.allocations(kind, buffers[0].device)
    assert live(kind) == (len(listed), sum(each.nbytes for each in listed))


@pytest.mark.backends("fake")
def test_each_device_has_its_own_and_none_means_the_default():
    before = {device: live(device=device) for device in (0, 1, "cpu")}
    buffer = allocate(1001, device=1)
    assert [growth(before[each], device=each) for each in before] == [(0, 0), (1, 1001), (0, 0)]
    assert live() == before[0]
    gb.set_device(buffer.device)
    try:
        assert live() == live(device=1)
    finally:
        gb.set_device(None)


def test_host_memory_is_on_the_cpu_whatever_the_device():
    buffer = allocate(1001, kind="host")
    stats = {gb.memory_stats("host", info.device) for info in gb.devices()}
    assert stats == {gb.memory_stats("host", buffer.device)} == {gb.memory_stats("host")}


@pytest.mark.parametrize("exposed", [False, True])
def test_released_memory_is_cached_until_trim(backend, kind, exposed):
    buffer = allocate(MiB + 1, kind=kind)
    if exposed:
        assert buffer.ptr
    before = gb.memory_stats(kind).cached_bytes
    del buffer
    assert gb.memory_stats(kind).cached_bytes == before + MiB + 1
    gb.trim()
    # A real pool cannot give back a page that live memory shares.
    assert gb.memory_stats(kind).cached_bytes == 0 or (backend, kind) == ("gpu", "device")


def test_reuse_takes_the_bytes_from_the_kind_that_released_them():
    allocate(MiB - 1, kind="pinned")
    successor = allocate(MiB - 2, kind="mapped")
    assert [gb.memory_stats(kind).cached_bytes for kind in ("pinned", "mapped")] == [0, 0]
    del successor
    assert [gb.memory_stats(kind).cached_bytes for kind in ("pinned", "mapped")] == [0, MiB - 2]


@pytest.mark.backends("fake", "gpu")
def test_what_idles_in_the_drivers_pool_is_cached():
    before = gb.memory_stats().cached_bytes
    allocate(512 * MiB)  # too large for gpubuf's own cache
    allocate(1)
    assert gb.memory_stats().cached_bytes - before >= 448 * MiB
    gb.trim()
    assert gb.memory_stats().cached_bytes - before <= 64 * MiB


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_staging_is_neither_live_nor_cached():
    square = allocate((2048, 2048))
    gb.copy(square.T[::2], np.ones((1024, 2048), "u1"))
    assert fake_driver.held_bytes("device") == 4 * MiB + 32 * MiB
    assert gb.memory_stats() == (4 * MiB, 0, 4 * MiB, 1)
    assert gb.memory_stats("pinned") == (0, 0, 0, 0)


@in_a_fresh_process
def test_the_peak_is_the_most_that_was_live_at_once():
    for kind in KINDS:
        buffers = [allocate(nbytes, kind=kind) for nbytes in (1000, 2000)]
        del buffers[0]
        buffers.append(allocate(999, kind=kind))
        assert gb.memory_stats(kind).peak_bytes == 3000
        buffers.append(allocate(2, kind=kind))
        buffers.clear()
        gb.trim()
        assert gb.memory_stats(kind) == (0, 0, 3001, 0)


def test_failed_requests_leave_no_trace(kind):
    before, peak = live(kind), gb.memory_stats(kind).peak_bytes
    refusal_of(HOPELESS_BYTES, kind=kind)
    assert gb.memory_stats(kind).peak_bytes == peak
    with pytest.raises(ValueError, match="could not convert"):
        gb.from_numpy(np.array(["one"]), "f4", kind=kind)
    assert live(kind) == before
