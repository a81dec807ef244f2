"""An OutOfMemoryError says what was asked for, what stood in the way, and who holds the memory."""

import re

import pytest
from ledger import AWKWARD_LABELS, HOPELESS_BYTES, allocate, in_a_fresh_process, refusal_of
from support import MiB

import gpubuf as gb


def test_it_names_the_request_and_what_is_free(kind):
    message = refusal_of(HOPELESS_BYTES, kind=kind)
    assert f"1.00 PiB of {kind} memory on {allocate(1, kind=kind).device}" in message
    assert re.search(r"\d [KMGT]iB free", message)


@in_a_fresh_process
@pytest.mark.parametrize(("kind", "name"), [("device", "device_limit"), ("pinned", "pinned_limit")])
def test_it_names_the_limit_and_the_three_largest_labels(kind, name):
    sizes = [("fourth", 1), ("second", 5), ("first", 3), ("third", 2), ("first", 3)]
    buffers = [allocate(nbytes * MiB, label, kind=kind) for label, nbytes in sizes]
    allocate(9 * MiB, "released", kind=kind)
    gb.configure(**{name: sum(buffer.nbytes for buffer in buffers) + MiB})
    message = refusal_of(7 * MiB, kind=kind)
    assert f"7.00 MiB of {kind} memory" in message
    assert re.search(rf"{name}\D*15.00 MiB", message)
    assert re.findall(r"'(\w+)'\D*(\d+).00 MiB", message) == [
        ("first", "6"),
        ("second", "5"),
        ("third", "2"),
    ]


@pytest.mark.backends("fake")
@pytest.mark.isolated(FAKE_CUDA_DEVICE_MIB=200)
def test_it_names_only_those_who_hold_the_memory_that_ran_out():
    held = [
        allocate(128 * MiB, "hog"),
        allocate(160 * MiB, "on another GPU", device=1),
        allocate(160 * MiB, "on the host", kind="host"),
    ]
    message = refusal_of(128 * MiB)
    assert "72.00 MiB free" in message
    assert [buffer.label for buffer in held if buffer.label in message] == ["hog"]


@in_a_fresh_process
def test_no_label_breaks_the_message_or_crowds_out_another():
    for text in AWKWARD_LABELS.values():
        held = [allocate(3000, text), allocate(2000, text + "2"), allocate(1000, "the last")]
        message = refusal_of(HOPELESS_BYTES)
        assert message.isprintable()
        assert repr(held[-1].label) in message
