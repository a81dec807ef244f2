"""Times what the benchmark's rows cannot: the import, the first kernel, and doing nothing.

Usage: python tests/standing_costs.py
"""

import os
import statistics
import subprocess
import sys

PROCESSES = 3

# Each figure needs a fresh process, which prints the seconds.
PROBE = """
import time
import numpy as np

start = time.perf_counter()
import gpubuf as gb
print(time.perf_counter() - start)

square = gb.empty((512, 512), "f4")
start = time.perf_counter()
square.fill(1)
print(time.perf_counter() - start)

values = np.ones(2**24, "f4")
gb.copy_async(gb.empty_like(values), values).result()
gb.copy_async(square, values[:512]).result()
time.sleep(0.1)
start = time.process_time()
time.sleep(1)
print(time.process_time() - start)
"""
FIGURES = (
    "Import, after NumPy's",
    "The first kernel, with no driver cache",
    "CPU time in an idle second after copies",
)


def probe():
    # Threads of NumPy's linear algebra would count as gpubuf's.
    environment = {**os.environ, "CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True)
    return map(float, output.split())


if __name__ == "__main__":
    samples = zip(*(probe() for _ in range(PROCESSES)), strict=True)
    print("| Cost | Median |\n| --- | --: |")
    for name, seconds in zip(FIGURES, samples, strict=True):
        print(f"| {name} | {statistics.median(seconds) * 1e3:.2f} ms |")
