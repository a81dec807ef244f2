"""Concurrent callers share the staging memory and the workers, and hold up no other thread."""

import faulthandler
import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PLACES, KiB, MiB, Twin, assert_identical, check_copy, random_array

import gpubuf as gb

DEADLOCK_SECONDS = 300


def run_together(tasks):
    """Runs each task in its own thread. A deadlock ends the process with every thread's stack."""
    barrier = threading.Barrier(len(tasks))

    def run(task):
        barrier.wait()
        task()

    faulthandler.dump_traceback_later(DEADLOCK_SECONDS, exit=True, file=sys.__stderr__)
    try:
        with ThreadPoolExecutor(len(tasks)) as threads:
            list(threads.map(run, tasks))
    finally:
        faulthandler.cancel_dump_traceback_later()


def round_trips(nbytes, count, kind="device"):
    for _ in range(count):
        values = random_array(nbytes, "u1")
        assert_identical(gb.from_numpy(values, kind=kind), values)


def converting_transposes(side, count):
    array = Twin.random((side, side), "i2", "numpy")
    buffer = Twin.random((side, side), "i4", "device", pitched=True)
    for _ in range(count):
        check_copy(buffer, array.transpose())
        check_copy(array[::-1], buffer)


def stacks(count):
    for _ in range(count):
        rows = random_array((100, KiB), "u1")
        assert_identical(gb.stack(list(rows)), rows)


def test_large_and_small_callers_at_once():
    run_together(
        [
            *[functools.partial(round_trips, 12 * MiB, 3)] * 3,
            *[functools.partial(round_trips, 600 * KiB, 20)] * 3,
            *[functools.partial(round_trips, 100, 200)] * 3,
            *[functools.partial(converting_transposes, 900, 2)] * 2,
            *[functools.partial(converting_transposes, 30, 50)] * 2,
            *[functools.partial(stacks, 10)] * 2,
        ]
    )


def test_more_callers_than_the_staging_memory_serves():
    run_together([functools.partial(round_trips, 5 * MiB, 1)] * 48)


def test_trim_while_every_kind_is_in_use():
    def trim_repeatedly():
        for _ in range(30):
            gb.trim()

    kinds = [place for place in PLACES if place != "numpy"]
    run_together(
        [trim_repeatedly, *(functools.partial(round_trips, 300 * KiB, 20, kind) for kind in kinds)]
    )


@pytest.mark.parametrize("dst_place", ["device", "numpy"])
def test_threads_write_neighbouring_bytes_of_one_array(dst_place):
    dst = Twin.random((300, 8, 131), "u1", dst_place)
    src = Twin.random((8, 300, 131), "u1", "numpy" if dst_place == "device" else "device")
    run_together([functools.partial(gb.copy, dst.actual[:, i], src.actual[i]) for i in range(8)])
    dst.model[...] = src.model.transpose(1, 0, 2)
    dst.check()


def test_a_buffer_outlives_the_thread_that_made_it(kind):
    values = random_array(1000, "i4")
    with ThreadPoolExecutor(1) as thread:
        buffer = thread.submit(gb.from_numpy, values, kind=kind).result()
    assert_identical(buffer, values)


LARGE_CALLS = {
    "upload": lambda buffer, array: gb.copy(buffer, array),
    "download": lambda buffer, array: buffer.to_numpy(array),
    "on the device": lambda buffer, array: gb.copy(buffer[0], buffer[1]),
    "on the host": lambda buffer, array: gb.copy(array[0], array[1]),
    "fill": lambda buffer, array: buffer.fill(1),
    "copy_many": lambda buffer, array: gb.copy_many([(buffer[0], array[0]), (buffer[1], array[1])]),
}


@pytest.mark.parametrize("call", LARGE_CALLS.values(), ids=LARGE_CALLS)
def test_a_large_copy_releases_the_gil(call):
    buffer, array = gb.zeros((2, 8 * MiB), "u1"), np.ones((2, 8 * MiB), "u1")
    call(buffer, array)  # whatever is set up on first use must not count
    go, ran = threading.Event(), threading.Event()
    bystander = threading.Thread(target=lambda: go.wait() and ran.set())
    # With no forced switches, the bystander runs only if this thread gives up the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(DEADLOCK_SECONDS)
    try:
        bystander.start()
        go.set()
        for _ in range(2000):
            call(buffer, array)
            if ran.is_set():
                break
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        bystander.join()
