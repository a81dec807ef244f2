"""The reorderings that real programs ask for, in each direction, large enough to be staged."""

import numpy as np
import pytest
from support import DIRECTIONS, WORDS, Twin, check_copy

ROUTES = {
    **DIRECTIONS,
    "pinned upload": ("device", "pinned"),
    "pinned download": ("pinned", "device"),
}
each_route = pytest.mark.parametrize(("dst_place", "src_place"), ROUTES.values(), ids=ROUTES)


def permuted(*axes):
    return lambda array: array.transpose(*axes)


def sliced(index):
    return lambda array: array[index]


# Each takes a view of an array of some shape and dtype, for a C-order array of the other dtype.
WORKLOADS = {
    **{f"transpose {word}": ((512, 384), word, permuted(), word) for word in WORDS},
    **{f"odd transpose {word}": ((331, 521), word, permuted(), word) for word in WORDS},
    "large transpose": ((1500, 1100), "u4", permuted(), "u4"),
    # Even a chunk of these has enough items for a transposing kernel.
    "large odd transpose of bytes": ((2051, 3001), "u1", permuted(), "u1"),
    "large transpose of halves": ((3072, 2048), "u2", permuted(), "u2"),
    "1080p bytes to CHW floats": ((1080, 1920, 3), "u1", permuted(2, 0, 1), "f4"),
    "batched transpose": ((5, 130, 260), "u2", permuted(0, 2, 1), "u2"),
    "reversed axes": ((33, 65, 70), "u4", permuted(), "u4"),
    "quarter turn": ((360, 640, 3), "u1", lambda image: image[::-1].transpose(1, 0, 2), "u1"),
    "NHWC to NCHW": ((3, 180, 320, 3), "u1", permuted(0, 3, 1, 2), "u1"),
    "NCHW to NHWC": ((3, 4, 179, 321), "u2", permuted(0, 2, 3, 1), "u2"),
    "interleaved to planar": ((16, 16, 32, 19), "f8", permuted(3, 0, 1, 2), "f8"),
    "reversed channels": ((360, 640, 3), "u1", sliced(np.s_[..., ::-1]), "u1"),
    "one channel": ((540, 960, 3), "u1", sliced(np.s_[..., 1]), "u1"),
    "RGBA to RGB": ((360, 640, 4), "u1", sliced(np.s_[..., :3]), "u1"),
    "mirror": ((360, 640), "u4", sliced(np.s_[:, ::-1]), "u4"),
    "upside down": ((360, 640), "u4", sliced(np.s_[::-1]), "u4"),
    "crop": ((1400, 1200), "u4", sliced(np.s_[100:-100, 100:-100]), "u4"),
    "misaligned crop": ((300, 4096), "u1", sliced(np.s_[3:-3, 3:-3]), "u1"),
    "two long rows": ((2, 4_500_000), "u1", sliced(np.s_[:, 1:-2]), "u1"),
    "interior": ((66, 66, 34), "u4", sliced(np.s_[1:-1, 1:-1, 1:-1]), "u4"),
    "face": ((200, 200, 10), "u8", sliced(np.s_[:, :, 1:2]), "u8"),
    "every second": ((700, 900), "u4", sliced(np.s_[::2, ::2]), "u4"),
    "short stepped rows": ((9000, 61), "u2", sliced(np.s_[:, ::2]), "u2"),
    "short rows, narrowing": ((9000, 13), "f8", sliced(np.s_[:, 1:-1]), "f4"),
    "rows of odd bytes": ((900, 1003), "u1", sliced(np.s_[:, 1:-1]), "u1"),
    "one long axis among short ones": ((3, 5, 1200, 7, 2), "u4", permuted(2, 4, 1, 3, 0), "f8"),
    "narrowing": ((700_001,), "f8", sliced(...), "f4"),
    "HWC bytes to CHW floats": ((360, 640, 3), "u1", permuted(2, 0, 1), "f4"),
    "BGR to CHW halves": ((359, 641, 3), "u1", lambda bgr: bgr[..., ::-1].transpose(2, 0, 1), "f2"),
    "narrowing transpose": ((500, 700), "f8", permuted(), "f4"),
    "big-endian transpose": ((500, 700), ">i2", permuted(), "f4"),
}


def check_gather(workload, dst_place, src_place):
    shape, dtype, take, other_dtype = workload
    src = Twin.random(shape, dtype, src_place).view(take)
    check_copy(Twin.random(src.model.shape, other_dtype, dst_place), src)


def check_scatter(workload, dst_place, src_place):
    shape, dtype, take, other_dtype = workload
    dst = Twin.random(shape, dtype, dst_place).view(take)
    check_copy(dst, Twin.random(dst.model.shape, other_dtype, src_place))


@each_route
@pytest.mark.parametrize("check", [check_gather, check_scatter], ids=["gather", "scatter"])
@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_workload(workload, check, dst_place, src_place):
    check(workload, dst_place, src_place)


@each_route
@pytest.mark.parametrize("src_shape", [(), (700,), (400, 1), (3, 1, 1), (1, 1, 400, 700)], ids=str)
@pytest.mark.parametrize("src_dtype", ["u2", "u1"])
def test_broadcast(dst_place, src_place, src_shape, src_dtype):
    dst = Twin.random((3, 400, 700), "u2", dst_place)
    check_copy(dst, Twin.random(src_shape, src_dtype, src_place))


@each_route
def test_many_axes_of_which_none_merge(backend, dst_place, src_place):
    shape = (2,) * (22 if backend == "gpu" else 18)
    check_gather((shape, "u1", permuted(), "u1"), dst_place, src_place)


@each_route
def test_sixty_four_axes(dst_place, src_place):
    shape = (3, *(1,) * 30, 5, *(1,) * 31, 7)
    check_gather((shape, "u1", permuted(), "f4"), dst_place, src_place)
