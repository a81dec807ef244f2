"""The launches that both the host's imitation of a kernel and a real one have to get right."""

import numpy as np
import pytest
from support import Twin

import gpubuf as gb

each_launch = pytest.mark.parametrize(
    ("shape", "block", "fold"),
    [
        *(
            (shape, block, fold)
            for shape, block in [
                ((), ()),
                ((1000,), (96,)),
                ((16, 64), (8, 32)),
                ((37, 75), (8, 32)),
                ((7, 11, 45), (2, 4, 16)),
                ((5, 3, 0), (2, 4, 16)),
            ]
            for fold in (False, True)
        ),
        ((70_001, 1, 3), (1, 1, 2), True),  # too deep for a plain grid
    ],
    ids=str,
)


def check_addition(launch, shape, block, fold, kind):
    """`launch(grid, block, dst, src)` has to add each float32 of one box to the other, once."""
    # The margin shows a stray write, and the source runs backwards along axes in another order.
    padded = Twin.random(tuple(extent + 2 for extent in shape), "f4", kind, pitched=True, align=32)
    dst = padded[(np.s_[1:-1],) * len(shape) + (...,)]
    src = Twin.random(shape[::-1], "f4", kind).transpose()[(np.s_[::-1],) * len(shape) + (...,)]
    threads = (*block[::-1], 1, 1, 1)[:3]
    launch(gb.grid_for(shape, block, fold=fold), threads, dst.actual.box, src.actual.box)
    dst.model[...] += src.model
    dst.check()
