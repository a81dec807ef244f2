"""Solve the heat equation in a box that is split over MPI ranks.

Usage: mpiexec -n 4 python heat.py result.npy

The box is periodic along its first two axes, and held at zero beyond the third. Each rank updates
its inner cells while the ghosts travel, and the rest once they are in. The arithmetic is CuPy's on
a GPU, and NumPy's without one.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import gpubuf as gb
from gpubuf.mpi import HaloExchange

SHAPE = (45, 38, 31)  # The ranks' shares need not be equal.
PERIODIC = (True, True, False)
STEPS = 20

Box = tuple[slice, ...]


def cells_of(field: gb.Field) -> Any:
    if field.data.kind == "host":
        return np.asarray(field.data)
    import cupy

    cupy.cuda.Device(int(field.data.device.removeprefix("cuda:"))).use()
    return cupy.from_dlpack(field.data)


def shifted(box: Box, axis: int, step: int) -> Box:
    return (*box[:axis], slice(box[axis].start + step, box[axis].stop + step), *box[axis + 1 :])


def diffuse(after: Any, before: Any, box: Box) -> None:
    around = sum(before[shifted(box, axis, step)] for axis in range(3) for step in (-1, 1))
    after[box] = before[box] / 4 + around / 8


def shell_of(shape: tuple[int, ...]) -> Iterator[Box]:
    """The interior cells that have a ghost beside them."""
    interior = tuple(slice(1, n + 1) for n in shape)
    for axis, n in enumerate(shape):
        for layer in (1, n):
            yield (*interior[:axis], slice(layer, layer + 1), *interior[axis + 1 :])


def solve(grid: MPI.Cartcomm, start: NDArray[np.float64], kind: str) -> NDArray[np.float64]:
    """Advance this rank's part of the box."""
    now, later = (gb.Field(start.shape, np.float64, kind=kind) for _ in range(2))
    now.interior[...] = start
    exchange = HaloExchange(grid, now)
    for _ in range(STEPS):
        before, after = cells_of(now), cells_of(later)
        exchange.start()
        diffuse(after, before, tuple(slice(2, n) for n in now.shape))
        exchange.wait()
        for box in shell_of(now.shape):
            diffuse(after, before, box)
        now.swap(later)  # The exchange follows `now`.
    return now.interior.to_numpy()


def main(path: str) -> None:
    world = MPI.COMM_WORLD
    gpus = [info.device for info in gb.devices() if info.device != "cpu"]
    rank_on_host = world.Split_type(MPI.COMM_TYPE_SHARED).rank
    if gpus:
        gb.set_device(gpus[rank_on_host % len(gpus)])

    grid = world.Create_cart(MPI.Compute_dims(world.size, 3), PERIODIC)
    shares = zip(SHAPE, grid.coords, grid.dims, strict=True)
    mine = tuple(slice(n * i // parts, n * (i + 1) // parts) for n, i, parts in shares)
    heat = np.random.default_rng(0).random(SHAPE)
    if parts := grid.gather((mine, solve(grid, heat[mine], "device" if gpus else "host"))):
        for box, values in parts:
            heat[box] = values
        gb.save(path, heat)


if __name__ == "__main__":
    main(*sys.argv[1:])
