"""When the driver is started, and what becomes of one that is old, broken or missing."""

import os
import subprocess
from pathlib import Path

import fake_driver
import foreign
import numpy as np
import pytest
from support import MiB, Twin, check_copy

import gpubuf as gb
from gpubuf import _core

pytestmark = pytest.mark.backends("fake")

STUB_LIBRARY, NO_DEVICE, DRIVER_MISMATCH = 34, 100, 803


def check_a_copy_that_needs_a_kernel():
    check_copy(
        Twin.random((40, 50), "f4", "device"), Twin.random((50, 40), "u1", "device").transpose()
    )


@pytest.mark.backends("fake", "gpu")
def test_importing_starts_neither_cuda_nor_a_thread(run_child):
    code = """
        import os
        import numpy

        threads = len(os.listdir("/proc/self/task"))
        import gpubuf

        print(len(os.listdir("/proc/self/task")) - threads)
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert run_child(code).stdout.split() == ["0", "False"]


@pytest.mark.backends("fake", "gpu")
@pytest.mark.isolated
def test_work_on_the_host_does_not_open_the_driver():
    values = np.arange(MiB)
    pageable = gb.from_numpy(values, kind="host")
    gb.copy(values, gb.from_numpy(pageable[::-1], device="cpu"))
    gb.trim()
    assert values[0] == MiB - 1
    assert "libcuda" not in Path("/proc/self/maps").read_text()


@pytest.mark.isolated
def test_only_the_device_in_use_gets_a_context():
    assert len(gb.devices()) == 3
    assert fake_driver.calls("cuDevicePrimaryCtxRetain") == 0
    check_a_copy_that_needs_a_kernel()
    gb.trim()
    assert fake_driver.calls("cuDevicePrimaryCtxRetain") == 1
    assert fake_driver.calls("cuInit") == 1


@pytest.mark.parametrize(
    "version",
    [
        pytest.param(text, marks=pytest.mark.isolated(FAKE_CUDA_VERSION=number))
        for number, text in [(12020, "12.2"), (12080, "12.8"), (13000, "13.0")]
    ],
)
def test_supported_driver_versions(version):
    check_a_copy_that_needs_a_kernel()
    assert version in _core.driver_summary()
    exposed = gb.zeros(8, "u1")
    with foreign.Stream() as stream:
        stream.write(exposed.ptr, np.ones(8, "u1"))
        assert gb.copy_async(np.empty(8, "u1"), exposed).result().all()
    assert (fake_driver.calls("cuCtxRecordEvent") > 0) == (version != "12.2")


@pytest.mark.parametrize("architecture", [75, 86, 120])
@pytest.mark.isolated(FAKE_CUDA_VERSION=13000)
def test_each_architecture_is_given_kernels_that_it_can_load(architecture):
    os.environ["FAKE_CUDA_ARCHITECTURE"] = str(architecture)  # the stand-in is not loaded yet
    check_a_copy_that_needs_a_kernel()
    assert fake_driver.calls("cuModuleLoadData") == 1


@pytest.mark.parametrize(
    "cause",
    [
        pytest.param(
            "cuInit.*CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
            marks=pytest.mark.isolated(FAKE_CUDA_INIT_RESULT=DRIVER_MISMATCH),
            id="mismatch",
        ),
        pytest.param(
            "cuInit.*12345", marks=pytest.mark.isolated(FAKE_CUDA_INIT_RESULT=12345), id="unnamed"
        ),
        pytest.param(r"12\.0.*535", marks=pytest.mark.isolated(FAKE_CUDA_VERSION=12000), id="old"),
    ],
)
def test_a_failing_driver_is_reported_each_time_and_leaves_the_cpu_usable(cause):
    for call in (gb.devices, lambda: gb.empty(3), lambda: gb.empty(3, device=0)):
        with pytest.raises(gb.DeviceError, match=cause):
            call()
    assert gb.full((), 7, device="cpu").item() == 7


def test_a_driver_from_before_cuda_12(run_child, tmp_path):
    without_functions = ["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(without_functions, check=True)
    child = run_child("import gpubuf; gpubuf.empty(3)", status=1, LD_LIBRARY_PATH=tmp_path)
    assert "DeviceError" in child.stderr
    assert "535" in child.stderr


@pytest.mark.parametrize(
    "reason",
    [
        pytest.param("no GPU", marks=pytest.mark.isolated(FAKE_CUDA_INIT_RESULT=NO_DEVICE)),
        pytest.param("stub", marks=pytest.mark.isolated(FAKE_CUDA_INIT_RESULT=STUB_LIBRARY)),
    ],
)
def test_a_driver_without_a_gpu_falls_back_to_the_cpu(reason):
    assert gb.empty(3).device == "cpu"
    assert reason in _core.driver_summary()
    with pytest.raises(gb.DeviceError, match=reason):
        gb.empty(3, device=0)


def test_a_library_that_cannot_be_loaded_counts_as_no_driver(run_child, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    code = """
        import gpubuf as gb
        print(gb.empty(3).device, gb._core.driver_summary())
    """
    output = run_child(code, LD_LIBRARY_PATH=tmp_path).stdout
    assert output.startswith("cpu no NVIDIA driver")
    assert "libcuda.so.1" in output
