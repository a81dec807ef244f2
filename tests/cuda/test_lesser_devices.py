"""Devices and systems that lack something which gpubuf would rather use."""

import fake_driver
import foreign
import numpy as np
import pytest
from support import PLACES, MiB, Twin, assert_identical, check_copy, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")


def check_copies_between(places, side=1100):
    """The default size is large enough for staging in chunks and for registered blocks."""
    for dst_place in places:
        for src_place in places:
            dst = Twin.random((side, side), "i4", dst_place)
            check_copy(dst, Twin.random((side, side), "i4", src_place))
            check_copy(dst[::2], Twin.random((side, side // 2), "i2", src_place).transpose())


def check_small_downloads(device=0):
    """Their kernels write to the staging itself, if they can reach it."""
    values = random_array((10, 20_000), "i2")
    source = gb.from_numpy(values, device=device)[:, ::2]
    assert_identical(source.to_numpy(), values[:, ::2])
    rows = np.zeros(source.shape, "i2")
    gb.copy_many(zip(rows, source, strict=True))
    assert_identical(rows, values[:, ::2])


@pytest.mark.isolated(FAKE_CUDA_ALIAS_REGISTERED=1)
def test_a_kernel_only_uses_the_staging_at_its_own_devices_address():
    for device, has_transfers in (0, False), (1, True):
        fake_driver.reset_counters()
        check_small_downloads(device)
        assert (fake_driver.calls("cuMemcpyDtoHAsync") > 0) == has_transfers


@pytest.mark.isolated(FAKE_CUDA_MEMORY_POOLS=0)
def test_without_memory_pools():
    check_copies_between(["device", "numpy"])
    fake_driver.reset_counters()
    for _ in range(3):
        gb.empty(MiB + 12345, "u1")
    assert fake_driver.calls("cuMemAlloc") <= 1


@pytest.mark.isolated(FAKE_CUDA_MEMORY_POOLS=0)
def test_without_memory_pools_a_release_still_makes_no_call_that_may_block():
    buffers = [gb.empty(100 * MiB, "u1") for _ in range(4)]
    buffers.clear()
    assert fake_driver.calls("cuMemFree") == 0
    gb.trim()
    assert fake_driver.held_bytes("device") == 0


@pytest.mark.isolated(FAKE_CUDA_CONCURRENT_MANAGED_ACCESS=0)
def test_without_concurrent_managed_access_hints_are_ignored():
    check_copies_between(["managed", "device", "numpy"], side=300)
    buffer = gb.full(10, 7, kind="managed")
    buffer.prefetch()
    buffer.advise("preferred_location")
    assert_identical(buffer, np.full(10, 7))


@pytest.mark.isolated(FAKE_CUDA_CONCURRENT_MANAGED_ACCESS=0)
def test_without_concurrent_managed_access_a_host_view_waits_for_the_device():
    managed, elsewhere = gb.zeros(10, kind="managed"), gb.empty(10)
    with foreign.Stream() as stream:
        stream.read(elsewhere.ptr, 10)
        np.asarray(managed)
        assert not fake_driver.has_pending_work(stream.handle)


@pytest.mark.isolated(FAKE_CUDA_ALIAS_REGISTERED=1)
def test_where_registered_memory_has_another_address_on_the_device():
    check_copies_between(["device", "mapped", "pinned", "numpy"])

    values = random_array(8 * MiB, "u1")
    mapped = gb.from_numpy(values, kind="mapped")
    assert_identical(mapped.device_view()[::-3].copy(), values[::-3])
    assert_identical(gb.stack(list(values[:999].reshape(9, -1))).reshape(-1), values[:999])
    with foreign.Stream() as stream:
        seen = stream.read(mapped[5:].ptr, 100)
    assert_identical(seen, values[5:105])


@pytest.mark.isolated(FAKE_CUDA_ALIAS_REGISTERED=1)
def test_two_addresses_of_the_same_memory_are_known_to_overlap():
    values = random_array(8 * MiB, "u1")
    mapped = gb.from_numpy(values, kind="mapped")
    gb.copy(mapped.device_view(), np.asarray(mapped)[::-1])
    assert_identical(mapped, values[::-1])


@pytest.mark.isolated
def test_where_memory_cannot_be_registered():
    not_supported = 801
    with fake_driver.failing("cuMemHostRegister", persistent=True, error=not_supported):
        check_copies_between(["device", "pinned", "numpy"])


@pytest.mark.isolated(FAKE_CUDA_PINNED_MIB=0)
def test_where_nothing_can_be_pinned():
    check_copies_between([place for place in PLACES if place not in ("pinned", "mapped")])
    check_small_downloads()
    rows = random_array((50, 100), "f4")
    assert_identical(gb.stack(list(rows)), rows)
    with pytest.raises(gb.OutOfMemoryError):
        gb.empty(MiB, kind="pinned")
