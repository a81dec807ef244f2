"""The work that involves files."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .arrays import destinations, parent_holds
from .ceilings import LINK_UP
from .operands import Operand
from .timing import time_call
from .work import Trial, Work


@dataclass(frozen=True)
class Load(Work):
    """Load a .npy file of `array`, just written and so in the page cache, onto the device."""

    array: Operand

    @property
    def loaded(self):
        return replace(self.array, kind="device")

    @property
    def operands(self):
        return (self.array, self.loaded)

    @property
    def nbytes(self):
        return self.array.nbytes

    @property
    def traffic(self):
        return {LINK_UP: self.nbytes}

    def trials(self, library, memory):
        ways = list(library.loading_ways())
        if not ways:
            return
        (values,) = memory.sources(self.array, 1)

        def is_right(load):
            # Poisoned and released, or the result could recycle the last contender's values.
            destinations(library, memory, self.loaded, 1)
            return parent_holds(library, memory, load(), self.loaded, values)

        with TemporaryDirectory() as folder:
            path = Path(folder, "array.npy")
            np.save(path, values)
            for way in ways:
                load = partial(way.call, path)
                yield Trial(way, partial(is_right, load), partial(time_call, load))
