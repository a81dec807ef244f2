"""Vector: its count, its growth, and what a kernel may do to both."""

import array
import itertools
from concurrent.futures import ThreadPoolExecutor

import fake_driver
import foreign
import numpy as np
import pytest
from stalling import delayed
from support import PLACES, assert_identical, put, random_array

import gpubuf as gb

VALUES = np.array([3, 1, 4, 1], "i4")


def full_vector(**placement):
    vector = gb.Vector(len(VALUES), VALUES.dtype, **placement)
    vector.extend(VALUES)
    return vector


def test_a_new_vector_is_empty_and_zeroed(kind):
    vector = gb.Vector(5, "f4", item_shape=(2, 3), kind=kind)
    assert (vector.count, len(vector), vector.capacity) == (0, 0, 5)
    assert (vector.dtype, vector.item_shape, vector.data.shape) == ("f4", (2, 3), (0, 2, 3))
    assert_identical(vector.storage, np.zeros((5, 2, 3), "f4"))


def test_count_chooses_the_items_in_data():
    vector = full_vector()
    for count in (2, 0, np.int8(4)):
        vector.count = count
        assert_identical(vector.data, VALUES[:count])


@pytest.mark.parametrize(("count", "error"), [(-1, ValueError), (5, ValueError), (1.0, TypeError)])
def test_a_bad_count_is_refused(count, error):
    vector = full_vector()
    with pytest.raises(error):
        vector.count = count
    assert vector.count == 4


def test_fill_writes_only_the_items_in_use():
    vector = gb.Vector(3, "i2", item_shape=(2,))
    vector.count = 2
    vector.fill([7, 8])
    assert vector.storage.to_numpy().tolist() == [[7, 8], [7, 8], [0, 0]]


@pytest.mark.parametrize("dtype", ["f4", "U3", "M8[s]", "i4,f8"])
@pytest.mark.parametrize("preserve", [True, False])
def test_reset_puts_every_item_in_use(dtype, preserve):
    vector, values = gb.Vector(4, dtype), np.ones(4, "i8").astype(dtype)
    vector.extend(values)
    vector.clear()
    vector.reset(preserve)
    assert_identical(vector.data, values if preserve else np.zeros(4, dtype))


@pytest.mark.parametrize("source", PLACES)
def test_extend_keeps_the_contents_as_it_grows(kind, source):
    vector, values = gb.Vector(0, "f8", item_shape=(3,), kind=kind), random_array((300, 3), "f4")
    for start, end in itertools.pairwise([0, 1, 1, 2, 3, 4, 50, 51, 300]):
        vector.extend(put(values[start:end], source))
        assert_identical(vector.data, values[:end].astype("f8"))


@pytest.mark.parametrize(
    ("dtype", "item_shape", "items"),
    [
        ("u1", (), [1, 2]),
        ("u1", (), range(3)),
        ("i8", (), array.array("h", [1, 2])),
        ("f4", (2,), [[1, 2], [3, 4]]),
        ("f4", (2,), []),
        ("i4,f8", (), [(1, 0.5), (2, 1.5)]),
    ],
)
def test_extend_takes_sequences(dtype, item_shape, items):
    vector = gb.Vector(1, dtype, item_shape=item_shape)
    vector.extend(items)
    assert vector.data.to_numpy().tolist() == list(items)


def test_growth_is_amortised():
    vector, capacities = gb.Vector(1, "i4"), set()
    for number in range(200):
        vector.extend([number])
        capacities.add(vector.capacity)
    assert sorted(capacities) == [2**power for power in range(9)]


def test_reserve_grows_exactly_and_never_shrinks():
    vector = full_vector()
    vector.count = 2
    for wanted, capacity in [(5, 5), (0, 5), (9, 9)]:
        vector.reserve(wanted)
        assert (vector.count, vector.capacity) == (2, capacity)
    assert_identical(vector.storage, np.pad(VALUES, (0, 5)))
    with pytest.raises(ValueError, match="negative"):
        vector.reserve(-1)


def test_growth_keeps_the_placement(kind):
    vector = gb.Vector(2, "u1", item_shape=(10,), kind=kind, pitched=True, align=64, label="hits")
    vector.reserve(100)
    assert (vector.data.kind, vector.data.label, vector.storage.pitch) == (kind, "hits", 64)
    assert (vector.counter.kind, vector.counter.label) == (kind, "hits")


@pytest.mark.backends("fake")
def test_growth_outlives_the_stream_and_the_default_device():
    stream = foreign.Stream(device=1)
    gb.set_device(1)
    try:
        vector = full_vector(stream=stream.handle)
    finally:
        gb.set_device(None)
    stream.destroy()
    vector.reserve(100)
    assert vector.data.device == vector.counter.device == "cuda:1"
    assert_identical(vector.data, VALUES)


@pytest.mark.parametrize("capacity", [4, 10], ids=["growing", "in place"])
@pytest.mark.parametrize(
    ("items", "error"),
    [
        (np.ones((2, 1), "i4"), ValueError),
        (np.array(1, "i4"), ValueError),
        (np.ones(2, "f4"), TypeError),
        (np.ma.array([1, 2]), TypeError),
        (["one"], ValueError),
        (1, TypeError),
    ],
)
def test_a_failed_extend_changes_nothing(capacity, items, error):
    vector = full_vector()
    vector.reserve(capacity)
    with pytest.raises(error):
        vector.extend(items)
    assert vector.capacity == capacity
    assert_identical(vector.data, VALUES)


