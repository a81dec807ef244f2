"""A stencil field: an array of cells inside a layer of ghost cells."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex, TypeAlias, Unpack

import numpy as np

from gpubuf._core import Buffer, copy, copy_many, empty, placement_of, zeros
from gpubuf._pickling import PickledByValue
from gpubuf._shapes import as_tuple

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from numpy.typing import DTypeLike, NDArray

    from gpubuf._core import _Placement, _Shape, _Stream

    _Layout: TypeAlias = Literal["planar", "interleaved"]
    _Period: TypeAlias = tuple[slice, slice]

Direction: TypeAlias = tuple[int, ...]

_DEFAULT_ALIGN = 512


class Geometry(NamedTuple):
    """All that describes a Field but its placement."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ghost: tuple[int, ...]
    components: int | None
    layout: _Layout


class Field(PickledByValue):
    """Zeroed cells of `shape`, with `ghost` more at both ends of each of its 1 to 3 axes.

    `ghost` is one width, or one for each axis. Any `components` are indexed last, and stored as
    `layout` says. See `empty` for the placement; rows are pitched, and the first interior cell of
    each is aligned.
    """

    _own_attributes = frozenset({"_storage"})

    def __init__(
        self,
        shape: _Shape,
        dtype: DTypeLike,
        *,
        ghost: _Shape = 1,
        components: SupportsIndex | None = None,
        layout: _Layout = "planar",
        **placement: Unpack[_Placement],
    ) -> None:
        self._storage = _Storage(_parse(shape, dtype, ghost, components, layout), placement)

    @property
    def shape(self) -> tuple[int, ...]:
        """The interior's extent along each space axis."""
        return self._storage.geometry.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of a cell, or of each of its components."""
        return self._storage.geometry.dtype

    @property
    def ghost_width(self) -> tuple[int, ...]:
        """The number of ghost cells at each end of each space axis."""
        return self._storage.geometry.ghost

    @property
    def components(self) -> int | None:
        """The length of the component axis, or None if there is none."""
        return self._storage.geometry.components

    @property
    def layout(self) -> _Layout:
        """How the components are stored: "planar" or "interleaved"."""
        return self._storage.geometry.layout

    @property
    def directions(self) -> tuple[Direction, ...]:
        """The 2, 8 or 26 directions of the faces, edges and corners, in ascending order."""
        return tuple(self._storage.ghosts)

    @property
    def data(self) -> Buffer:
        """A view of all cells, ghosts included."""
        return self._storage.data

    @property
    def interior(self) -> Buffer:
        """A view without the ghost cells."""
        return self._storage.interior

    def ghost(self, direction: Sequence[int]) -> Buffer:
        """A view of the ghost cells on one side; `direction` has -1, 0 or 1 for each space axis."""
        return self._storage.ghosts[self._check(direction)]

    def border(self, direction: Sequence[int]) -> Buffer:
        """A view of the interior cells that the neighbour in `direction` has as ghosts."""
        direction = self._check(direction)
        if direction not in self._storage.borders:
            raise ValueError(
                f"a Field of shape {self.shape} is thinner than its ghosts {self.ghost_width}, "
                f"so it has no border in direction {direction}"
            )
        return self._storage.borders[direction]

    def wrap_periodic(self, *, stream: _Stream = None) -> None:
        """Fill all ghost cells from the opposite side of the interior."""
        copy_many(self._storage.periodic_pairs, stream=stream)

    def swap(self, other: Field) -> None:
        """Exchange memory with a Field of the same geometry. Earlier views follow the memory."""
        if not isinstance(other, Field):
            raise TypeError(f"other must be a Field, not {type(other).__name__}")
        if difference := describe_difference(geometry_of(self), geometry_of(other)):
            raise ValueError(f"cannot swap Fields that differ in {difference}")
        self._storage, other._storage = other._storage, self._storage

    def __repr__(self) -> str:
        geometry = ", ".join(
            f"{name}={value}" for name, value in geometry_of(self)._asdict().items()
        )
        return f"<gpubuf.Field {geometry} in {self.data!r}>"

    def _restore(self, values: NDArray[Any] | Buffer) -> None:
        copy(self.data, values)

    def _take_apart(self) -> tuple[partial[Field], Buffer]:
        return partial(Field, **geometry_of(self)._asdict(), **self._storage.placement), self.data

    def _check(self, direction: Sequence[int]) -> Direction:
        steps = as_tuple(direction)
        if steps not in self._storage.ghosts:
            raise ValueError(
                f"direction must have -1, 0 or 1 for each of {len(self.shape)} axes, and not "
                f"only zeros, but is {steps}"
            )
        return steps


def geometry_of(field: Field) -> Geometry:
    return field._storage.geometry


def halo_views(field: Field) -> tuple[dict[Direction, Buffer], dict[Direction, Buffer]]:
    """The ghosts and the borders by direction, for callers that take many at a time."""
    return field._storage.ghosts, field._storage.borders


def describe_difference(ours: Geometry, theirs: Geometry) -> str | None:
    for name, our_value, their_value in zip(Geometry._fields, ours, theirs, strict=True):
        if our_value != their_value:
            return f"{name}: {our_value} and {their_value}"
    return None


def _parse(
    shape: _Shape,
    dtype: DTypeLike,
    ghost: _Shape,
    components: SupportsIndex | None,
    layout: _Layout,
) -> Geometry:
    shape = as_tuple(shape)
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise ValueError(f"shape must be 1 to 3 positive extents, not {shape}")
    widths = as_tuple(ghost) * (1 if isinstance(ghost, Iterable) else len(shape))
    if len(widths) != len(shape) or min(widths) < 0:
        raise ValueError(f"ghost must be one width from 0 up, or {len(shape)} such, not {ghost}")
    count = None if components is None else operator.index(components)
    if count is not None and count < 1:
        raise ValueError(f"components must be positive, or None, not {components}")
    if layout not in ("planar", "interleaved"):
        raise ValueError(f"layout must be 'planar' or 'interleaved', not {layout!r}")
    items = empty(0, dtype, kind="host")
    if items.ndim > 1:
        raise TypeError(f"dtype {np.dtype(dtype)} has axes of its own: pass components instead")
    # Without components, the two layouts are the same.
    return Geometry(
        shape,
        items.dtype,
        widths,
        count,
        "interleaved" if count and layout != "planar" else "planar",
    )


class _Storage:
    """A Field's memory and the views of it, which `swap` exchanges as one."""

    def __init__(self, geometry: Geometry, placement: _Placement) -> None:
        self.geometry = geometry
        self.data, self.placement = _allocate(geometry, placement)
        axes = list(zip(geometry.shape, geometry.ghost, strict=True))
        self.ghosts = self._by_direction([_ghost_ranges(*axis) for axis in axes])
        self.borders = self._by_direction([_border_ranges(*axis) for axis in axes])
        self.interior = self.data[tuple(_ghost_ranges(*axis)[0] for axis in axes)]

    @cached_property
    def periodic_pairs(self) -> list[tuple[Buffer, Buffer]]:
        shape, _, ghost, *_ = self.geometry
        periods = [list(_periods(*axis)) for axis in zip(shape, ghost, strict=True)]
        on_gpu = self.data.device != "cpu" and self.data.kind in ("device", "managed")
        # A GPU moves any number of boxes at once, as long as none reads what another writes.
        boxes = itertools.product(*periods) if on_gpu else _slabs(periods)
        indices = (zip(*box, strict=True) for box in boxes)
        return [(self.data[dst], self.data[src]) for dst, src in indices if dst != src]

    def _by_direction(self, ranges: list[dict[int, slice]]) -> dict[Direction, Buffer]:
        return {
            direction: self.data[tuple(map(operator.getitem, ranges, direction))]
            for direction in itertools.product(*ranges)
            if any(direction)
        }


