"""Prefetching and advice move managed pages about without changing what they hold."""

import numpy as np
import pytest
from support import Twin, assert_identical, check_copy

import gpubuf as gb

ADVICE = ["read_mostly", "preferred_location", "accessed_by"]
HINTS = {
    "prefetch": lambda buffer, device=None: buffer.prefetch(device),
    "advise": lambda buffer, device=None: buffer.advise("preferred_location", device),
}
each_hint = pytest.mark.parametrize("hint", HINTS.values(), ids=HINTS)


@each_hint
@pytest.mark.parametrize("index", [..., np.s_[::-2, 5:9], np.s_[:0], np.s_[3, 4]], ids=str)
def test_hints_on_any_view_for_any_device(hint, index):
    twin = Twin.random((300, 500), "i4", "managed", pitched=True)
    for device in (None, *(info.device for info in gb.devices())):
        hint(twin.actual[index], device)
        assert_identical(np.asarray(twin.actual), twin.model)


@pytest.mark.parametrize("advice", ADVICE)
@pytest.mark.parametrize("device", [None, "cpu"])
def test_copies_are_right_under_any_advice(advice, device):
    twin = Twin.random((300, 500), "i4", "managed")
    for enable in (True, False):
        twin.actual.advise(advice, device=device, enable=enable)
        twin.actual.prefetch()
        check_copy(twin[::2], Twin.random((500, 150), "i4", "device").transpose())
        check_copy(twin[1::2], Twin.random((150, 500), "i2", "numpy"))


@each_hint
@pytest.mark.parametrize("kind", ["device", "pinned", "mapped", "host"])
def test_hints_need_managed_memory(hint, kind):
    with pytest.raises(TypeError, match="managed") as caught:
        hint(gb.empty(3, kind=kind))
    assert kind in str(caught.value)


@each_hint
@pytest.mark.parametrize(
    ("device", "error"), [("tpu", ValueError), (1.5, TypeError), (99, gb.DeviceError)]
)
def test_hints_for_a_bad_device(hint, device, error):
    with pytest.raises(error):
        hint(gb.empty(3, kind="managed"), device)


def test_unknown_advice():
    with pytest.raises(ValueError, match=r"advice.*write_mostly"):
        gb.empty(3, kind="managed").advise("write_mostly")
