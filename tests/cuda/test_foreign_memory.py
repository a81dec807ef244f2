"""NumPy arrays in memory that another library has page-locked, wholly or in part."""

import contextlib
import mmap

import foreign
import numpy as np
import pytest
from support import KiB, MiB, Twin, check_copy, random_array

pytestmark = pytest.mark.backends("fake", "gpu")

# Which of an array's eighths are registered, each run of them on its own.
REGISTRATIONS = {
    "whole": [(0, 8)],
    "head": [(0, 4)],
    "tail": [(4, 8)],
    "middle": [(3, 5)],
    "both ends": [(0, 2), (6, 8)],
    "two halves": [(0, 4), (4, 8)],
}
VIEWS = (
    lambda rows: rows,
    lambda rows: rows[1:-1, 8:-8],
    lambda rows: rows[::-1, ::3],
    lambda rows: rows.transpose(),
)


def check_both_ways(array):
    """Copies views of a flat uint8 array to the device and back, with and without conversion."""
    rows = array.reshape(-1, KiB)
    rows[...] = random_array(rows.shape, "u1")
    host = Twin(rows, (model := rows.copy()), rows, model)
    for view in VIEWS:
        for dtype in ("u1", "i2"):
            shape = view(host).model.shape
            check_copy(Twin.random(shape, dtype, "device"), view(host))
            check_copy(view(host), Twin.random(shape, dtype, "device"))


def check_registered(runs, nbytes):
    array = np.frombuffer(mmap.mmap(-1, nbytes), "u1")
    eighths = array.reshape(8, -1)
    with contextlib.ExitStack() as registrations:
        for start, stop in runs:
            registrations.enter_context(foreign.registered(eighths[start:stop]))
        check_both_ways(array)


@pytest.mark.parametrize("nbytes", [8 * mmap.PAGESIZE, 2 * MiB])
@pytest.mark.parametrize("runs", REGISTRATIONS.values(), ids=REGISTRATIONS)
def test_registered_arrays(runs, nbytes):
    check_registered(runs, nbytes)


@pytest.mark.backends("fake")
@pytest.mark.isolated(FAKE_CUDA_ALIAS_REGISTERED=1)
def test_registered_arrays_with_another_address_on_the_device():
    check_registered(REGISTRATIONS["whole"], 2 * MiB)


@pytest.mark.parametrize("memory", ["pinned", "managed"])
def test_arrays_that_the_driver_allocated(memory):
    with foreign.host_array(memory, MiB) as array:
        check_both_ways(array)


def test_a_copy_leaves_the_array_free_to_be_registered():
    array = np.frombuffer(mmap.mmap(-1, 2 * MiB), "u1")
    check_both_ways(array)
    with foreign.registered(array):
        check_both_ways(array)
    check_both_ways(array)
