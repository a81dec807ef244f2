"""A fork while another thread is inside each driver call in turn, with the locks that it holds."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from accesses import KINDS
from forking import run_forked
from pausing import pauses_in, pausing_environment
from support import MiB, assert_identical

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

VALUES = np.arange(MiB // 2, dtype="i4").reshape(512, -1)
# Some functions are called hundreds of times in each step, and most often from the same place.
FORKS_PER_FUNCTION = 2


def round_trip():
    assert_identical(gb.from_numpy(VALUES).T.to_numpy(dtype="i8"), VALUES.T.astype("i8"))


def copy_in_the_background():
    buffer, stream = gb.from_numpy(VALUES), gb.Stream()
    assert buffer.ptr_for(stream)
    gb.copy_async(buffer, buffer[::-1], stream=stream)
    assert_identical(gb.copy_async(np.empty_like(VALUES), buffer).result(), VALUES[::-1])


def pin():
    assert_identical(gb.pin(VALUES.copy()).copy(), VALUES)


def allocate_each_kind():
    for kind in KINDS:
        assert gb.zeros(9, kind=kind).ptr


def reclaim():
    assert gb.empty(128 * MiB, "u1").ptr  # a whole batch of exposed memory
    gb.empty(1)
    gb.trim()


def replace_the_staging():
    gb.configure(staging_bytes=gb.configure()["staging_bytes"] // 2)


STEPS = (round_trip, copy_in_the_background, pin, allocate_each_kind, reclaim, replace_the_staging)


def works_or_names_fork():
    for step in STEPS:
        try:
            step()
        except gb.DeviceError as error:
            if "fork" not in str(error):
                raise
    gb.set_device("cpu")
    round_trip()
    copy_in_the_background()
    return True


def fork_at_each_pause():
    """Returns the names of the driver functions in which it forked."""
    names = set()
    for step in STEPS:
        calls = Counter()
        with closing(pauses_in(step)) as pauses:
            for name in pauses:
                calls[name] += 1
                if calls[name] <= FORKS_PER_FUNCTION:
                    assert run_forked(works_or_names_fork), name
                    names.add(name)
    return names


@pytest.mark.parametrize("version", [12020, 12080])
def test_the_child_works_or_names_fork(run_child, version):
    child = run_child(
        "from test_fork_under_locks import *; print(*fork_at_each_pause())",
        FAKE_CUDA_VERSION=version,
        **pausing_environment(),
    )
    assert set(child.stdout.split()) >= {
        *(
            "cuGetProcAddress",
            "cuInit",
            "cuDevicePrimaryCtxRetain",
            "cuModuleLoadData",
            "cuMemHostAlloc",
        ),
        *("cuMemHostRegister", "cuMemHostUnregister", "cuMemFreeHost", "cuCtxSynchronize"),
    }
