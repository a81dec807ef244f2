"""A short soak finds everything flat and right, and would notice if it were not."""

import contextlib
import ctypes
import io
import re

import foreign
import numpy as np
import pytest
import soak
from soaking.errands import DTYPE, Errand, WrongValueError, round_trip
from soaking.gauges import Gauge, Trend
from support import KiB, MiB

import gpubuf as gb

without_a_real_gpu = pytest.mark.backends("cpu", "fake")


def run_soak(*arguments):
    """The exit status, and what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return soak.main(list(arguments)), output.getvalue()


# Each soak has a process of its own, since it measures and tunes the whole of it.
@pytest.mark.isolated
def test_a_short_soak_is_flat(backend):
    status, output = run_soak("--operations=30000", *["--shared-gpu"] * (backend == "gpu"))
    assert status == 0, output


@without_a_real_gpu
@pytest.mark.isolated
def test_each_sort_of_leak_is_named(backend):
    hoard = []

    def leak(worker):
        hoard.append(gb.empty(9, kind="host"))
        hoard.append(np.ones(64 * KiB, "u1"))
        for each in (DTYPE, worker.resident):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
        if backend == "fake":
            with foreign.on_device():
                foreign.create("cuMemAlloc", 64 * KiB)

    soak.ERRANDS = [Errand(leak, operations=1, weight=1)]
    status, output = run_soak("--operations=500", "--threads=2")
    assert status == 1
    assert set(re.findall(r"^(\S.*?)  .*NOT FLAT$", output, re.MULTILINE)) == {
        *("resident bytes", "heap bytes", "Python's blocks", *["GPU bytes"] * (backend == "fake")),
        *("live bytes", "live allocations", "holds on allocations"),
        *(f"references to {name}" for name in ("dtypes", "gpubuf's types", "operands")),
    }, output


@without_a_real_gpu
@pytest.mark.isolated
def test_one_wrong_item_ends_the_soak():
    upload = gb.from_numpy

    def upload_all_but_one(values, **placement):
        buffer = upload(values, **placement)
        buffer[-1, -1] = -1
        return buffer

    gb.from_numpy = upload_all_but_one
    soak.ERRANDS = [Errand(round_trip, operations=2, weight=1)]
    with pytest.raises(WrongValueError, match=r"^1 of"):
        run_soak("--operations=100")


@pytest.mark.parametrize(
    ("values", "flat"),
    [
        pytest.param([step * 100_000 * 4 for step in range(9)], False, id="4 bytes an operation"),
        pytest.param([0, 0, 0, 0, 0, 32 * MiB, 32 * MiB], True, id="one new peak"),
        pytest.param([0, MiB, 0, 2 * MiB, MiB, 2 * MiB], True, id="noise"),
        pytest.param([9 * MiB, 5 * MiB, 0], True, id="a fall"),
    ],
)
def test_what_counts_as_flat_memory(values, flat):
    gauge = Gauge("heap", read=None, noise=soak.gauges.HEAP_NOISE, may_fall=True)
    assert Trend(gauge, values).is_flat == flat


@pytest.mark.parametrize("values", [(5, 5, 6), (5, 5, 4)], ids=["up", "down"])
def test_an_exact_count_may_not_change_at_all(values):
    assert not Trend(Gauge("count", read=None), values).is_flat
