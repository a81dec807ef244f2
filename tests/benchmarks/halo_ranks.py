"""One rank of a timed ghost exchange. Arguments: the dtype, and the interior's extents.

Rank 0 reads lines of "check" or "time" and a tier. It answers each with a number: whether every
rank's ghosts came out right, or the seconds that the slowest took.
"""

import itertools
import sys
import time
from functools import cache

import numpy as np
from mpi4py import MPI

import gpubuf as gb
from gpubuf.mpi import HaloExchange

DTYPE, SHAPE = np.dtype(sys.argv[1]), tuple(map(int, sys.argv[2:]))
GRID = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 3), [True] * 3)
DIRECTIONS = [direction for direction in itertools.product((-1, 0, 1), repeat=3) if any(direction)]


def ghost(direction):
    return tuple((np.s_[:1], np.s_[1:-1], np.s_[-1:])[step + 1] for step in direction)


def border(direction):
    return tuple((np.s_[1:2], np.s_[1:-1], np.s_[-2:-1])[step + 1] for step in direction)


def opposite(direction):
    return tuple(-step for step in direction)


def neighbour(direction):
    return GRID.Get_cart_rank(np.add(GRID.coords, direction).tolist())


@cache
def cells_of(rank):
    """Random interior cells inside zeros."""
    return np.pad(np.random.default_rng(rank).random(SHAPE, DTYPE), 1)


def with_gpubuf():
    field = gb.Field(SHAPE, DTYPE)
    field.data[...] = cells_of(GRID.rank)
    return HaloExchange(GRID, field).run, field.data.to_numpy


class WithCuPy:
    """Every view is taken beforehand, and a rank that is its own neighbour stays on the GPU."""

    def __init__(self):
        import cupy

        self.cupy = cupy
        self.cells = cells = cupy.asarray(cells_of(GRID.rank))
        own = [d for d in DIRECTIONS if neighbour(d) == GRID.rank]
        self.wrapped = [(cells[ghost(d)], cells[border(opposite(d))]) for d in own]
        self.remote = [d for d in DIRECTIONS if d not in own]
        self.wait = cupy.cuda.get_current_stream().synchronize

    def copy_all(self, pairs):
        for dst, src in pairs:
            self.cupy.copyto(dst, src)

    def plain(self):
        """A download, a message and an upload for each direction."""
        tag = DIRECTIONS.index
        sent = [(self.cells[border(d)], neighbour(d), tag(d)) for d in self.remote]
        ghosts = [self.cells[ghost(d)] for d in self.remote]
        arrays = [np.empty(view.shape, DTYPE) for view in ghosts]
        awaited = [(neighbour(d), tag(opposite(d))) for d in self.remote]

        def run():
            requests = [GRID.Irecv(array, *who) for array, who in zip(arrays, awaited, strict=True)]
            requests += [GRID.Isend(view.get(), *whom) for view, *whom in sent]
            self.copy_all(self.wrapped)
            MPI.Request.Waitall(requests)
            self.copy_all(zip(ghosts, map(self.cupy.asarray, arrays), strict=True))
            self.wait()

        return run, self.cells.get

    def expert(self):
        """Packed on the GPU, with one pinned transfer each way and one message for a neighbour."""
        import cupyx

        leaving = sorted(self.remote, key=neighbour)
        arriving = sorted(self.remote, key=lambda d: (neighbour(d), opposite(d)))
        total = sum(self.cells[ghost(d)].size for d in self.remote)
        packed = self.cupy.empty(total, DTYPE)
        outbox, inbox = (cupyx.empty_pinned(total or 1, DTYPE)[:total] for _ in range(2))

        def lay_out(directions, side):
            pairs, spans, end = [], {}, 0
            for direction in directions:
                view, rank = self.cells[side(direction)], neighbour(direction)
                start, end = end, end + view.size
                pairs.append((packed[start:end].reshape(view.shape), view))
                spans[rank] = slice(spans[rank].start if rank in spans else start, end)
            return pairs, spans

        packing, spans = lay_out(leaving, border)
        unpacking = [pair[::-1] for pair in lay_out(arriving, ghost)[0]]

        def run():
            requests = [GRID.Irecv(inbox[span], rank) for rank, span in spans.items()]
            self.copy_all(packing + self.wrapped)
            packed.get(out=outbox)
            requests += [GRID.Isend(outbox[span], rank) for rank, span in spans.items()]
            MPI.Request.Waitall(requests)
            packed.set(inbox)
            self.copy_all(unpacking)
            self.wait()

        return run, self.cells.get


@cache
def set_up(tier):
    """Return what runs an exchange, and what reads the cells."""
    return with_gpubuf() if tier == "gpubuf" else getattr(WithCuPy(), tier)()


def check(tier):
    run, read = set_up(tier)
    run()
    expected = cells_of(GRID.rank).copy()
    for direction in DIRECTIONS:
        expected[ghost(direction)] = cells_of(neighbour(direction))[border(opposite(direction))]
    return GRID.reduce(int(np.array_equal(read(), expected)), MPI.MIN)


def measure(tier):
    run, _ = set_up(tier)
    GRID.Barrier()
    start = time.perf_counter()
    run()
    return GRID.reduce(time.perf_counter() - start, MPI.MAX)


while request := GRID.bcast(GRID.rank == 0 and sys.stdin.readline().split()):
    answer = {"check": check, "time": measure}[request[0]](request[1])
    if GRID.rank == 0:
        print(answer, flush=True)
