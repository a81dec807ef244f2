"""Starts the tests of on_ranks.py, and the heat equation of the manual."""

import re
from pathlib import Path

import numpy as np
import pytest
import ranks
from example_programs import EXAMPLES
from support import assert_identical

HERE = Path(__file__).parent
pytestmark = ranks.needed


@pytest.mark.parametrize("count", [1, 2, 4])
def test_on_ranks(backend, count):
    options = f"--backend={backend}", "-xq", "-p", "no:cacheprovider"
    output = ranks.run(count, "-m", "pytest", HERE / "on_ranks.py", *options)
    assert len(re.findall(r"\d+ passed", output)) == count


def solved_by_numpy():
    heat = np.random.default_rng(0).random((45, 38, 31))
    for _ in range(20):
        walled = np.pad(heat, [(0, 0), (0, 0), (1, 1)])
        around = sum(np.roll(walled, step, axis) for axis in range(3) for step in (1, -1))
        heat = heat / 4 + around[..., 1:-1] / 8
    return heat


@pytest.mark.backends("cpu", "gpu")  # CuPy cannot run on the stand-in driver.
@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_heat_example_equals_a_plain_solver(backend, tmp_path, count):
    if backend == "gpu":
        pytest.importorskip("cupy")
    ranks.run(count, EXAMPLES / "heat.py", tmp_path / "heat.npy")
    assert_identical(np.load(tmp_path / "heat.npy"), solved_by_numpy())
