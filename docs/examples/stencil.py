"""Let heat spread over a plate, with a CuPy kernel on two pitched Buffers.

Usage: python stencil.py

The kernel gets each Buffer as one argument, its box, so the same code serves any pitch and any
view. The script heats the middle of a plate, and prints the total and the peak that remain.
"""

import cupy
import numpy as np
from numpy.typing import NDArray

import gpubuf as gb

SOURCE = """
#include <gpubuf/box.h>

// Beyond its edges, the plate is held at zero.
__device__ float heat_at(gpubuf_box plate, long long row, long long column) {
    const gpubuf_index cell = GPUBUF_INDEX(row, column);
    return gpubuf_contains(plate, cell) ? GPUBUF_ITEM(float, plate, cell) : 0.0f;
}

extern "C" __global__ void diffuse(gpubuf_box after, gpubuf_box before) {
    const gpubuf_index here = gpubuf_thread_index(after);
    if (!gpubuf_contains(after, here)) {
        return;  // The last blocks overhang the plate.
    }
    const long long row = here.axis[0], column = here.axis[1];
    const float around = heat_at(before, row - 1, column) + heat_at(before, row + 1, column) +
                         heat_at(before, row, column - 1) + heat_at(before, row, column + 1);
    GPUBUF_ITEM(float, after, here) = heat_at(before, row, column) / 2 + around / 8;
}
"""
KERNEL = cupy.RawKernel(SOURCE, "diffuse", options=(f"-I{gb.get_include()}",))
BLOCK = (8, 32)  # Rows and columns. CUDA wants them the other way round.


def diffuse(plate: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    before = gb.from_numpy(plate, np.float32, pitched=True)
    after = gb.empty_like(before, pitched=True)
    grid = gb.grid_for(plate.shape, BLOCK)
    for _ in range(steps):
        KERNEL(grid, BLOCK[::-1], (after.box, before.box))
        before, after = after, before
    return before.to_numpy()  # Waits for the kernels, since `box` exposed the memory.


def hot_spot() -> NDArray[np.float32]:
    plate = np.zeros((301, 499), np.float32)  # No multiple of the block, along either axis.
    plate[145:155, 245:255] = 100
    return plate


DEMO_STEPS = 100


def main() -> None:
    plate = diffuse(hot_spot(), DEMO_STEPS)
    print(f"total: {plate.sum(dtype=np.float64):.4f}")
    print(f"peak: {plate.max():.4f}")


if __name__ == "__main__":
    main()
