"""A ghost exchange between MPI ranks, which halo_ranks.py runs at this module's bidding."""

import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ranks

from .libraries import EXPERT, OURS, PLAIN, Way
from .operands import Operand
from .work import Trial, Work

_TIERS = {"gpubuf": [OURS], "CuPy": [PLAIN, EXPERT]}


@dataclass(frozen=True)
class Halo(Work):
    """Fill one layer of ghosts in all 26 directions, on a periodic grid of `count` ranks."""

    count: int
    interior: Operand  # of each rank

    @property
    def operands(self):
        return (self.interior,)

    def contenders(self, libraries):
        return [library for library in libraries if library.name in _TIERS]

    def trials(self, library, memory):
        program = Path(__file__).with_name("halo_ranks.py")
        command = ranks.command(self.count, program, self.interior.dtype, *self.interior.shape)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as grid:

            def ask(action, tier):
                print(action, tier, file=grid.stdin, flush=True)
                return float(grid.stdout.readline())

            for tier in _TIERS[library.name]:
                way = Way(tier, tier, program.name)
                yield Trial(way, partial(ask, "check", tier), partial(ask, "time", tier))
