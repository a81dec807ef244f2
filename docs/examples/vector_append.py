"""Collect the positions of an image's bright pixels, with a CuPy kernel that appends to a Vector.

Usage: python vector_append.py

Nobody knows beforehand how many there are. The kernel counts them all but stores only those that
fit, so after an overflow the counter says how much room a second run needs. The script searches an
image of noise, and prints the number of bright pixels and their centre.
"""

import cupy
import numpy as np
from numpy.typing import NDArray

import gpubuf as gb

SOURCE = """
#include <gpubuf/box.h>

extern "C" __global__ void append_bright(gpubuf_box found, unsigned long long *count,
                                         gpubuf_box image, float threshold) {
    const gpubuf_index pixel = gpubuf_thread_index(image);
    if (gpubuf_contains(image, pixel) && GPUBUF_ITEM(float, image, pixel) > threshold) {
        const long long slot = atomicAdd(count, 1ULL);
        if (slot < found.shape[0]) {
            GPUBUF_ITEM(long long, found, GPUBUF_INDEX(slot, 0)) = pixel.axis[0];
            GPUBUF_ITEM(long long, found, GPUBUF_INDEX(slot, 1)) = pixel.axis[1];
        }
    }
}
"""
KERNEL = cupy.RawKernel(SOURCE, "append_bright", options=(f"-I{gb.get_include()}",))
BLOCK = (8, 32)  # Rows and columns. CUDA wants them the other way round.


def append_bright(found: gb.Vector, image: gb.Buffer, threshold: float) -> None:
    arguments = (found.storage.box, np.uint64(found.counter.ptr), image.box, np.float32(threshold))
    KERNEL(gb.grid_for(image.shape, BLOCK), BLOCK[::-1], arguments)


def bright_pixels(image: gb.Buffer, threshold: float, capacity: int = 256) -> gb.Buffer:
    """The (row, column) of each pixel of a float32 image above `threshold`, in no fixed order."""
    found = gb.Vector(capacity, np.int64, item_shape=(2,))
    append_bright(found, image, threshold)
    needed = int(found.counter)  # Waits for the kernel. Unlike `count`, it may exceed the capacity.
    if needed > found.capacity:
        found.clear()
        found.reserve(needed)
        append_bright(found, image, threshold)
    return found.data


def noise() -> NDArray[np.float32]:
    return np.random.default_rng(0).random((301, 499), np.float32)


DEMO_THRESHOLD = 0.99


def main() -> None:
    positions = bright_pixels(gb.from_numpy(noise(), pitched=True), DEMO_THRESHOLD).to_numpy()
    print(f"bright pixels: {len(positions)}")
    print("centre:", *(f"{mean:.4f}" for mean in positions.mean(axis=0)))


if __name__ == "__main__":
    main()
