"""How many bytes cross the link, in how many transfers, through how much staging memory."""

import fake_driver
import numpy as np
import pytest
from support import KiB, MiB, Twin, assert_identical, copy_models, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

TRANSFERS = ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync", "cuMemcpy3DAsync")
SUBMISSIONS = (*TRANSFERS, "cuLaunchKernel")

each_way = pytest.mark.parametrize("way", ["upload", "download"])
each_host_place = pytest.mark.parametrize("host", ["numpy", "pinned"])


def places_of(way, host):
    return ("device", host) if way == "upload" else (host, "device")


def bytes_across(way, dst, src):
    """Checks a copy between two Twins, and returns what it moved. Nothing may go the other way."""
    fake_driver.reset_counters()
    gb.copy(dst.actual, src.actual, casting="unsafe")
    moved = {each: fake_driver.moved_bytes(each) for each in ("upload", "download")}
    copy_models(dst, src)
    dst.check()
    assert sum(moved.values()) == moved[way]
    return moved[way]


@each_way
@each_host_place
@pytest.mark.parametrize(
    ("dst_type", "src_type"),
    [("f4", "u1"), ("f4", "f8"), ("f2", "f4"), ("c16", "i2"), ("f8", ">f4")],
)
@pytest.mark.parametrize("threads", [8], indirect=True)
def test_the_narrower_type_crosses(way, host, dst_type, src_type, threads):
    dst_place, src_place = places_of(way, host)
    dst, src = Twin.random(MiB, dst_type, dst_place), Twin.random(MiB, src_type, src_place)
    assert bytes_across(way, dst, src) == min(dst.model.nbytes, src.model.nbytes)


@each_way
@pytest.mark.parametrize(("gpu_type", "host_type"), [("f4", "f8"), ("u1", ">i4"), ("c8", "c16")])
@pytest.mark.parametrize("index", [..., np.s_[::-1, 3:-4]], ids=["whole", "rows"])
def test_with_few_threads_the_gpu_converts_pinned_memory(way, gpu_type, host_type, index, threads):
    on_gpu = Twin.random((701, 1031), gpu_type, "device")[index]
    on_host = Twin.random((701, 1031), host_type, "pinned")[index]
    dst, src = (on_gpu, on_host) if way == "upload" else (on_host, on_gpu)
    assert bytes_across(way, dst, src) == on_host.model.nbytes


@each_way
@pytest.mark.isolated(FAKE_CUDA_DEVICE_MIB=16)
def test_few_threads_convert_after_all_if_the_gpu_has_no_room_for_staging(way):
    gb.configure(threads=1)
    on_gpu, on_host = Twin.random(MiB, "f4", "device"), Twin.random(MiB, "f8", "pinned")
    dst, src = (on_gpu, on_host) if way == "upload" else (on_host, on_gpu)
    assert bytes_across(way, dst, src) == on_gpu.model.nbytes


@each_host_place
@pytest.mark.parametrize("src_shape", [(1, 2048), (512, 1), (1, 1)], ids=["row", "column", "item"])
def test_a_broadcast_source_is_uploaded_once(host, src_shape):
    dst, src = Twin.random((512, 2048), "f4", "device"), Twin.random(src_shape, "f4", host)
    assert bytes_across("upload", dst, src) <= src.model.nbytes


@each_way
@each_host_place
@pytest.mark.parametrize("index", [np.s_[:, ::4], np.s_[::4], np.s_[:, 7]], ids=str)
def test_gaps_do_not_cross(way, host, index):
    dst, src = (Twin.random((2048, 512), "f4", place)[index] for place in places_of(way, host))
    assert bytes_across(way, dst, src) == src.model.nbytes


def test_fills_and_copies_on_the_device_stay_there():
    square = gb.empty((600, 600), "f4")
    fake_driver.reset_counters()
    square.fill(3)
    square[1:] = square[:-1]
    gb.copy(gb.empty((600, 600), "f8"), square.T)
    assert fake_driver.moved_bytes("upload") == fake_driver.moved_bytes("download") == 0


@each_way
def test_contiguous_pinned_memory_takes_one_transfer(way):
    dst, src = (Twin.random(20 * MiB, "u1", place) for place in places_of(way, "pinned"))
    fake_driver.reset_counters()
    gb.copy(dst.actual, src.actual)
    assert fake_driver.calls(*TRANSFERS) == fake_driver.calls(*SUBMISSIONS) == 1


