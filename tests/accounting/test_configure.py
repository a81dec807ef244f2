"""`configure`: its arguments, and the effect of `threads` and `staging_bytes`."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fake_driver
import numpy as np
import pytest
from ledger import in_a_fresh_process
from stalling import stalled
from support import GiB, MiB, Twin, assert_identical, check_copy, random_array

import gpubuf as gb

CHANGES = {"threads": 31, "staging_bytes": 32 * MiB, "device_limit": 2**45, "pinned_limit": 2**44}


def test_the_defaults():
    settings = gb.configure()
    assert 1 <= settings.pop("threads") <= min(15, len(os.sched_getaffinity(0)))
    assert settings == {"staging_bytes": 64 * MiB, "device_limit": None, "pinned_limit": None}


@pytest.mark.parametrize(("name", "value"), CHANGES.items())
def test_only_the_named_setting_changes(name, value):
    defaults = gb.configure()
    assert gb.configure(**{name: value}) == gb.configure() == defaults | {name: value}


@pytest.mark.parametrize("name", CHANGES)
def test_none_restores_a_default(name):
    defaults = gb.configure()
    gb.configure(**CHANGES)
    assert gb.configure(**{name: None}) == CHANGES | {name: defaults[name]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("threads", 1), ("threads", np.int8(32))],
        *[("staging_bytes", 16 * MiB), ("staging_bytes", GiB)],
        *[("device_limit", 0), ("pinned_limit", 0)],
    ],
)
def test_the_ends_of_each_range(name, value):
    assert gb.configure(**{name: value})[name] == value


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *(("threads", value, ValueError) for value in (-1, 0, 33, 2**32 + 1, 2**64 + 1)),
        *(("staging_bytes", value, ValueError) for value in (0, 16 * MiB - 1, GiB + 1)),
        *((name, -1, ValueError) for name in ("device_limit", "pinned_limit")),
        *((name, value, TypeError) for name in CHANGES for value in (2.0**25, "16")),
        ("cache_bytes", 1, TypeError),
    ],
)
def test_one_bad_value_changes_nothing(name, value, error):
    before = gb.configure()
    with pytest.raises(error, match=name if error is ValueError else None):
        gb.configure(**CHANGES | {name: value})
    assert gb.configure() == before


def test_settings_are_keywords():
    with pytest.raises(TypeError):
        gb.configure(4)


def check_staged_copies(side):
    array = Twin.random((side, side + 1), "f8", "numpy")
    buffer = Twin.random((side + 1, side), "f4", "device", pitched=True)
    check_copy(buffer, array.transpose())
    check_copy(array[::-1], buffer.transpose())


@pytest.mark.parametrize(
    "settings",
    [
        *({"threads": threads} for threads in (1, 32)),
        *({"staging_bytes": nbytes} for nbytes in (16 * MiB, 17 * MiB + 1, GiB)),
    ],
    ids=str,
)
def test_copies_are_right_under_any_setting(settings):
    gb.configure(**settings)
    check_staged_copies(2500)
    rows = random_array((5, 4 * MiB + 1), "u1")
    assert_identical(gb.stack(list(rows)), rows)


def worker_count():
    names = Path("/proc/self/task").glob("*/comm")
    return sum(name.read_text() == "gpubuf-worker\n" for name in names)


@in_a_fresh_process
def test_threads_counts_the_caller_and_its_workers():
    values = np.ones(8 * MiB, "u1")
    for threads in (1, 2, 5):
        gb.configure(threads=threads)
        gb.from_numpy(values)
        assert worker_count() == threads - 1


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_staging_has_the_size_that_was_set_last():
    gb.configure(staging_bytes=16 * MiB)
    assert fake_driver.calls() == 0
    for nbytes in (16 * MiB, 128 * MiB, 32 * MiB):
        gb.configure(staging_bytes=nbytes)
        check_staged_copies(1000)
        gb.trim()
        assert fake_driver.held_bytes("pinned") == nbytes
        assert fake_driver.held_bytes("device") == nbytes // 2


@pytest.mark.backends("fake")
@pytest.mark.isolated(FAKE_CUDA_DEVICE_MIB=200)
def test_staging_that_does_not_fit_changes_nothing():
    check_staged_copies(1000)
    before, pinned_bytes = gb.configure(), fake_driver.held_bytes("pinned")
    with pytest.raises(gb.OutOfMemoryError, match="staging"):
        gb.configure(**CHANGES | {"staging_bytes": 512 * MiB})
    assert (gb.configure(), fake_driver.held_bytes("pinned")) == (before, pinned_bytes)
    check_staged_copies(1000)


def test_staging_may_change_while_threads_copy():
    stop = threading.Event()

    def keep_copying(side):
        while not stop.is_set():
            check_staged_copies(side)

    with ThreadPoolExecutor(3) as threads:
        copying = threads.map(keep_copying, (30, 300, 1000))
        try:
            for change in range(20):
                settings = {"staging_bytes": (16 + change) * MiB, "threads": 1 + change % 4}
                assert gb.configure(**settings).items() >= settings.items()
                check_staged_copies(300)
        finally:
            stop.set()
    list(copying)


@pytest.mark.backends("fake", "gpu")
def test_a_copy_that_is_pending_at_a_change_still_arrives():
    values, stream = random_array(20 * MiB, "u1"), gb.Stream()
    buffer = gb.zeros(values.shape, "u1")
    with stalled(stream) as stall:
        upload = gb.copy_async(buffer, values, after=stream.record())
        stall.release_after()
        gb.configure(staging_bytes=16 * MiB)
    assert_identical(upload.result(), values)
