"""Every operation, with every request that it makes failing in turn. sweeping.py says how.

Each test is one process, which forks for each operation so that a failure spoils no other.
"""

import tempfile
from functools import partial
from pathlib import Path

import c_api
import operations as op
import pytest
from forking import run_forked
from sharing import peers
from sweeping import ON_THE_STAND_IN, sweep, sweep_first_use

pytestmark = [pytest.mark.backends("cpu", "fake"), pytest.mark.isolated]
on_the_stand_in = pytest.mark.backends("fake")

EVERY_OPERATION = op.ANYWHERE + (op.ON_A_GPU if ON_THE_STAND_IN else [])
DRIVER = pytest.param("driver", marks=on_the_stand_in)


def sweep_each(fault, operations):
    for operation in operations:
        assert run_forked(sweep, fault, operation), f"{operation} never meets the fault"


def sweep_each_first_use(fault, operations):
    for operation in operations:
        assert sweep_first_use(fault, operation), f"{operation} never meets the fault"


@pytest.mark.parametrize("fault", [DRIVER, "host memory"])
def test_every_operation(fault):
    sweep_each(fault, EVERY_OPERATION)


def test_every_operation_without_python_memory():
    # A callback that runs out of memory has failed by itself, and is reported as any other is.
    with_callbacks = (op.callback, op.awaiting)
    sweep_each("python memory", [each for each in EVERY_OPERATION if each not in with_callbacks])


@pytest.mark.parametrize("fault", [DRIVER, "host memory", "python memory"])
def test_the_c_api(fault):
    with tempfile.TemporaryDirectory() as folder:
        probe = c_api.build(c_api.PROBE_SOURCE, Path(folder))
    sweep_each(fault, [partial(op.through_the_c_api, probe)])


@pytest.mark.parametrize("fault", [DRIVER, "host memory"])
def test_the_memory_of_another_process(fault):
    with peers.Peer() as exporter:
        handle = exporter(peers.share_new, op.SMALL)
        assert sweep(fault, lambda: op.check(handle.open()))


@on_the_stand_in
@pytest.mark.isolated(FAKE_CUDA_VERSION=12020, FAKE_CUDA_MEMORY_POOLS=0, FAKE_CUDA_PEER_ACCESS=0)
@pytest.mark.parametrize("fault", ["driver", "host memory", "threads"])
def test_on_an_older_driver_without_pools_or_peers(fault):
    run = sweep_each_first_use if fault == "threads" else sweep_each
    run(fault, [op.chain_of_futures, op.between_devices])


@on_the_stand_in
@pytest.mark.parametrize("fault", ["driver", "host memory"])
def test_setting_up_contexts_kernels_and_staging(fault):
    sweep_each_first_use(fault, [op.between_devices])


def test_starting_threads():
    operations = [op.staged_round_trip, op.conversion_by_numpy, op.callback, op.awaiting]
    on_a_gpu = [op.many_small_copies, op.two_streams, op.array_interface] if ON_THE_STAND_IN else []
    sweep_each_first_use("threads", operations + on_a_gpu)
    for operation in EVERY_OPERATION:  # Most of them start none.
        if operation not in operations + on_a_gpu:
            sweep_first_use("threads", operation)


@on_the_stand_in
def test_a_sticky_error():
    for operation in EVERY_OPERATION:
        assert sweep_first_use("sticky", operation), f"{operation} never calls the driver"
