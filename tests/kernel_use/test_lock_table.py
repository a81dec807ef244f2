"""lock_table: one zeroed table for each device."""

import threading
from concurrent.futures import ThreadPoolExecutor

import foreign
import pytest

import gpubuf as gb


def test_the_table_is_zeroed_device_memory():
    table = gb.lock_table()
    assert (table.kind, table.dtype, table.label) == ("device", "i4", "gpubuf lock table")
    assert table.ndim == 1
    assert not table.to_numpy().any()


def test_each_device_has_one_table():
    for info in gb.devices():
        assert gb.lock_table(info.device).device == info.device
    assert gb.lock_table() is gb.lock_table(gb.devices()[0].device)


@pytest.mark.backends("fake")
def test_every_name_for_a_device_gives_its_table():
    with foreign.on_device(1):
        assert gb.lock_table() is gb.lock_table(1) is gb.lock_table("cuda:1")


@pytest.mark.isolated
def test_racing_threads_get_the_same_table():
    start = threading.Barrier(8)

    def race(_):
        start.wait()
        return gb.lock_table()

    with ThreadPoolExecutor(start.parties) as pool:
        assert set(pool.map(race, range(start.parties))) == {gb.lock_table()}


@pytest.mark.backends("fake", "gpu")
@pytest.mark.isolated
def test_a_new_table_is_ready_for_any_stream():
    gb.full(2**16, -1, "i4")  # leaves dirty memory for the table to reuse
    table = gb.lock_table()
    with foreign.Stream() as stream:
        seen = stream.read(table.ptr, table.nbytes)
    assert not seen.any()
