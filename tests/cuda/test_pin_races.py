"""A pin comes or goes while another thread is inside each of the driver calls that look at it."""

import itertools

import numpy as np
import pytest
from pausing import pauses_in, pausing_environment
from support import KiB

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")

ARRAY = np.zeros(64 * KiB, "u1")


def assert_pinned_only_if_held(wraps):
    """Drops the wraps, which are all that is left to hold a pin."""
    kinds = {wrap.kind for wrap in wraps}
    gb.trim()
    assert kinds <= {"host", gb.wrap(ARRAY).kind}
    wraps.clear()
    gb.trim()


def unpin_at_each_pause_of_a_wrap():
    wraps = []
    for moment in itertools.count():
        pins = [gb.pin(ARRAY)]
        for number, _ in enumerate(pauses_in(lambda: wraps.append(gb.wrap(ARRAY)))):
            if number == moment:
                pins.clear()
                gb.trim()
        if pins:
            assert moment >= 2
            return
        assert_pinned_only_if_held(wraps)


def look_while_the_driver_pins():
    device, wraps = gb.empty_like(ARRAY), []
    as_pageable = gb.explain(device, ARRAY)
    for name in pauses_in(lambda: gb.pin(ARRAY)):
        if name == "cuMemHostRegister":
            assert gb.explain(device, ARRAY) == as_pageable
            wraps.append(gb.wrap(ARRAY))
    assert wraps
    assert_pinned_only_if_held(wraps)


@pytest.mark.parametrize("race", [unpin_at_each_pause_of_a_wrap, look_while_the_driver_pins])
def test_memory_counts_as_pinned_only_while_its_pin_is_held(run_child, race):
    run_child(f"from test_pin_races import *; {race.__name__}()", **pausing_environment())
