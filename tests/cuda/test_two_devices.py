"""Copies from one GPU to another, with peer access and without."""

import fake_driver
import foreign
import numpy as np
import pytest
from support import NUMBERS, MiB, Twin, assert_identical, check_copy, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

WITHOUT_PEER_ACCESS = pytest.mark.isolated(FAKE_CUDA_PEER_ACCESS=0)
each_link = pytest.mark.parametrize(
    "route",
    [
        pytest.param("peer", id="peer"),
        pytest.param("peer", id="no pools", marks=pytest.mark.isolated(FAKE_CUDA_MEMORY_POOLS=0)),
        pytest.param("relay", id="relay", marks=WITHOUT_PEER_ACCESS),
    ],
)

# Each gives a view of the same shape from a square array.
VIEWS = (
    lambda square: square[: len(square.model) // 2, : len(square.model) // 2],
    lambda square: square[::2, ::2],
    lambda square: square[::-2, 1 : len(square.model) // 2 + 1],
    lambda square: square.transpose()[1::2, len(square.model) // 2 :],
)


def on_gpu(device, shape, dtype, **placement):
    return Twin.random(shape, dtype, "device", device=device, **placement)


@each_link
def test_layouts(route):
    for side, dst_device in [(6, 0), (202, 1), (1100, 0)]:
        dst = on_gpu(dst_device, (side, side), "u2", pitched=True)
        src = on_gpu(1 - dst_device, (side, side), "u2")
        assert gb.explain(dst.actual, src.actual).startswith(route)
        check_copy(dst, src[0])
        check_copy(dst, src)
        for dst_view in VIEWS:
            for src_view in VIEWS:
                check_copy(dst_view(dst), src_view(src))


@each_link
def test_conversions(route):
    real = [dtype for dtype in NUMBERS if dtype.kind != "c"]
    for dst_type in NUMBERS:
        for src_type in real:
            dst, src = on_gpu(1, (33, 70), dst_type), on_gpu(0, (70, 33), src_type)
            assert gb.explain(dst.actual, src.actual.T).startswith(route)
            check_copy(dst, src.transpose())


@each_link
def test_more_than_the_staging_memory_holds(route):
    values = random_array(80 * MiB + 3, "u1")
    there = gb.from_numpy(values, device=0)
    fake_driver.reset_counters()
    back = there.copy(device=1)
    used = {way for way in ("upload", "download", "peer") if fake_driver.moved_bytes(way)}
    assert used == ({"peer"} if route == "peer" else {"upload", "download"})
    assert_identical(back, values)


@each_link
def test_every_kind_on_one_device_to_every_kind_on_the_other(route):
    kinds = gb.devices()[0].kinds
    for dst_kind in kinds:
        for src_kind in kinds:
            dst = Twin.random((300, 500), "f4", dst_kind, device=1)
            src = Twin.random((500, 300), "i2", src_kind, device=0)
            if {dst_kind, src_kind} <= {"device", "managed"}:
                assert gb.explain(dst.actual, src.actual.T).startswith(route)
            check_copy(dst, src.transpose())


@each_link
def test_many_pieces_from_both_devices(route):
    rows = random_array((20, 1000), "i4")
    pieces = [gb.from_numpy(row, device=i % 2)[::-1] for i, row in enumerate(rows)]
    assert gb.explain(pieces[0], pieces[1]).startswith(route)
    assert_identical(gb.stack(pieces, device=1), rows[:, ::-1])


def test_shareable_memory_is_reached_too():
    check_copy(on_gpu(0, 999, "f8", shareable=True), on_gpu(1, 999, "u1", shareable=True)[::-1])


@pytest.mark.isolated
def test_peer_access_that_is_refused_falls_back_to_the_host():
    with fake_driver.failing("cuCtxEnablePeerAccess", persistent=True):
        dst, src = on_gpu(0, 1000, "f4"), on_gpu(1, 1000, "u1")
        check_copy(dst, src[::-1])
        assert gb.explain(dst.actual, src.actual).startswith("relay")


@pytest.mark.isolated
def test_peer_access_that_another_library_enabled_first():
    for device in (0, 1):
        with foreign.on_device(device):
            foreign.call("cuCtxEnablePeerAccess", foreign.context_of(1 - device), 0)
    dst, src = on_gpu(0, 1000, "f4"), on_gpu(1, 1000, "u1")
    check_copy(dst, src[::-1])
    assert gb.explain(dst.actual, src.actual).startswith("peer")


@WITHOUT_PEER_ACCESS
@pytest.mark.parametrize(("dst_type", "src_type"), [("f8", "u1"), ("u1", "i8")])
def test_a_relay_carries_the_narrower_type(dst_type, src_type):
    dst, src = gb.empty(MiB, dst_type, device=0), gb.full(MiB, 3, src_type, device=1)
    fake_driver.reset_counters()
    gb.copy(dst, src, casting="unsafe")
    assert fake_driver.moved_bytes("download") == fake_driver.moved_bytes("upload") == MiB
    assert_identical(dst, np.full(MiB, 3, dst_type))