def test_an_extend_that_cannot_store_the_count_changes_nothing():
    vector = full_vector()
    with vector.counter.map("rw"), pytest.raises(BufferError, match="mapped"):
        vector.extend(VALUES)
    assert (vector.count, vector.capacity) == (4, 4)


def test_running_out_of_memory_changes_nothing():
    vector = full_vector()
    with pytest.raises(gb.OutOfMemoryError):
        vector.extend(np.broadcast_to(np.int32(1), 2**50))
    assert_identical(vector.storage, VALUES)
    assert vector.count == 4


@pytest.mark.parametrize(
    "take_view",
    [
        lambda vector: vector.data,
        lambda vector: vector.data[1:2],
        lambda vector: vector.storage,
        lambda vector: np.asarray(vector.data),
        lambda vector: vector.data.__dlpack__(),
    ],
    ids=["data", "slice", "storage", "NumPy", "DLPack"],
)
def test_a_view_stops_growth_while_it_lives(take_view):
    vector = full_vector(kind="pinned")
    view = take_view(vector)
    vector.reserve(4)
    with pytest.raises(BufferError, match="views"):
        vector.reserve(5)
    with pytest.raises(BufferError, match="views"):
        vector.extend([5])
    del view
    vector.extend([5])
    assert vector.data.to_numpy().tolist() == [*VALUES, 5]


def test_a_vector_extends_itself_only_within_its_capacity():
    vector = full_vector()
    with pytest.raises(BufferError, match="reserve"):
        vector.extend(vector.data)
    vector.reserve(8)
    vector.extend(vector.data)
    assert_identical(vector.data, np.tile(VALUES, 2))


@pytest.mark.backends("fake", "gpu")
def test_growth_waits_for_a_pending_copy_instead_of_raising():
    vector, stream = full_vector(), gb.Stream()
    with delayed(stream):
        vector.data.fill(9, stream=stream)
    vector.reserve(100)
    assert vector.data.to_numpy().tolist() == [9] * 4


def test_the_counter_is_the_count_and_never_moves(kind):
    vector = full_vector(kind=kind)
    counter, address = vector.counter, vector.counter.ptr
    assert_identical(counter, np.array(4, "u8"))
    counter.fill(3)
    vector.extend(VALUES)
    assert (vector.count, counter.item(), vector.counter.ptr) == (7, 7, address)


@pytest.mark.backends("fake", "gpu")
def test_the_count_follows_foreign_work():
    vector = gb.Vector(4, VALUES.dtype)
    with foreign.Stream() as stream:
        items, counter = vector.storage.ptr, vector.counter.ptr
        with delayed(stream):
            stream.write(items, VALUES[:3])
            stream.write(counter, np.array(3, "u8"))
        assert_identical(vector.data, VALUES[:3])


@pytest.mark.parametrize("count", [5, 2**64 - 1])
@pytest.mark.parametrize(
    "use",
    [
        len,
        lambda vector: vector.count,
        lambda vector: vector.data,
        lambda vector: vector.fill(0),
        lambda vector: vector.extend([0]),
        lambda vector: vector.reserve(100),
    ],
    ids=["len", "count", "data", "fill", "extend", "reserve"],
)
def test_a_count_past_the_capacity_is_never_used(use, count):
    vector = full_vector()
    vector.counter.fill(count)
    with pytest.raises(ValueError, match=f"holds {count}, past the capacity of 4"):
        use(vector)
    assert vector.counter.item() == count
    assert_identical(vector.storage, VALUES)


@pytest.mark.parametrize(
    ("recover", "count"),
    [(gb.Vector.clear, 0), (gb.Vector.reset, 4), (lambda vector: setattr(vector, "count", 2), 2)],
    ids=["clear", "reset", "count"],
)
def test_setting_the_count_recovers_from_an_overflow(recover, count):
    vector = full_vector()
    vector.counter.fill(1000)
    recover(vector)
    assert_identical(vector.data, VALUES[:count])


@pytest.mark.backends("fake")
def test_the_count_needs_no_gpu_until_the_counter_is_taken():
    vector = full_vector()
    fake_driver.reset_counters()
    vector.clear()
    vector.count = 3
    assert (len(vector), vector.data.shape, fake_driver.calls()) == (3, (3,), 0)


def test_repr_works_after_an_overflow():
    vector = full_vector(label="hits")
    vector.counter.fill(5)
    assert "'hits'" in repr(vector)


def test_threads_lose_no_items():
    vector, rows = gb.Vector(0, "i4"), np.arange(64 * 2**14, dtype="i4").reshape(64, -1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(vector.extend, rows))
    assert_identical(np.sort(vector.data.to_numpy()), rows.ravel())


def test_a_tuple_of_records_is_many_items():
    vector = gb.Vector(4, "i4,f8")
    vector.extend(((1, 0.5), (2, 1.5)))
    assert vector.data.to_numpy().tolist() == [(1, 0.5), (2, 1.5)]


@pytest.mark.backends("fake")
def test_dropped_textures_never_stop_growth_while_other_threads_reclaim():
    def grow(_):
        vector = gb.Vector(1000, "f4", align=512)
        assert vector.storage.texture().handle
        vector.reserve(2000)
        return vector.capacity

    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(grow, range(3000))) == {2000}


def test_a_handler_cannot_change_the_count_while_it_moves_to_the_counter(monkeypatch):
    vector = gb.Vector(4, "i8")

    def interrupted_full(*args, **keywords):
        with pytest.raises(RuntimeError, match="middle of changing"):
            vector.extend([7])
        return gb.full(*args, **keywords)

    monkeypatch.setattr("gpubuf._vector.full", interrupted_full)
    assert vector.counter.item() == 0