def _ghost_ranges(extent: int, ghost: int) -> dict[int, slice]:
    end = ghost + extent
    return {-1: slice(0, ghost), 0: slice(ghost, end), 1: slice(end, end + ghost)}


def _border_ranges(extent: int, ghost: int) -> dict[int, slice]:
    end = ghost + extent
    if ghost > extent:
        return {0: slice(ghost, end)}
    return {-1: slice(ghost, 2 * ghost), 0: slice(ghost, end), 1: slice(extent, end)}


def _periods(extent: int, ghost: int) -> Iterator[_Period]:
    """Cuts an axis into images of the interior, each with the range of it that it repeats."""
    length = extent + 2 * ghost
    for origin in range(-(-ghost % extent), length, extent):
        start, end = max(origin, 0), min(origin + extent, length)
        yield slice(start, end), slice(start - origin + ghost, end - origin + ghost)


def _slabs(periods: list[list[_Period]]) -> Iterator[tuple[_Period, ...]]:
    """The fewest boxes: each takes along the ghosts of the later axes, which are filled first."""
    interior = [next(period for period in axis if period[0] == period[1]) for axis in periods]
    for axis in reversed(range(len(periods))):
        for period in periods[axis]:
            yield (*interior[:axis], period)


def _allocate(geometry: Geometry, placement: _Placement) -> tuple[Buffer, _Placement]:
    """Return the view of all cells, and the keywords that would place another Field like it."""
    for keyword in ("pitch_axis", "align_offset"):
        if placement.get(keyword) is not None:
            raise TypeError(f"a Field works out its own {keyword}")
    shape, dtype, ghost, components, layout = geometry
    fortran = placement.get("order") == "F"
    space = sorted(range(len(shape)), reverse=fortran)
    component = [len(shape)] if components else []
    cell = component if layout == "interleaved" else []
    slowest_first = space + cell if cell else component + space
    extents = [n + 2 * width for n, width in zip(shape, ghost, strict=True)] + [components or 1]

    given_align = placement.get("align")
    align = _DEFAULT_ALIGN if given_align is None else operator.index(given_align)
    ghost_bytes = ghost[space[-1]] * dtype.itemsize * (extents[-1] if cell else 1)
    # The leading axis of length 1 gives even a single row a pitch axis.
    keywords: _Placement = {
        "pitched": True,
        **placement,
        "order": None if fortran else placement.get("order"),
        "pitch_axis": slowest_first.index(space[-1]),
        "align": align,
        "align_offset": ghost_bytes % max(align, 1),
    }
    memory = zeros([1, *(extents[axis] for axis in slowest_first)], dtype, **keywords)

    alike = placement_of(memory)
    alike["order"] = "F" if fortran else "C"
    del alike["pitch_axis"], alike["align_offset"]
    return memory[0].transpose(np.argsort(slowest_first).tolist()), alike
