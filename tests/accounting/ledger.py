"""Shorthands for allocating bytes, and for looking them up in the accounts."""

import pytest

import gpubuf as gb

# More than any machine has.
HOPELESS_BYTES = 2**50

AWKWARD_LABELS = {
    "empty": "",
    "NUL": "before\0after",
    "newlines": "one\ntwo\r\nthree\u2028four\x85five",
    "terminal escape": "\x1b[2J\t",
    "quotes": "'\"\\",
    "format codes": "%s %n {0}",
    "not ASCII": "größe 画像 🎞",
    "lone surrogate": "\udc80 \ud800",
    "very long": "long " * 100_000,
}


def in_a_fresh_process(test):
    """For a test that needs nothing else to be live, and would learn nothing from a real GPU."""
    return pytest.mark.isolated(pytest.mark.backends("cpu", "fake")(test))


def allocate(nbytes, label=None, **placement):
    return gb.empty(nbytes, "u1", label=label, **placement)


def labelled(label, **filters):
    return [each for each in gb.allocations(**filters) if each.label == label]


def refusal_of(nbytes, **placement):
    """The message of the OutOfMemoryError that the request has to raise."""
    with pytest.raises(gb.OutOfMemoryError) as refusal:
        allocate(nbytes, **placement)
    return str(refusal.value)
