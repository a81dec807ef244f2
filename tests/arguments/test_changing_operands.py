"""An argument's own code changes another operand while the call is under way."""

import warnings

import numpy as np
import pytest
from awkward import offering
from support import MiB, assert_identical

import gpubuf as gb

pytestmark = pytest.mark.backends("cpu", "fake")


def converting_after(action, values):
    def answer():
        action()
        return values

    return offering("__array__", answer)


def shrink(array):
    array.resize(1, refcheck=False)


@pytest.mark.parametrize("src_dtype", ["f8", "g"], ids=["by the core", "by NumPy"])
@pytest.mark.parametrize("side", [0, 1], ids=["dst", "src"])
def test_copy_many_refuses_an_array_that_a_later_pair_resizes(side, src_dtype):
    pair = np.zeros(MiB), np.ones(MiB, src_dtype)
    first, last = gb.zeros(1), gb.zeros(1)
    resizing = converting_after(lambda: shrink(pair[side]), np.ones(1))
    with pytest.raises(ValueError, match="resized"):
        gb.copy_many([(first, 1), pair, (last, resizing)])
    assert not any([first.item(), pair[0].any(), last.item()])


def test_copy_many_keeps_the_shapes_that_it_checked():
    dst, src = np.zeros((1, 6)), np.arange(6, dtype="g").reshape(1, 6).copy()
    reshaping = converting_after(lambda: dst.resize(6, 1, refcheck=False), np.ones(1))
    gb.copy_many([(dst, src), (np.zeros(1), reshaping)])
    assert_identical(dst.ravel(), np.arange(6.0))


@pytest.mark.parametrize("call", [gb.copy, gb.copy_async, gb.explain])
def test_a_source_that_resizes_the_destination(call):
    dst = np.zeros(MiB)
    with pytest.raises(ValueError, match="broadcast"):
        call(dst, converting_after(lambda: shrink(dst), np.ones(MiB)))
    assert not dst.any()


def test_a_source_that_gives_the_destination_objects():
    dst = np.zeros(3)
    objects = np.full(3, None).__reduce__()[2]
    with pytest.raises(TypeError, match="objects"):
        gb.copy(dst, converting_after(lambda: dst.__setstate__(objects), np.ones(3)))
    assert dst.tolist() == [None] * 3


def test_a_warning_that_resizes_the_destination():
    dst = np.zeros(MiB)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda *details: shrink(dst)
        with pytest.raises(ValueError, match="broadcast"):
            gb.copy(dst, np.ones(MiB, complex), casting="unsafe")
    assert not dst.any()


def test_a_keyword_that_resizes_the_source():
    src = np.ones(MiB)
    resizing = offering("__bool__", lambda: bool(src.resize(2, refcheck=False)))
    with pytest.raises(ValueError, match="broadcast"):
        gb.from_numpy(src, pitched=resizing)


def test_stack_reads_a_list_as_it_was_given():
    arrays = [np.ones(2)] * 3
    arrays[1] = converting_after(arrays.clear, np.ones(2))
    assert_identical(gb.stack(arrays), np.ones((3, 2)))


def test_copy_many_reads_its_lists_as_they_were_given():
    dst = np.zeros((2, 2))
    pairs = [[dst[0], None], [dst[1], 2]]
    pairs[0][1] = converting_after(lambda: (pairs[0].clear(), pairs.clear()), np.ones(2))
    gb.copy_many(pairs)
    assert dst.tolist() == [[1, 1], [2, 2]]
