"""grid_for: rounding, the order of the axes, folding, and CUDA's limits."""

import numpy as np
import pytest

import gpubuf as gb

MOST_X, MOST_Y_OR_Z = 2**31 - 1, 2**16 - 1


@pytest.mark.parametrize(
    ("shape", "block", "plain", "folded"),
    [
        ((), (), (1, 1, 1), (1, 1, 1)),
        (256, 256, (1, 1, 1), (1, 1, 1)),
        (np.int64(257), [256], (2, 1, 1), (2, 1, 1)),
        ((100, 70), (8, 32), (3, 13, 1), (3, 13, 1)),
        (np.array([9, 100, 70]), (2, 8, 32), (3, 13, 5), (15, 13, 1)),
        ((9, 0, 0), (2, 8, 32), (1, 1, 5), (5, 1, 1)),
        (2**60 + 1, 2**30, (2**30 + 1, 1, 1), (2**30 + 1, 1, 1)),
        ((MOST_Y_OR_Z, MOST_X), (1, 1), (MOST_X, MOST_Y_OR_Z, 1), (MOST_X, MOST_Y_OR_Z, 1)),
    ],
)
def test_the_grid_covers_the_shape(shape, block, plain, folded):
    assert gb.grid_for(shape, block) == plain
    assert gb.grid_for(shape, block, fold=True) == folded


def test_a_grid_that_is_too_deep_is_told_to_fold():
    assert gb.grid_for((MOST_Y_OR_Z, 1, 2), (1, 1, 1)) == (2, 1, MOST_Y_OR_Z)
    with pytest.raises(ValueError, match="fold=True"):
        gb.grid_for((MOST_Y_OR_Z + 1, 1, 2), (1, 1, 1))
    assert gb.grid_for((MOST_Y_OR_Z + 1, 1, 2), (1, 1, 1), fold=True) == (2**17, 1, 1)


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, MOST_X + 1), (1, MOST_Y_OR_Z + 1, 1), (2**16, 1, 2**15)])
def test_a_grid_that_no_fold_can_save_is_not_told_to(shape, fold):
    with pytest.raises(ValueError, match=r"exceeds CUDA's limits.*larger blocks"):
        gb.grid_for(shape, (1, 1, 1), fold=fold)


@pytest.mark.parametrize(
    ("shape", "block", "error"),
    [
        ((4, 4), 4, ValueError),
        ((4,) * 4, (1,) * 4, ValueError),
        (-1, 4, ValueError),
        (4, 0, ValueError),
        (4.0, 4, TypeError),
        (4, [4.0], TypeError),
    ],
)
def test_bad_shapes_are_refused(shape, block, error):
    with pytest.raises(error):
        gb.grid_for(shape, block)
