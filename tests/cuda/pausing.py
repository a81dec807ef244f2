"""Holds a thread inside each of its driver calls in turn, so that a test can act meanwhile."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fake_driver.build import PRODUCT_SOURCES, SONAME, build, build_library, cuda_include


def pausing_environment():
    """The variables under which a fresh process reaches the stand-in through pausing_driver.c."""
    source = Path(__file__).with_name("pausing_driver.c")
    inputs = [source, PRODUCT_SOURCES / "backend/cuda_symbols.h"]
    options = ["-I", PRODUCT_SOURCES, "-isystem", cuda_include(), "-fvisibility=default"]
    relay = build_library(SONAME, inputs, *options)
    return {"LD_LIBRARY_PATH": relay.parent, "PAUSING_DRIVER_TARGET": build()}


def pauses_in(step):
    """Runs a step on another thread, and yields each function in which some thread is held."""
    driver = ctypes.CDLL(SONAME)
    process, paused, resumed = (
        ctypes.c_int.in_dll(driver, name) for name in ("pausing_process", "paused", "resumed")
    )
    with ThreadPoolExecutor(1) as other:
        process.value = os.getpid()
        running = other.submit(step)
        try:
            while not running.done():
                if paused.value > resumed.value:
                    yield ctypes.c_char_p.in_dll(driver, "paused_in").value.decode()
                    resumed.value += 1
                time.sleep(0)
        finally:
            process.value = 0
    running.result()
