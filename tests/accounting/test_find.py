"""`find`: from any address to the allocation that holds it."""

import random

import numpy as np
import pytest
from accesses import KINDS
from ledger import allocate, labelled
from support import MiB

import gpubuf as gb


@pytest.mark.parametrize("nbytes", [1, 1001, 3 * MiB + 1])
@pytest.mark.parametrize("placement", [{}, {"align": 4096, "align_offset": 8}], ids=str)
def test_exactly_the_allocations_bytes_are_found(kind, label, nbytes, placement):
    buffer = allocate(nbytes, label, kind=kind, **placement)
    (allocation,) = labelled(label)
    for offset in (0, nbytes // 2, nbytes - 1):
        assert gb.find(buffer.ptr + offset) == allocation
    assert gb.find(buffer.ptr - 1) != allocation
    assert gb.find(buffer.ptr + nbytes) is None


def test_the_padding_of_a_row_is_found(label):
    buffer = allocate((3, 5), label, pitched=True)
    assert gb.find(buffer.ptr + 100).label == label


def test_an_empty_allocation_holds_no_address():
    buffer = allocate(0)
    assert gb.find(buffer.ptr) is None


def test_released_memory_is_not_found(kind):
    address = allocate(1000, kind=kind).ptr
    assert gb.find(address) is None
    gb.trim()
    assert gb.find(address) is None


@pytest.mark.parametrize("address", [0, 1, -1, 2**63, 2**64 - 1, 2**64, -(2**200), 2**200])
def test_any_integer_may_be_asked_about(address):
    assert gb.find(address) is None


def test_an_address_does_not_wrap_around(label):
    buffer = allocate(9, label)
    assert gb.find(np.uint64(buffer.ptr)).label == label
    assert [gb.find(buffer.ptr + wrap) for wrap in (2**64, -(2**64))] == [None, None]


@pytest.mark.parametrize("address", [None, 1.0, "0x10"])
def test_only_integers_are_addresses(address):
    with pytest.raises(TypeError):
        gb.find(address)


@pytest.mark.backends("fake")
@pytest.mark.isolated(FAKE_CUDA_ALIAS_REGISTERED=1)
def test_mapped_memory_is_found_by_both_of_its_addresses():
    buffer = allocate(64 * MiB - 1, "twice", kind="mapped")
    addresses = {buffer.ptr, np.asarray(buffer).ctypes.data}
    assert len(addresses) == 2
    (allocation,) = gb.allocations()
    assert allocation.ptr == buffer.ptr
    for address in addresses:
        assert gb.find(address) == gb.find(address + buffer.nbytes - 1) == allocation
        assert gb.find(address + buffer.nbytes) is None
    del buffer
    assert [gb.find(address) for address in addresses] == [None, None]


def test_the_answer_follows_allocations_and_releases():
    chance, live, addresses = random.Random(0), {}, set()
    for step in range(1000):
        if live and chance.random() < 0.45:
            del live[chance.choice(list(live))]
        else:
            size, kind = chance.choice([1, 256, 300, 5000]), chance.choice(KINDS)
            buffer = allocate(size, f"step {step}", kind=kind)
            live[buffer.ptr] = buffer
            addresses.add(buffer.ptr)
            del buffer
        if step % 100 == 0:
            gb.synchronize()  # so that addresses come round again
        for address in chance.sample(sorted(addresses), min(len(addresses), 5)):
            found = gb.find(address)
            assert (found and found.label) == (live[address].label if address in live else None)


def test_among_100_000_live_allocations():
    buffers = [allocate(1 + n % 250, str(n), kind="host") for n in range(100_000)]
    last_bytes = [buffer.ptr + buffer.nbytes - 1 for buffer in buffers]
    labels = [buffer.label for buffer in buffers]
    assert [gb.find(address).label for address in last_bytes] == labels
    assert not any(gb.find(address + 1) for address in last_bytes)
    del buffers[::2]
    assert not any(map(gb.find, last_bytes[::2]))
    assert [gb.find(address).label for address in last_bytes[1::2]] == labels[1::2]