@each_way
@each_host_place
def test_narrow_rows_avoid_the_drivers_2d_copy(way, host):
    dst, src = (Twin.random((100_000, 8), "f4", place)[:, 0] for place in places_of(way, host))
    fake_driver.reset_counters()
    gb.copy(dst.actual, src.actual)
    assert fake_driver.calls("cuMemcpy3DAsync") == 0


def test_stack_packs_small_arrays_into_few_transfers():
    rows = random_array((1000, KiB), "f4")
    pieces = [row.copy() for row in rows]
    fake_driver.reset_counters()
    stacked = gb.stack(pieces)
    assert fake_driver.calls(*SUBMISSIONS) <= 50
    assert_identical(stacked, rows)


@pytest.mark.parametrize(
    ("dst_place", "src_place"), [("device", "numpy"), ("numpy", "device"), ("device", "device")]
)
def test_copy_many_packs_small_pieces_into_few_transfers(dst_place, src_place):
    pairs = [
        (Twin.random(500 + i, "f4", dst_place), Twin.random(500 + i, "f4", src_place))
        for i in range(1000)
    ]
    fake_driver.reset_counters()
    gb.copy_many([(dst.actual, src.actual) for dst, src in pairs])
    assert fake_driver.calls(*SUBMISSIONS) <= 50
    for dst, src in pairs:
        assert_identical(dst.actual, src.model)


@each_way
def test_copy_many_packs_pieces_of_many_axes_too(way):
    dst_place, src_place = places_of(way, "numpy")
    shape, axes = (2, 3, 2, 3, 2, 3, 2), (5, 0, 3, 6, 1, 4, 2)
    srcs = [Twin.random(shape, "u2", src_place).transpose(*axes) for _ in range(100)]
    dsts = [Twin.random(src.model.shape, "u2", dst_place) for src in srcs]
    fake_driver.reset_counters()
    gb.copy_many([(dst.actual, src.actual) for dst, src in zip(dsts, srcs, strict=True)])
    assert fake_driver.calls(*SUBMISSIONS) <= 3
    for dst, src in zip(dsts, srcs, strict=True):
        assert_identical(dst.actual, src.model)


@each_way
@each_host_place
def test_the_host_arranges_a_few_items_itself(way, host):
    dst_place, src_place = places_of(way, host)
    dst = Twin.random((30, 20), "f8", dst_place)
    src = Twin.random((20, 30), "i2", src_place).transpose()
    assert bytes_across(way, dst, src) == (dst if way == "upload" else src).model.nbytes
    assert fake_driver.calls("cuLaunchKernel") == 0


@pytest.mark.parametrize("pairs", [1, 10])
@pytest.mark.parametrize(("nbytes", "has_transfer"), [(400 * KiB, False), (600 * KiB, True)])
def test_the_kernel_of_a_small_download_needs_no_transfer(pairs, nbytes, has_transfer):
    length = nbytes // pairs // 2
    srcs = [Twin.random(2 * length, "i2", "device")[::2] for _ in range(pairs)]
    dsts = [np.zeros(length, "i2") for _ in srcs]
    fake_driver.reset_counters()
    gb.copy_many([(dst, src.actual) for dst, src in zip(dsts, srcs, strict=True)])
    assert (fake_driver.calls(*TRANSFERS) > 0) == has_transfer
    assert ("DMA" in gb.explain(dsts[0], srcs[0].actual)) == (has_transfer and pairs == 1)
    for dst, src in zip(dsts, srcs, strict=True):
        assert_identical(dst, src.model)


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("host_type", "device_type"), [("i4", "i4"), ("i2", "i4"), ("M8[s]", "M8[ms]")]
)
def test_staging_is_bounded(host_type, device_type):
    rows = 200 * MiB // (4096 * np.dtype(device_type).itemsize)
    array = np.empty((rows, 4100), host_type)[:, 2:-2]
    array[...] = column = np.arange(rows).astype(host_type)[:, None]
    buffer = gb.empty((4096, rows), device_type)
    destination_bytes = fake_driver.held_bytes("device")
    gb.copy(buffer.T, array)
    array[...] = 0
    gb.copy(array, buffer.T, casting="unsafe")
    assert fake_driver.peak_bytes("pinned") <= 64 * MiB
    assert fake_driver.peak_bytes("device") - destination_bytes <= 32 * MiB
    assert (array == column).all()
