"""Neither a huge copy nor a long series of them takes memory in proportion to its size."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from support import AT_LENGTH, GiB, MiB, assert_identical

import gpubuf as gb

COLUMNS, MARGIN = 2**14, 100


def host_bytes(fields):
    status = Path("/proc/self/status").read_text()
    return 1024 * max(map(int, re.findall(rf"(?:{fields}):\s*(\d+)", status)))


def device_bytes(driver):
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value


def peak_growth_of_a_first_upload(nbytes):
    """The host and device bytes that it takes to upload a crop of float64 as float32."""
    rows = nbytes // (8 * COLUMNS)
    dst = gb.empty((rows, COLUMNS), "f4", device=0)
    parent = np.empty((rows, COLUMNS + 2 * MARGIN), "f8")
    parent[...] = np.arange(rows)[:, None]

    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    host_before = host_peak = host_bytes("VmRSS")
    device_before = device_peak = device_bytes(driver)

    # The device keeps no high-water mark, nor does every host kernel, so watch the copy run.
    with ThreadPoolExecutor(1) as thread:
        upload, finished = thread.submit(gb.copy, dst, parent[:, MARGIN:-MARGIN]), False
        while not finished:
            finished = bool(wait([upload], timeout=0.002).done)
            host_peak = max(host_peak, host_bytes("VmHWM|VmRSS"))
            device_peak = max(device_peak, device_bytes(driver))
    upload.result()
    assert_identical(dst[:, -1], np.arange(rows, dtype="f4"))
    return host_peak - host_before, device_peak - device_before


@pytest.mark.backends("gpu")
def test_a_strided_converting_upload_of_4_gib(run_child, capsys):
    child = run_child(f"""
        from test_peak_memory import peak_growth_of_a_first_upload
        print(*peak_growth_of_a_first_upload({4 * GiB}))
    """)
    host, device = (int(nbytes) / MiB for nbytes in child.stdout.split())
    with capsys.disabled():
        print(f"\nA 4 GiB upload took {host:.1f} MiB on the host and {device:.1f} on the device")
    assert host + device <= 128


def test_back_to_back_uploads_take_no_more_host_memory_than_the_first():
    array = np.ones(200 * MiB, "u1")
    buffer, stream = gb.from_numpy(array), gb.Stream()
    before = host_bytes("VmRSS")
    for number in range(500 if AT_LENGTH else 10):
        array[-1] = number % 256
        gb.copy(buffer, array, stream=stream if number % 2 else None)
        assert host_bytes("VmRSS") - before <= 16 * MiB
    assert_identical(buffer[-MiB:], array[-MiB:])
