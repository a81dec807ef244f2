"""Any one driver call may fail. The error is reported, nothing leaks, and the next call works."""

import contextlib
import itertools

import fake_driver
import foreign
import numpy as np
import pytest
from forking import run_forked
from support import KiB, assert_identical

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

# Large enough to be staged in several chunks, with the workers' help.
VALUES = np.arange(150 * KiB, dtype="i4").reshape(300, -1)


def upload_and_download():
    return gb.from_numpy(VALUES).to_numpy()


def small_round_trips():
    return np.concatenate([gb.from_numpy(VALUES[:1]).to_numpy(), VALUES[1:]])


def convert_and_transpose():
    wide = gb.empty(VALUES.shape[::-1], "f8")
    wide.T[...] = VALUES
    return wide.T.to_numpy(dtype="i4")


def through_every_kind():
    result = VALUES
    for kind in ("pinned", "device", "managed", "mapped"):
        result = gb.from_numpy(result, kind=kind)
        assert result.ptr
    return result.to_numpy()


def between_devices():
    return gb.from_numpy(VALUES, device=1)[::-1].copy(device=0)[::-1].to_numpy()


def stack_rows():
    return gb.stack([*VALUES[:3], *gb.from_numpy(VALUES[3:6])]).to_numpy()


def reverse_in_place_and_map():
    buffer = gb.from_numpy(VALUES[::-1] - 1)
    buffer[...] = buffer[::-1]
    with buffer.map() as array:
        array += 1
    return buffer.to_numpy()


def on_two_streams():
    first, second = gb.Stream(), gb.Stream()
    buffer = gb.from_numpy(VALUES[:9][::-1], stream=first)
    gb.copy(buffer, buffer[::-1], stream=first)
    return buffer.copy(stream=second).to_numpy()


def asynchronously():
    pinned, buffer = gb.from_numpy(VALUES[:9], kind="pinned"), gb.empty_like(VALUES[:9])
    assert buffer.ptr
    gb.copy_async(buffer, pinned, stream=gb.Stream()).result()
    return gb.copy_async(np.empty_like(VALUES[:9]), buffer).result()


OPERATIONS = {
    operation.__name__: operation
    for operation in (
        upload_and_download,
        small_round_trips,
        convert_and_transpose,
        through_every_kind,
        between_devices,
        stack_rows,
        reverse_in_place_and_map,
        on_two_streams,
        asynchronously,
    )
}


def check_result(result):
    assert_identical(result, VALUES[: len(result)])


def survives_failure(operation, **fault):
    """Runs an operation under a fault and then without. Returns whether the fault was reached."""
    message = None
    with fake_driver.failing(**fault):
        try:
            check_result(operation())
        except gb.DeviceError as error:
            message = str(error)
    reached = fake_driver.failures() > 0
    if message is not None:
        assert reached, message
        assert "CUDA_ERROR_UNKNOWN" in message, message
    assert foreign.current_device() is None
    check_result(operation())
    return reached


def held_after_trim():
    gb.synchronize()
    gb.trim()
    return [fake_driver.held_bytes(resource) for resource in ("device", "pinned", "managed")]


def sweep(operation):
    operation()
    before = held_after_trim()
    for nth in itertools.count(1):
        if not survives_failure(operation, nth=nth):
            break
        assert held_after_trim() == before, f"after call {nth} failed"
    assert nth > 1
    # When every later call fails as well, so do those that would free memory.
    nth = 1
    while survives_failure(operation, nth=nth, persistent=True):
        gb.trim()
        nth += 1


@pytest.mark.isolated
@pytest.mark.parametrize("name", OPERATIONS)
def test_each_call_fails_in_turn(name):
    sweep(OPERATIONS[name])


@pytest.mark.isolated(FAKE_CUDA_PEER_ACCESS=0)
def test_each_call_of_a_relay_fails_in_turn():
    sweep(between_devices)


@pytest.mark.isolated
@pytest.mark.parametrize("name", ["convert_and_transpose", "between_devices"])
def test_each_call_of_the_first_use_fails_in_turn(name):
    def first_use(nth):
        gb.devices()  # a driver that fails to start is not tried again
        return survives_failure(OPERATIONS[name], nth=nth)

    nth = 1
    while run_forked(first_use, nth):
        nth += 1
    assert nth > 1


@pytest.mark.isolated
def test_a_release_that_fails_is_not_fatal():
    for name in ("cuMemFreeAsync", "cuMemFree", "cuMemFreeHost", "cuMemHostUnregister"):
        for kind, nbytes in itertools.product(("device", "pinned", "managed"), (KiB, 8192 * KiB)):
            gb.empty(nbytes, "u1", kind=kind)
        with fake_driver.failing(name, persistent=True), contextlib.suppress(gb.DeviceError):
            gb.trim()
        assert fake_driver.failures() > 0, name
        check_result(through_every_kind())


def test_an_error_names_the_call_and_its_result():
    buffer = gb.empty(10)
    expected = "cuLaunchKernel.*CUDA_ERROR_UNKNOWN"
    with fake_driver.failing("cuLaunchKernel"), pytest.raises(gb.DeviceError, match=expected):
        buffer[::2].fill(1)
