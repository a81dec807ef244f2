"""Numba's kernels, which take Buffers as they are."""

import numpy as np
import pytest
from libraries import Numba
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = [pytest.mark.backends("gpu"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]

# Numba warns about a grid of fewer rows.
ROWS, COLUMNS = 256, 20


def test_a_kernel_takes_a_pitched_view_with_work_pending(monkeypatch):
    # The compiler of numba-cuda 0.30 needs this alias, which NumPy 2.5 dropped.
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)
    cuda = Numba().cuda

    @cuda.jit
    def double(array):
        array[cuda.blockIdx.x, cuda.threadIdx.x] *= 2

    values, ours = random_array((ROWS, 2 * COLUMNS), "f4"), gb.Stream()
    buffer, update = gb.zeros(values.shape, "f4", pitched=True), gb.from_numpy(values)
    launch = double[ROWS, COLUMNS, cuda.stream()]
    launch(buffer[:, 1::2])  # compiles it
    gb.synchronize()
    with stalled(ours) as stall:
        gb.copy(buffer, update, stream=ours)
        stall.release_after()
        launch(buffer[:, 1::2])
    values[:, 1::2] *= 2
    assert_identical(buffer, values)
