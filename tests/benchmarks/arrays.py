"""Operands built in a library's own memory, and the checks of what they hold."""

import itertools

import numpy as np

import gpubuf as gb

from .callers import this_caller
from .host_memory import holds
from .libraries import NumPy
from .timing import time_call

# Shared by all contenders, so that none starts on the arrays that the last one left in cache.
_turns = itertools.count()


def owner(library, array):
    """Ordinary arrays, and the peers' pinned ones, are NumPy's whoever copies them."""
    return NumPy() if isinstance(array, np.ndarray) else library


def views(library, parents, operand):
    return [owner(library, parent).view(parent, operand) for parent in parents]


def place(library, operand, values):
    """Return a parent array for `operand` that holds `values`."""
    if operand.kind == "host":
        return values
    parent = library.allocate(operand)
    owner(library, parent).write(parent, values)
    return parent


def destinations(library, memory, operand, count):
    if operand.kind == "host":
        return memory.destinations(operand, count)
    parents = [library.allocate(operand) for _ in range(count)]
    poison(library, *parents)  # First touches are not what a row measures.
    return parents


def poison(library, *parents):
    for parent in parents:
        owner(library, parent).poison(parent)
    gb.synchronize()  # A peer only queues its fill, which a copy on a side stream could overtake.


def parent_holds(library, memory, parent, operand, expected):
    """Say whether `operand`'s view of `parent` is NumPy's copy of `expected`.

    Unless `parent` is a NumPy array, this overwrites the host's destinations.
    """
    if not isinstance(parent, np.ndarray):
        (out,) = memory.destinations(operand, 1)
        NumPy().poison(out)
        library.read(parent, out)
        parent = out
    return holds(operand.view_of(parent), operand, expected)


def take_turn(*rotations):
    turn = next(_turns) if this_caller.number is None else this_caller.number
    return [arrays[turn % len(arrays)] for arrays in rotations]


class CopyArrays:
    """A library's destinations and sources for one Copy, which take turns."""

    def __init__(self, work, library, memory):
        src, dst = work.src, work.dst
        self._work, self._library, self._memory = work, library, memory
        self._values = memory.sources(src, memory.rotation(src.parent_nbytes))
        self._src_parents = [place(library, src, array) for array in self._values]
        self.srcs = views(library, self._src_parents, src)
        self._dst_parents = self.dsts = [None]
        if not work.allocates:
            count = memory.rotation(dst.parent_nbytes)
            self._dst_parents = destinations(library, memory, dst, count)
            self.dsts = views(library, self._dst_parents, dst)

    def _sources(self, takes_parent):
        return self._src_parents if takes_parent else self.srcs

    def next_pair(self, takes_parent=False):
        return take_turn(self.dsts, self._sources(takes_parent))

    def poisoned_pair(self, takes_parent=False):
        """Return a (dst, src) pair, and a function that says whether it has been copied.

        If the work allocates, that function needs the new array.
        """
        work, library, parent = self._work, self._library, self._dst_parents[0]
        src, values = take_turn(self._sources(takes_parent), self._values)
        # A new array cannot be poisoned, but a recycled one holds another turn's values.
        if not work.allocates:
            poison(library, parent)

        def arrived(new_array=None):
            result = new_array if work.allocates else parent
            return parent_holds(library, self._memory, result, work.dst, work.src.view_of(values))

        return (self.dsts[0], src), arrived

    def is_right(self, way):
        pair, arrived = self.poisoned_pair(way.takes_parent)
        return arrived(way.call(*pair))

    def sample(self, way):
        return time_call(way.call, *self.next_pair(way.takes_parent))
