"""Memory lives as long as its last view or export, and no call leaks a reference."""

import contextlib
import sys

import numpy as np
import pytest
from support import HOST_VISIBLE_KINDS, assert_identical, random_array

import gpubuf as gb

SHAPE = (40, 50)


def overwrite_released_memory(kind):
    """Reuses whatever blocks of SHAPE are free, both before and after they leave the caches."""
    for _ in range(2):
        claimed = [gb.zeros(SHAPE, "i4", kind=kind) for _ in range(4)]
        del claimed
        gb.trim()


@pytest.mark.parametrize(
    "take",
    [
        pytest.param(lambda array: array[3:, ::2], id="slice"),
        pytest.param(lambda array: array.T, id="T"),
        pytest.param(lambda array: array.reshape(-1), id="reshape"),
        pytest.param(lambda array: array.view("u1"), id="view"),
        pytest.param(lambda array: next(iter(array)), id="iterator"),
    ],
)
def test_a_view_outlives_its_parent(kind, take):
    values = random_array(SHAPE, "i4")
    view = take(gb.from_numpy(values, kind=kind))
    overwrite_released_memory(kind)
    assert_identical(view, take(values))


@pytest.mark.parametrize("kind", ["mapped", "managed"])
def test_a_device_view_outlives_its_parent(kind):
    values = random_array(SHAPE, "i4")
    view = gb.from_numpy(values, kind=kind).device_view()
    overwrite_released_memory(kind)
    assert_identical(view, values)


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
@pytest.mark.parametrize(
    "export",
    [memoryview, np.asarray, gb.Buffer.__array__, lambda buffer: np.ndarray(SHAPE, "i4", buffer)],
    ids=["memoryview", "asarray", "__array__", "ndarray"],
)
def test_an_export_outlives_its_buffer(kind, export):
    values = random_array(SHAPE, "i4")
    exported = export(gb.from_numpy(values, kind=kind))
    overwrite_released_memory(kind)
    assert_identical(np.asarray(exported), values)


def test_a_mapped_array_outlives_its_block_and_its_buffer(kind):
    values = random_array(SHAPE, "i4")
    with gb.from_numpy(values, kind=kind).map() as mapped:
        overwrite_released_memory(kind)
    overwrite_released_memory(kind)
    assert_identical(mapped, values)


def test_a_long_chain_of_views_is_released_without_recursion():
    view = gb.full(200_001, 7, "u1")
    for _ in range(200_000):
        view = view[1:]
    assert view.item() == 7
    del view


def use_map(buffer, mode):
    with buffer.map(mode):
        pass


CALLS = {
    "empty": lambda buffer, array, label: gb.empty(3, array.dtype, label=label),
    "empty_like": lambda buffer, array, label: gb.empty_like(buffer, label=label),
    "full": lambda buffer, array, label: gb.full(array.shape, array),
    "from_numpy": lambda buffer, array, label: gb.from_numpy(array, array.dtype, label=label),
    "stack": lambda buffer, array, label: gb.stack([array, buffer], label=label),
    "Buffer.copy": lambda buffer, array, label: buffer.copy(label=label),
    "attributes": lambda buffer, array, label: (buffer.dtype, buffer.label, repr(buffer)),
    "views": lambda buffer, array, label: buffer[1:].T.reshape(-1).view(array.dtype),
    "iteration": lambda buffer, array, label: list(buffer),
    "copy": lambda buffer, array, label: (gb.copy(buffer, array), gb.copy(array, buffer)),
    "copy_many": lambda buffer, array, label: gb.copy_many([(buffer, array), (array, buffer)]),
    "memoryview operand": lambda buffer, array, label: gb.copy(buffer, memoryview(array)),
    "assignment": lambda buffer, array, label: buffer.__setitem__(..., array),
    "fill": lambda buffer, array, label: buffer.fill(array[0]),
    "explain": lambda buffer, array, label: gb.explain(buffer, array),
    "to_numpy": lambda buffer, array, label: (buffer.to_numpy(), buffer.to_numpy(array)),
    "item": lambda buffer, array, label: buffer[0].item(),
    "array": lambda buffer, array, label: buffer.__array__(copy=True),
    "map": lambda buffer, array, label: (use_map(buffer, "r"), use_map(buffer, "rw")),
    "unused map": lambda buffer, array, label: buffer.map(),
}
FAILING_CALLS = {
    "placement": lambda buffer, array, label: gb.from_numpy(array, label=label, align=3),
    "shapes": lambda buffer, array, label: gb.copy(buffer[1:], array),
    "casting": lambda buffer, array, label: gb.copy(np.empty(4), buffer),
    "copy_many": lambda buffer, array, label: gb.copy_many([(buffer, array), (array, buffer[1:])]),
    "stack": lambda buffer, array, label: gb.stack([array, buffer, array[1:]], label=label),
    "out": lambda buffer, array, label: buffer[1:].to_numpy(array),
    "view": lambda buffer, array, label: buffer[::2].view("u1"),
}


@pytest.mark.parametrize("kind", ["device", "pinned"])
@pytest.mark.parametrize(
    ("call", "fails"),
    [pytest.param(call, False, id=name) for name, call in CALLS.items()]
    + [pytest.param(call, True, id=f"bad {name}") for name, call in FAILING_CALLS.items()],
)
def test_reference_counts_return_to_where_they_were(kind, call, fails):
    # Objects that nothing else refers to, so that their counts move only through these calls.
    dtype = np.dtype([("x", "i4"), ("y", "f4")])
    label = "-".join(["unique", kind])
    array = np.zeros(4, dtype)
    buffer = gb.from_numpy(array, dtype, kind=kind, label=label)

    def counts_after_a_call():
        with pytest.raises((TypeError, ValueError)) if fails else contextlib.nullcontext():
            call(buffer, array, label)
        return [sys.getrefcount(watched) for watched in (buffer, array, dtype, label)]

    assert counts_after_a_call() == counts_after_a_call()
