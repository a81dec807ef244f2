"""Feed PyTorch from a memory-mapped file, uploading each batch while the one before is in use.

Usage: python data_loader.py [IMAGES.npy]

The file holds (N, H, W, C) uint8 images. Without one, the script makes a small one of noise.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gpubuf as gb


def batches(images: NDArray[np.uint8], batch_size: int) -> Iterator[gb.Buffer]:
    """Yield (N, H, W, C) images as (batch_size, C, H, W) float32 Buffers; the last may be short."""
    current: gb.Future[gb.Buffer] | None = None
    for first in range(0, len(images), batch_size):
        planar = images[first : first + batch_size].transpose(0, 3, 1, 2)
        # This returns at once: gpubuf's threads read the file, and the GPU reorders and widens.
        # No other library has seen a new Buffer, so its upload overlaps their running kernels.
        upcoming = gb.copy_async(gb.empty(planar.shape, np.float32), planar)
        if current is not None:
            yield current.result()
        current = upcoming
    if current is not None:
        yield current.result()


def channel_means(path: Path, batch_size: int = 64) -> list[float]:
    """Stand in for a training loop."""
    import torch  # Here, so that `batches` can feed any library that takes DLPack.

    images = np.load(path, mmap_mode="r")
    sums = []
    for batch in batches(images, batch_size):
        # No copy, and no record_stream: the memory is not reused while a kernel may read it.
        tensor = torch.from_dlpack(batch)
        sums.append(tensor.sum(dim=(0, 2, 3), dtype=torch.float64))
    means: list[float] = (torch.stack(sums).sum(dim=0) / images[..., 0].size).tolist()
    return means


def save_noise(path: Path) -> Path:
    np.save(path, np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8))
    return path


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(arguments[0]) if arguments else save_noise(Path(folder, "noise.npy"))
        print("channel means:", *(f"{mean:.6f}" for mean in channel_means(path)))


if __name__ == "__main__":
    main(sys.argv[1:])
