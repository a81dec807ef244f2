"""map gives a NumPy array for any kind, and loses no write."""

import numpy as np
import pytest
from support import HOST_VISIBLE_KINDS, Twin, assert_identical, random_array

import gpubuf as gb


@pytest.mark.parametrize("index", [..., np.s_[1::2, ::-3], np.s_[2, 3, ...]], ids=str)
@pytest.mark.parametrize("dtype", ["i4", ">f8", "M8[s]"])
def test_writes_reach_the_buffer(kind, index, dtype):
    twin = Twin.random((6, 8), dtype, kind, pitched=True)[index]
    with twin.actual.map() as mapped:
        assert type(mapped) is np.ndarray
        assert_identical(mapped, twin.model)
        mapped[...] = twin.model[...] = random_array(mapped.shape, dtype)
    twin.check()


def test_mode_r_is_read_only(kind):
    twin = Twin.random((6, 8), "i4", kind)
    with twin.actual.map("r") as mapped:
        assert_identical(mapped, twin.model)
        with pytest.raises(ValueError, match="read-only"):
            mapped[0] = 0


def test_mode_r_neither_blocks_nor_undoes_a_write(kind):
    buffer = gb.zeros(4, kind=kind)
    with buffer.map(mode="r"):
        buffer.fill(1)
    assert_identical(buffer, np.ones(4))


def test_the_array_turns_read_only_on_exit(kind):
    with gb.zeros(4, kind=kind).map("rw") as mapped:
        mapped[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        mapped[0] = 2


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
@pytest.mark.parametrize("mode", ["r", "rw"])
def test_host_visible_memory_is_mapped_in_place(kind, mode):
    buffer = gb.zeros((3, 4), kind=kind, pitched=True)
    with buffer.map(mode) as mapped:
        assert mapped.ctypes.data == np.asarray(buffer).ctypes.data
        assert mapped.strides == buffer.strides


def test_the_data_is_read_on_entry(kind):
    buffer = gb.zeros(4, kind=kind)
    mapping = buffer.map()
    buffer.fill(1)
    with mapping as mapped:
        assert_identical(mapped, np.ones(4))


def test_an_error_discards_staged_writes_and_ends_the_mapping(kind):
    buffer = gb.zeros(4, kind=kind)

    def write_and_fail():
        with buffer.map() as mapped:
            mapped[...] = 1
            raise KeyError

    with pytest.raises(KeyError):
        write_and_fail()
    buffer[0] = 5
    rest = 0.0 if kind == "device" else 1.0
    assert_identical(buffer, np.array([5, rest, rest, rest]))


WRITES = {
    "copy": lambda view: gb.copy(view, np.ones(view.shape)),
    "copy_many": lambda view: gb.copy_many([(view, np.ones(view.shape))]),
    "fill": lambda view: view.fill(1),
    "assignment": lambda view: view.__setitem__(..., 1),
    "map": lambda view: view.map("rw").__enter__(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_writing_to_a_mapped_region_is_refused(kind, write):
    buffer = gb.zeros((6, 8), kind=kind)
    with buffer[2:4].map():
        for overlapping in (buffer, buffer[3:], buffer.T[0], buffer[3, 7]):
            with pytest.raises(BufferError, match="map"):
                write(overlapping)
    assert_identical(buffer, np.zeros((6, 8)))


def test_other_regions_stay_writable_and_all_stay_readable(kind):
    buffer = gb.zeros(4, kind=kind)
    with buffer[1:2].map() as first, buffer[2:3].map() as second:
        buffer[0] = 1
        buffer[3] = buffer[1]
        first[0], second[0] = 2, 3
    assert_identical(buffer, np.array([1.0, 2, 3, 0]))


def test_the_mapped_array_is_a_valid_destination(kind):
    buffer = gb.zeros(4, kind=kind)
    with buffer.map() as mapped:
        gb.copy(mapped, gb.full(4, 1.0))
    assert_identical(buffer, np.ones(4))


def test_an_abandoned_mapping_does_not_lock_the_buffer(kind):
    buffer = gb.zeros(4, kind=kind)
    buffer.map().__enter__()
    buffer.fill(1)
    assert_identical(buffer, np.ones(4))


@pytest.mark.parametrize(("mode", "error"), [("w", ValueError), ("", ValueError), (1, TypeError)])
def test_bad_mode(mode, error):
    with pytest.raises(error, match="mode"):
        gb.zeros(4).map(mode)
