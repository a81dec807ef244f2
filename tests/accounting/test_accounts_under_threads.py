"""The accounts stay whole while threads allocate and release, and across a fork."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from accesses import KINDS
from forking import run_forked
from ledger import allocate, in_a_fresh_process, labelled
from support import KiB, MiB

import gpubuf as gb


@contextmanager
def churning():
    """Threads allocate Buffers that are labelled with their size, and copies release them."""
    stop = threading.Event()

    def churn(kind):
        values = np.ones(100 * KiB, "u1")
        while not stop.is_set():
            sizes = (100, 5000, values.size)
            futures = [
                gb.copy_async(values[:n], allocate(n, f"churn {n}", kind=kind)) for n in sizes
            ]
            futures[-1].result()
            gb.trim()

    with ThreadPoolExecutor(len(KINDS)) as threads:
        outcomes = threads.map(churn, KINDS)
        try:
            yield
        finally:
            stop.set()
    list(outcomes)
    gb.synchronize()


def counts():
    return [(stats.live_count, stats.live_bytes) for stats in map(gb.memory_stats, KINDS)]


def test_every_answer_is_consistent_and_the_accounts_balance(label):
    steady, before = allocate(9, label), counts()
    with churning():
        for _ in range(100):
            assert gb.find(steady.ptr).label == label
            assert label in gb.report(detail=True)
            for each in gb.allocations():
                assert each.refcount > 0
                if str(each.label).startswith("churn"):
                    assert each.label == f"churn {each.nbytes}"
            for stats in map(gb.memory_stats, KINDS):
                assert 0 <= stats.live_bytes <= stats.peak_bytes
                assert stats.cached_bytes >= 0
    assert counts() == before


def keeps_its_own_accounts(inherited):
    address = gb.allocations("host")[0].ptr
    assert gb.find(address).label == "inherited"
    assert "'inherited'" in gb.report(detail=True)
    before = gb.memory_stats("host").live_bytes
    inherited.clear()
    own = allocate(9, "the child's", kind="host")
    assert gb.memory_stats("host").live_bytes == before - MiB + 9
    assert gb.configure(staging_bytes=16 * MiB, threads=3)["device_limit"] == 2**40
    return labelled("inherited") == [] and gb.find(own.ptr).label == own.label


@in_a_fresh_process
def test_children_forked_while_threads_churn():
    inherited = [allocate(MiB, "inherited", kind="host")]
    settings = gb.configure(device_limit=2**40)
    with churning():
        assert all(run_forked(keeps_its_own_accounts, inherited) for _ in range(20))
    assert [each.label for each in gb.allocations()] == ["inherited"]
    assert gb.configure() == settings


@pytest.mark.backends("fake")
@pytest.mark.isolated
def test_a_forked_child_may_drop_the_parents_gpu_memory_and_textures():
    def drops_them():
        assert "'on the GPU'" in gb.report()
        held.clear()
        gb.trim()
        return labelled("on the GPU") == []

    held = [allocate(9, "on the GPU"), allocate(9, align=512).texture()]
    assert run_forked(drops_them)
    assert len(labelled("on the GPU")) == 1
