"""`python -m gpubuf`, run in a child process."""

import re

import pytest

import gpubuf as gb

RUN_MAIN = "import runpy; runpy.run_module('gpubuf', run_name='__main__')"
VERIFIED_LINE = re.compile(r"^  (\w+) +[\d.]+ GB/s +[\d.]+ GB/s  verified$", re.MULTILINE)


def test_lists_the_devices_and_verifies_every_kind(run_child, backend):
    result = run_child(RUN_MAIN)
    devices = gb.devices()
    assert result.stdout.startswith(f"Driver: {gb._core.driver_summary()}\n")
    assert all(f"{info.device:<8} {info.name}" in result.stdout for info in devices)
    assert f"MiB on {devices[0].device}:" in result.stdout
    assert ("No GPU was found" in result.stdout) == (backend == "cpu")
    assert tuple(VERIFIED_LINE.findall(result.stdout)) == devices[0].kinds
    assert result.stderr == ""


@pytest.mark.backends("fake", "gpu")
def test_says_so_when_a_gpu_is_passed_over(run_child):
    result = run_child(RUN_MAIN, GPUBUF_DEVICE="cpu")
    assert 'The GPU is not selected: running on "cpu"' in result.stdout


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_an_unusable_device_is_reported_in_one_line(run_child, device):
    result = run_child(RUN_MAIN, status=1, GPUBUF_DEVICE=device)
    assert re.fullmatch(rf"gpubuf: .*{device.removeprefix('cuda:')}.*\n", result.stderr)


def test_a_corrupted_round_trip_is_reported_in_one_line(run_child):
    code = f"""
        import numpy as np
        import gpubuf as gb

        def corrupting_copy(dst, src, copy=gb.copy):
            copy(dst, src)
            if isinstance(dst, np.ndarray):
                dst[-1] ^= 1

        gb.copy = corrupting_copy
        {RUN_MAIN}
    """
    result = run_child(code, status=1)
    assert re.fullmatch(r"gpubuf: .* device memory changed 1 of \d+ values\n", result.stderr)
    assert "verified" not in result.stdout
