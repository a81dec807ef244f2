"""Mirror: each side shows the latest values, at the cost of no more copies than that needs."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import fake_driver
import foreign
import numpy as np
import pytest
from stalling import delayed
from support import MiB, assert_identical, get, random_array

import gpubuf as gb

SHAPE = (5, 7)
SIDES = ("host", "device")

each_side = pytest.mark.parametrize("side", SIDES)
each_way = pytest.mark.parametrize(("side", "other"), list(itertools.permutations(SIDES)))


@pytest.fixture
def mirror():
    return gb.Mirror(SHAPE, "f4", pitched=True)


@pytest.fixture
def values():
    return random_array(SHAPE, "f4")


def block(mirror, side, mode):
    return getattr(mirror, side)(mode)


def read(mirror, side):
    with block(mirror, side, "r") as lent:
        return get(lent).copy()


def write(mirror, side, values):
    with block(mirror, side, "rw") as lent:
        lent[...] = values


@each_side
def test_a_new_mirror_is_zeroed(mirror, side):
    assert (mirror.shape, mirror.dtype) == (SHAPE, "f4")
    assert_identical(read(mirror, side), np.zeros(SHAPE, "f4"))


def test_the_placement_is_the_device_sides():
    mirror = gb.Mirror(SHAPE, "f4", order="F", pitched=True, label="state")
    with mirror.host("r") as array, mirror.device("r") as buffer:
        assert (buffer.kind, buffer.strides, buffer.label) == ("device", (4, 512), "state")
        assert (gb.wrap(array).device, array.strides) == (buffer.device, (4, 20))
    assert "'state'" in repr(mirror)


def test_another_kind_is_refused():
    with pytest.raises(ValueError, match="'managed'"):
        gb.Mirror(SHAPE, "f4", kind="managed")


@each_side
def test_an_unknown_mode_is_refused(mirror, side):
    with pytest.raises(ValueError, match="'w'"), block(mirror, side, "w"):
        pass


@each_way
@pytest.mark.parametrize("shape", [(), (0, 3), SHAPE])
@pytest.mark.parametrize("dtype", ["u1", "c16", "M8[s]", "i2,f8"])
def test_a_write_shows_on_the_other_side(side, other, shape, dtype):
    mirror, values = gb.Mirror(shape, dtype), random_array(shape, dtype)
    write(mirror, side, values)
    assert_identical(read(mirror, other), values)


def test_partial_writes_on_alternate_sides_add_up(mirror, values):
    for row, side in zip(range(len(values)), itertools.cycle(SIDES)):
        with block(mirror, side, "rw") as lent:
            lent[row] = values[row]
    assert_identical(read(mirror, "device"), values)


@pytest.mark.backends("fake")
def test_only_a_stale_side_is_copied(mirror, values):
    for side, mode, copies in [
        ("host", "r", []),
        ("device", "r", []),
        ("host", "rw", []),
        ("host", "rw", []),
        ("device", "r", ["upload"]),
        ("host", "r", []),
        ("device", "rw", []),
        ("device", "r", []),
        ("host", "rw", ["download"]),
        ("device", "rw", ["upload"]),
    ]:
        fake_driver.reset_counters()
        with block(mirror, side, mode):
            for way in ("upload", "download"):
                assert fake_driver.moved_bytes(way) == values.nbytes * copies.count(way)


@pytest.mark.backends("fake")
def test_a_loaded_mirror_has_its_values_on_the_host(mirror, values):
    write(mirror, "device", values)
    stored = pickle.dumps(mirror)
    fake_driver.reset_counters()
    assert_identical(read(pickle.loads(stored), "host"), values)
    assert fake_driver.moved_bytes("upload") == fake_driver.moved_bytes("download") == 0


@pytest.mark.backends("fake")
@each_side
def test_a_deep_copy_stays_on_the_side_that_was_written(mirror, values, side):
    write(mirror, side, values)
    fake_driver.reset_counters()
    with block(copy.deepcopy(mirror), side, "r") as lent:
        assert fake_driver.moved_bytes("upload") == fake_driver.moved_bytes("download") == 0
        assert_identical(lent, values)


@each_side
def test_mode_r_lends_a_read_only_array(mirror, side):
    with block(mirror, side, "r") as lent, pytest.raises(ValueError, match="read-only"):
        lent[0] = 1


@pytest.mark.parametrize("side", ["host", "device"])
def test_what_was_lent_turns_read_only_with_its_block(mirror, side):
    with suppress(KeyError), block(mirror, side, "rw") as lent:
        lent[0] = 1
        raise KeyError
    with pytest.raises(ValueError, match="read-only"):
        lent[0] = 2


@each_way
@pytest.mark.parametrize(("first", "second"), [("r", "rw"), ("rw", "r"), ("rw", "rw")])
def test_the_sides_exclude_each_other_if_either_writes(mirror, values, side, other, first, second):
    write(mirror, side, values)
    with block(mirror, side, first):
        with block(mirror, side, "r"):
            pass  # Closing an inner block must leave the outer one open.
        with pytest.raises(BufferError, match=f"{side} side is open"), block(mirror, other, second):
            pass
    with block(mirror, other, second) as lent:
        assert_identical(lent, values)


@each_way
def test_both_sides_can_be_read_at_once(mirror, values, side, other):
    write(mirror, side, values)
    with block(mirror, side, "r") as fresh, block(mirror, other, "r") as refreshed:
        assert_identical(fresh, values)
        assert_identical(refreshed, values)


@each_way
@pytest.mark.parametrize("mode", ["r", "rw"])
def test_blocks_on_one_side_nest(mirror, values, side, other, mode):
    with block(mirror, side, mode) as outer:
        write(mirror, side, values)
        assert_identical(outer, values)
    assert_identical(read(mirror, other), values)


@each_way
def test_a_block_that_raises_keeps_what_it_wrote(mirror, values, side, other):
    def write_and_raise():
        with block(mirror, side, "rw") as lent:
            lent[...] = values
            raise KeyError

    with pytest.raises(KeyError):
        write_and_raise()
    assert_identical(read(mirror, other), values)


@pytest.mark.backends("fake")
@each_way
def test_a_failed_copy_leaves_the_side_closed_and_stale(mirror, values, side, other):
    write(mirror, side, values)
    with (
        fake_driver.failing("cuMemcpy3DAsync"),
        pytest.raises(gb.DeviceError),
        block(mirror, other, "rw"),
    ):
        pass
    assert_identical(read(mirror, side), values)
    assert_identical(read(mirror, other), values)


@pytest.mark.backends("fake", "gpu")
def test_the_host_waits_for_a_write_that_outlasts_its_block(values):
    mirror = gb.Mirror(SHAPE, "f4")
    with foreign.Stream() as stream:
        with mirror.device("rw") as buffer, delayed(stream):
            stream.write(buffer.ptr, values)
        assert_identical(read(mirror, "host"), values)


@pytest.mark.backends("fake", "gpu")
def test_an_upload_waits_for_a_read_that_outlasts_its_block(values):
    mirror = gb.Mirror(SHAPE, "f4")
    write(mirror, "host", values)
    with foreign.Stream() as stream:
        with mirror.device("r") as buffer, delayed(stream):
            seen = stream.read(buffer.ptr, values.nbytes)
        write(mirror, "host", 0)
        assert not read(mirror, "device").any()
    assert seen.tobytes() == values.tobytes()


def test_a_block_excludes_other_threads_too(mirror):
    with ThreadPoolExecutor(1) as pool, mirror.host("rw"), pytest.raises(BufferError):
        pool.submit(read, mirror, "device").result()


@each_way
def test_racing_readers_all_see_the_finished_copy(side, other):
    mirror, values = gb.Mirror(4 * MiB, "u1"), random_array(4 * MiB, "u1")
    write(mirror, side, values)
    with ThreadPoolExecutor(4) as pool:
        for seen in pool.map(lambda _: read(mirror, other), range(8)):
            assert_identical(seen, values)


@pytest.mark.parametrize("side", ["host", "device"])
def test_a_block_that_is_dropped_while_open_closes(side):
    mirror = gb.Mirror(3, "i4")
    block = getattr(mirror, side)("rw")
    lent = block.__enter__()
    lent[...] = 7
    with pytest.raises(BufferError, match="already open"):
        block.__enter__()
    del block
    with pytest.raises(ValueError, match="read-only"):
        lent[...] = 9
    with mirror.host("r") as array, mirror.device("r") as buffer:
        assert array.tolist() == buffer.to_numpy().tolist() == [7, 7, 7]
