"""HaloExchange, against one global NumPy array. test_exchange.py runs this on every rank."""

import gc
import itertools
import math
import weakref
from typing import ClassVar

import fake_driver
import numpy as np
import pytest
from mpi4py import MPI
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb
from gpubuf.mpi import HaloExchange

WORLD = MPI.COMM_WORLD
UNTOUCHED = 99
several_ranks = pytest.mark.skipif(WORLD.size == 1, reason="needs another rank")


def splits(ndim):
    """Every grid of all the ranks."""
    candidates = itertools.product(range(1, WORLD.size + 1), repeat=ndim)
    return [dims for dims in candidates if math.prod(dims) == WORLD.size]


@pytest.fixture
def make_grid():
    grids = []

    def make(dims=None, periods=True):
        dims = dims or MPI.Compute_dims(WORLD.size, 3)
        grids.append(WORLD.Create_cart(dims, np.broadcast_to(periods, len(dims)).tolist()))
        return grids[-1]

    yield make
    for grid in grids:
        grid.Free()


class Part:
    """This rank's Field of a global array, which does not divide evenly."""

    def __init__(self, grid, dtype="f8", least=4, **keywords):
        self.periods = grid.periods
        self.whole = [(least + axis) * n + n // 2 for axis, n in enumerate(grid.dims)]
        shares = zip(self.whole, grid.coords, grid.dims, strict=True)
        self.ranges = [range(n * i // parts, n * (i + 1) // parts) for n, i, parts in shares]
        self.field = gb.Field(list(map(len, self.ranges)), dtype, **keywords)
        self.renew()

    def renew(self):
        """Draw new values, which are the same on every rank, and work out the ghosts."""
        field = self.field
        values = random_array((*self.whole, *field.data.shape[len(self.whole) :]), field.dtype)
        field.data.fill(UNTOUCHED)
        field.interior[...] = values[np.ix_(*self.ranges)]
        for axis, (mine, ghost) in enumerate(zip(self.ranges, field.ghost_width, strict=True)):
            wanted = np.arange(mine.start - ghost, mine.stop + ghost)
            values = values.take(wanted, axis, mode="wrap")
            if not self.periods[axis]:
                np.moveaxis(values, axis, 0)[(wanted < 0) | (wanted >= self.whole[axis])] = (
                    UNTOUCHED
                )
        self.expected = values

    def check(self):
        assert_identical(self.field.data, self.expected)


class Watched(MPI.Cartcomm):
    """Notes each message. A duplicate has the same class."""

    sent: ClassVar = []

    def Isend(self, data, rank, tag):
        self.sent.append((rank, data))
        return super().Isend(data, rank, tag)


class CudaAware(MPI.Cartcomm):
    """Does for device memory what a CUDA-aware MPI would, with any MPI."""

    def Isend(self, data, rank, tag):
        assert data.kind == "device"
        return super().Isend(data.to_numpy(), rank, tag)

    def Irecv(self, data, rank, tag):
        assert data.kind == "device"
        arrived = np.empty(data.shape, data.dtype)
        receipt = super().Irecv(arrived, rank, tag)

        def finish(_status):  # MPI calls it on completion.
            receipt.Wait()
            data[...] = arrived

        request = MPI.Grequest.Start(finish)
        request.Complete()
        return request


@pytest.mark.parametrize("dims", [*splits(1), *splits(2), *splits(3)], ids=str)
def test_every_grid_and_boundary(make_grid, dims):
    for periods in itertools.product((False, True), repeat=len(dims)):
        grid = make_grid(dims, periods)
        part = Part(grid, ghost=2)
        HaloExchange(grid, part.field).run()
        part.check()


def test_unlike_fields_share_one_message_for_each_neighbour(make_grid, kind):
    grid = Watched(make_grid())
    parts = [
        Part(grid, "u1", kind=kind, ghost=(1, 0, 3)),
        Part(grid, "c16", kind=kind, components=2),
        Part(grid, "f4", components=3, layout="interleaved", ghost=4),
        Part(grid, "i2", order="F" if grid.rank % 2 else "C"),
    ]
    exchange = HaloExchange(grid, *(part.field for part in parts))
    for _ in range(3):
        Watched.sent.clear()
        exchange.run()
        for part in parts:
            part.check()
            part.renew()
        assert sorted(rank for rank, _ in Watched.sent) == sorted({*range(grid.size)} - {grid.rank})


def test_large_faces(make_grid):
    grid = make_grid((WORLD.size, 1))
    part = Part(grid, least=40, components=7000, layout="interleaved")
    HaloExchange(grid, part.field).run()
    part.check()


def test_a_field_without_ghosts_is_left_alone(make_grid):
    grid = make_grid()
    part = Part(grid, ghost=0)
    HaloExchange(grid, part.field).run()
    part.check()


def test_a_cuda_aware_mpi_gets_device_memory(make_grid, backend):
    # On the cpu device, any MPI can take such a Buffer.
    grid = (Watched if backend == "cpu" else CudaAware)(make_grid())
    part = Part(grid, components=2)
    pinned_before = gb.memory_stats("pinned").live_bytes
    exchange = HaloExchange(grid, part.field, cuda_aware=True)
    exchange.run()
    part.check()
    assert gb.memory_stats("pinned").live_bytes == pinned_before


def test_the_interior_may_change_between_start_and_wait(make_grid):
    grid = make_grid()
    part = Part(grid)
    exchange = HaloExchange(grid, part.field)
    exchange.start()
    part.field.interior.fill(7)
    exchange.wait()
    part.expected[1:-1, 1:-1, 1:-1] = 7
    part.check()


@pytest.mark.backends("fake", "gpu")
def test_start_waits_for_pending_work(make_grid):
    grid, stream = make_grid(), gb.Stream()
    field = gb.Field((4, 5, 6), "i4")
    exchange = HaloExchange(grid, field)
    with stalled(stream) as stall:
        field.interior.fill(5, stream=stream)
        stall.release_after()
        exchange.run()
    assert_identical(field.data, np.full((6, 7, 8), 5, "i4"))


def test_the_exchange_follows_a_swap_and_ends_where_it_started(make_grid):
    grid = make_grid()
    first, second = Part(grid), Part(grid)
    exchange = HaloExchange(grid, first.field)
    exchange.start()
    first.field.swap(second.field)
    exchange.wait()
    exchange.run()
    first.field.swap(second.field)
    first.check()
    second.check()


def test_exchanges_mix_with_each_other_and_with_other_messages(make_grid):
    grid = make_grid()
    parts = [Part(grid), Part(grid)]
    exchanges = [HaloExchange(grid, part.field) for part in parts]
    anything = grid.irecv()
    for exchange in exchanges[:: -1 if grid.rank % 2 else 1]:
        exchange.start()
    for exchange, part in zip(exchanges, parts, strict=True):
        exchange.wait()
        part.check()
    grid.send("mine", (grid.rank + 1) % grid.size)
    assert anything.wait() == "mine"


@pytest.mark.backends("fake")
def test_a_run_allocates_nothing_and_takes_few_launches(make_grid):
    grid = make_grid()
    exchange = HaloExchange(grid, *(Part(grid, components=n).field for n in (None, 2, 3)))
    exchange.run()
    gb.trim()
    fake_driver.reset_counters()
    exchange.run()
    assert fake_driver.calls("cuMemAlloc", "cuMemAllocFromPoolAsync", "cuMemHostAlloc") == 0
    # The sides of three fields fill two bundles, to pack and again to unpack.
    assert fake_driver.calls("cuLaunchKernel") == (4 if grid.size > 1 else 2)
    assert fake_driver.calls("cuMemcpyDtoHAsync") == (grid.size > 1)


def test_start_and_wait_take_turns(make_grid):
    grid = make_grid()
    part = Part(grid)
    exchange = HaloExchange(grid, part.field)
    with pytest.raises(RuntimeError, match="has not started"):
        exchange.wait()
    exchange.start()
    with pytest.raises(RuntimeError, match="already started"):
        exchange.start()
    exchange.wait()
    part.check()


@several_ranks
def test_a_start_that_failed_gives_no_old_ghosts():
    grid = WORLD.Create_cart([WORLD.size], [True])
    exchange = HaloExchange(grid, gb.Field(4, "f4"))
    grid.Free()
    with pytest.raises(MPI.Exception):
        exchange.start()
    with pytest.raises(RuntimeError, match="cannot go on"):
        exchange.wait()


def test_an_exchange_lives_until_its_wait_and_no_longer(make_grid):
    grid = make_grid()
    exchange = HaloExchange(grid, Part(grid).field)
    exchange.start()
    alive = weakref.ref(exchange)
    del exchange
    gc.collect()
    alive().wait()
    assert alive() is None


def fields_of(**change):
    return [gb.Field(**{"shape": (4, 5), "dtype": "f4", "components": 2} | change)]


@several_ranks
@pytest.mark.parametrize(
    ("odd_fields", "message"),
    [
        (lambda: fields_of(shape=(4, 6)), r"differs in shape: \(4, .\) and \(4, .\)"),
        (lambda: fields_of(dtype="i4"), "differs in dtype"),
        (lambda: fields_of(ghost=2), "differs in ghost"),
        (lambda: fields_of(components=3), "differs in components"),
        (lambda: fields_of(layout="interleaved"), "differs in layout"),
        (lambda: fields_of() * 2, "pass . and . fields"),
        (lambda: fields_of(shape=4), "the grid has 2 axes"),
        (lambda: [gb.empty(3)], "must be a Field, not Buffer"),
        (list, "at least one Field"),
    ],
)
def test_a_mismatch_on_one_rank_raises_on_all(make_grid, odd_fields, message):
    grid = make_grid((WORLD.size, 1), periods=False)  # Not every rank is the last one's neighbour.
    fields = odd_fields() if grid.rank == grid.size - 1 else fields_of()
    with pytest.raises((ValueError, TypeError), match=message):
        HaloExchange(grid, *fields)
    part = Part(grid)
    HaloExchange(grid, part.field).run()
    part.check()


def test_a_field_must_be_as_thick_as_the_ghosts_that_it_fills(make_grid):
    field = gb.Field((3, 1), "f4", ghost=2)
    HaloExchange(make_grid((WORLD.size, 1), (True, False)), field).run()
    with pytest.raises(ValueError, match="too thin"):
        HaloExchange(make_grid((WORLD.size, 1)), field)


@several_ranks
def test_a_rank_without_memory_fails_them_all(make_grid):
    grid = make_grid()
    field = Part(grid).field
    gb.configure(pinned_limit=1 if grid.rank == 1 else None)
    try:
        with pytest.raises(gb.OutOfMemoryError if grid.rank == 1 else ValueError, match="pinned"):
            HaloExchange(grid, field)
    finally:
        gb.configure(pinned_limit=None)


def test_the_communicator_has_to_be_a_live_grid():
    with pytest.raises(TypeError, match=r"must be an MPI\.Cartcomm, not Intracomm"):
        HaloExchange(WORLD, *fields_of())
    with pytest.raises(ValueError, match="is null"):
        HaloExchange(MPI.Cartcomm(), *fields_of())
