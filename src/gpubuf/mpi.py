"""Ghost exchange between the ranks of a Cartesian communicator, through mpi4py."""

from __future__ import annotations

import itertools
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from mpi4py import MPI

from gpubuf._core import Buffer, copy_many
from gpubuf._field import Direction, Field, Geometry, describe_difference, geometry_of, halo_views
from gpubuf._mailbox import Mailbox

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

__all__ = ["HaloExchange"]

_TAGS = 2**15  # that every MPI has

# MPI goes on using the buffers of an exchange that is dropped before its wait.
_in_flight: set[HaloExchange] = set()


class HaloExchange:
    """Fills the ghost cells of `fields` from the neighbouring ranks of `cart_comm`.

    Every rank has to construct it, and in the same order as any other exchange. Messages go
    through pinned memory, or straight from device memory if MPI is `cuda_aware`.
    """

    def __init__(self, cart_comm: MPI.Cartcomm, *fields: Field, cuda_aware: bool = False) -> None:
        if not isinstance(cart_comm, MPI.Cartcomm):
            raise TypeError(f"cart_comm must be an MPI.Cartcomm, not {type(cart_comm).__name__}")
        if cart_comm == MPI.COMM_NULL:
            raise ValueError("cart_comm is null: this rank is not in the grid, or it was freed")
        self._fields = fields
        self._comm, self._tag = _private_channel(cart_comm)
        with _failing_together(self._comm):
            _check_fields(fields, cart_comm.ndim)
        geometries = self._comm.allgather([geometry_of(field) for field in fields])
        with _failing_together(self._comm):
            neighbours = _neighbours(cart_comm, fields[0].directions)
            _check_neighbours(geometries, cart_comm.rank, neighbours)
            # What leaves in a direction arrives from the opposite one, which reverses the order.
            own = neighbours.pop(cart_comm.rank, [])
            self._wrapping = list(zip(own, reversed(own), strict=True))
            arriving = {rank: directions[::-1] for rank, directions in neighbours.items()}
            self._outbox = Mailbox(fields, neighbours, cuda_aware)
            self._inbox = Mailbox(fields, arriving, cuda_aware)
        self._requests: list[MPI.Request] = []
        self._unpacking: list[tuple[Buffer, Buffer]] | None = None  # once all is posted

    def start(self) -> None:
        """Send the borders as they are now. Until `wait`, leave the ghost cells alone."""
        if self in _in_flight:
            raise RuntimeError("the exchange has already started: call wait() first")
        packing, unpacking = [], []
        for field, outgoing, incoming in zip(
            self._fields, self._outbox.pieces, self._inbox.pieces, strict=True
        ):
            ghosts, borders = halo_views(field)
            packing += [(piece, borders[side]) for side, piece in outgoing]
            packing += [(ghosts[side], borders[opposite]) for side, opposite in self._wrapping]
            unpacking += [(ghosts[side], piece) for side, piece in incoming]
        copy_many(packing)
        self._outbox.download()
        _in_flight.add(self)
        for post, box in (self._comm.Irecv, self._inbox), (self._comm.Isend, self._outbox):
            self._requests += [post(data, rank, self._tag) for rank, data in box.messages.items()]
        self._unpacking = unpacking

    def wait(self) -> None:
        """Receive the ghost cells, into the memory that the fields had at `start`."""
        if self not in _in_flight:
            raise RuntimeError("the exchange has not started: call start() first")
        if self._unpacking is None:
            raise RuntimeError("start() failed among its messages, so the exchange cannot go on")
        while not MPI.Request.Testall(self._requests):
            pass  # Waitall would spin as well, but deaf to Ctrl-C.
        self._inbox.upload()
        copy_many(self._unpacking)
        self._requests, self._unpacking = [], None
        _in_flight.remove(self)

    def run(self) -> None:
        """`start`, and then `wait`."""
        self.start()
        self.wait()


class _Channels(NamedTuple):
    comm: MPI.Cartcomm
    tags: Iterator[int]


def _create_channels_key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, channels: channels.comm.Free())


_channels_key = cache(_create_channels_key)  # MPI may not be initialised at import.


def _private_channel(comm: MPI.Cartcomm) -> tuple[MPI.Cartcomm, int]:
    """A communicator and a tag that no other message has.

    Communicators are scarce and can only be freed collectively, so all exchanges on `comm` share
    one duplicate, which is freed with it.
    """
    channels = comm.Get_attr(_channels_key())
    if not isinstance(channels, _Channels):
        channels = _Channels(comm.Dup(), itertools.count())
        comm.Set_attr(_channels_key(), channels)
    return channels.comm, next(channels.tags) % _TAGS


@contextmanager
def _failing_together(comm: MPI.Cartcomm) -> Iterator[None]:
    """Raises on every rank if the block does on any, so that none is left waiting."""
    try:
        yield
    except Exception as error:
        comm.allgather(str(error) or type(error).__name__)
        raise
    for rank, failure in enumerate(comm.allgather(None)):
        if failure:
            raise ValueError(f"rank {rank} could not set up the exchange: {failure}")


def _check_fields(fields: Sequence[Field], ndim: int) -> None:
    if not fields:
        raise TypeError("an exchange needs at least one Field")
    for index, field in enumerate(fields):
        if not isinstance(field, Field):
            raise TypeError(f"field {index} must be a Field, not {type(field).__name__}")
        if len(field.shape) != ndim:
            raise ValueError(f"field {index} has shape {field.shape}, but the grid has {ndim} axes")


def _neighbours(comm: MPI.Cartcomm, directions: Sequence[Direction]) -> dict[int, list[Direction]]:
    """The directions in which each neighbour lies."""
    dims, periods, here = comm.Get_topo()
    neighbours = defaultdict(list)
    for direction in directions:
        there = np.add(here, direction)
        there = np.where(periods, there % dims, there)
        if np.all((there >= 0) & (there < dims)):
            neighbours[comm.Get_cart_rank(there.tolist())].append(direction)
    return neighbours


def _check_neighbours(
    geometries: list[list[Geometry]], rank: int, neighbours: dict[int, list[Direction]]
) -> None:
    for neighbour, directions in neighbours.items():
        ours, theirs = geometries[rank], geometries[neighbour]
        ranks = f"ranks {rank} and {neighbour}"
        if len(ours) != len(theirs):
            raise ValueError(f"{ranks} pass {len(ours)} and {len(theirs)} fields")
        for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            for direction in directions:
                if mismatch := _find_mismatch(our, their, direction):
                    raise ValueError(f"on {ranks}, field {index} {mismatch}")


def _find_mismatch(ours: Geometry, theirs: Geometry, direction: Direction) -> str | None:
    crossed = np.not_equal(direction, 0)
    if np.less(ours.shape, ours.ghost)[crossed].any():
        return f"of shape {ours.shape} is too thin to fill ghosts of widths {ours.ghost}"
    # Along the axes that separate two ranks, their extents are their own affair.
    if np.equal(ours.shape, theirs.shape)[~crossed].all():
        theirs = theirs._replace(shape=ours.shape)
    difference = describe_difference(ours, theirs)
    return difference and f"differs in {difference}"
