"""`allocations`: what is listed, in which order, and what holds a reference."""

import gc

import numpy as np
import pytest
from accesses import KINDS, SIZE, each_pending, start_copy
from ledger import allocate, in_a_fresh_process, labelled
from stalling import stalled
from support import MiB

import gpubuf as gb

needs_streams = pytest.mark.backends("fake", "gpu")


def refcount_of(label):
    (allocation,) = labelled(label)
    return allocation.refcount


def test_an_allocation_is_listed_while_it_lives(kind, label):
    buffer = allocate(1001, label, kind=kind)
    assert labelled(label) == [(label, kind, buffer.device, buffer.ptr, 1001, 1)]
    del buffer
    assert labelled(label) == []


def test_the_fields_are_named(label):
    buffer = allocate(9, label)
    found = gb.find(buffer.ptr)
    assert isinstance(found, gb.Allocation)
    assert found == (found.label, found.kind, found.device, found.ptr, found.nbytes, found.refcount)


@pytest.mark.parametrize(
    ("shape", "placement", "nbytes"),
    [
        ((), {}, 4),
        ((0, 9), {}, 0),
        ((7, 100), {"pitched": True}, 7 * 512),
        ((7, 100), {"pitch": 404}, 7 * 404),
        (MiB + 1, {}, 4 * MiB + 4),
        (100, {"align": 2 * MiB, "align_offset": 4}, 400),
        (100, {"shareable": True}, 400),
    ],
    ids=str,
)
def test_nbytes_counts_the_pitch_but_no_rounding_or_alignment(label, shape, placement, nbytes):
    buffer = gb.empty(shape, "f4", label=label, **placement)
    assert [(each.ptr, each.nbytes) for each in labelled(label)] == [(buffer.ptr, nbytes)]


def test_the_largest_comes_first(label):
    buffers = [allocate(1000 + n * 3 % 5, label, kind=kind) for n, kind in enumerate(KINDS)]
    assert len(labelled(label)) == len(buffers)
    sizes = [each.nbytes for each in gb.allocations()]
    assert sizes == sorted(sizes, reverse=True)


def test_filters_by_kind_and_device(label):
    devices = [info.device for info in gb.devices()]
    buffers = [allocate(9, label, kind=kind, device=device) for kind in KINDS for device in devices]
    for kind in (None, *KINDS):
        for device in (None, *devices):
            wanted = [b for b in buffers if kind in (None, b.kind) and device in (None, b.device)]
            listed = labelled(label, kind=kind, device=device)
            assert sorted(each.ptr for each in listed) == sorted(each.ptr for each in wanted)


@pytest.mark.parametrize("function", [gb.allocations, gb.memory_stats])
@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"kind": "texture"}, ValueError),
        ({"kind": 1}, TypeError),
        ({"device": "tpu"}, ValueError),
        ({"device": 31}, gb.DeviceError),
        ({"label": "frame"}, TypeError),
    ],
    ids=str,
)
def test_bad_filters(function, arguments, error):
    with pytest.raises(error):
        function(**arguments)


def test_reused_memory_has_its_new_label_kind_and_size(label):
    allocate(1000, label, kind="pinned")
    successor = allocate(999, kind="mapped")
    assert labelled(label) == []
    assert gb.find(successor.ptr) == (None, "mapped", successor.device, successor.ptr, 999, 1)


def test_a_view_keeps_the_whole_allocation_listed(label):
    view = allocate(1000, label, kind="mapped")[500:501].device_view()
    assert labelled(label) == [(label, "mapped", view.device, view.ptr - 500, 1000, 1)]


def test_only_gpubufs_own_memory_is_listed():
    own = allocate(8 * MiB)
    before = {each.ptr for each in gb.allocations()}
    others = [
        gb.wrap(np.ones(9)),
        gb.pin(np.ones(MiB)),
        gb.from_pointer(own.ptr + 1, 9, "u1", owner=own),
    ]
    own[::2] = np.ones(4 * MiB, "u1")  # takes staging
    assert {each.ptr for each in gb.allocations()} == before
    assert [gb.find(each.ptr) for each in others[:2]] == [None, None]


def test_a_listing_keeps_no_memory_alive(label):
    buffer = allocate(9, label)
    (snapshot,) = labelled(label)
    del buffer
    assert (snapshot.refcount, labelled(label)) == (1, [])


@pytest.mark.parametrize(
    "hold",
    [lambda view: view, lambda view: view.__dlpack__(), np.asarray, np.from_dlpack, memoryview],
    ids=["view", "capsule", "asarray", "from_dlpack", "memoryview"],
)
def test_refcount_counts_views_and_exports(label, hold):
    buffer = allocate(9, label, kind="pinned")
    holders = [hold(buffer[1:]) for _ in range(3)]
    assert refcount_of(label) == 4
    del buffer
    assert refcount_of(label) == 3
    holders.clear()
    assert labelled(label) == []


@needs_streams
def test_refcount_counts_textures(label):
    buffer = allocate(9, label, align=512)
    textures = [buffer.texture() for _ in range(3)]
    assert refcount_of(label) == 4
    textures.clear()
    gb.synchronize()
    assert refcount_of(label) == 1


@needs_streams
@each_pending
def test_a_pending_copy_keeps_its_operand_listed(label, kind, how):
    dst, src, stream = allocate(SIZE), allocate(SIZE, label, kind=kind), gb.Stream()
    with stalled(stream):
        start_copy(how, dst, src, stream)
        assert refcount_of(label) > 1
        del src
        assert refcount_of(label) >= 1
    gb.synchronize()
    assert labelled(label) == []


@needs_streams
def test_the_temporary_of_an_overlapping_copy_is_labelled():
    buffer, stream = allocate(SIZE), gb.Stream()
    gb.copy(buffer, buffer[::-1])  # the first such copy may wait for the device
    with stalled(stream):
        gb.copy(buffer, buffer[::-1], stream=stream)
        (temporary,) = labelled("gpubuf temporary")
    assert (temporary.kind, temporary.nbytes) == ("device", SIZE)
    gb.synchronize()
    assert labelled("gpubuf temporary") == []


@needs_streams
def test_looking_neither_waits_nor_exposes(label):
    buffer, pending = allocate(SIZE, label), allocate(SIZE)
    with stalled(stream := gb.Stream()) as stall:
        pending.fill(1, stream=stream)
        address = labelled(label)[0].ptr
        assert gb.find(address).label == label
        assert gb.memory_stats().live_bytes >= 2 * SIZE
        assert label in gb.report(detail=True)
        del buffer
        assert allocate(SIZE).ptr == address  # exposed memory would have been set aside
        assert not stall.is_over


@in_a_fresh_process
def test_buffers_may_be_collected_while_the_list_is_built():
    gc.collect()
    garbage = [allocate(9, f"garbage {n}") for n in range(2000)]
    garbage.append(garbage)
    del garbage
    listed = gb.allocations()  # makes enough tuples to start a collection
    assert {each.label for each in listed} == {f"garbage {n}" for n in range(2000)}
    gc.collect()
    assert gb.allocations() == []
