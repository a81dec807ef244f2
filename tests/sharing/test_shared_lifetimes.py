"""Shared memory lasts while any process has a Buffer or a handle of it, or a pickle is unloaded."""

import os
import pickle
import resource
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import fake_driver
import numpy as np
import peers
import pytest
from forking import run_forked
from peers import TIME_LIMIT_SECONDS, Peer
from support import MiB

import gpubuf as gb

LABEL = "shared by a test"
COUNT = 1000
ENDINGS = pytest.mark.parametrize("end", [Peer.exit, Peer.kill], ids=["exit", "kill"])


def sevens(**placement):
    return gb.full(COUNT, 7, shareable=True, label=LABEL, **placement)


def live_count():
    """Reclaims nothing."""
    return sum(allocation.label == LABEL for allocation in gb.allocations())


def is_kept():
    gb.trim()
    return live_count() > 0


def try_to_reuse():
    gb.trim()
    return [gb.zeros(COUNT, int, shareable=True) for _ in range(4)]


@pytest.fixture(autouse=True)
def nothing_is_left(peer):
    yield
    peer(peers.drop_all)
    assert not is_kept()


def test_memory_that_nobody_holds_goes_at_once():
    buffer = sevens()
    handle = buffer.share()
    opened = handle.open()
    del buffer, handle
    try_to_reuse()
    assert (opened.to_numpy() == 7).all()
    del opened
    assert live_count() == 0


def test_a_handle_keeps_the_memory():
    handle = sevens().share()
    try_to_reuse()
    assert (peers.read(handle) == 7).all()
    del handle
    assert live_count() == 0


def read_pickled(data):
    return peers.read(pickle.loads(data))


def test_each_pickle_keeps_it_until_loaded(peer):
    handle = sevens().share()
    pickles = [pickle.dumps(handle) for _ in range(3)]
    del handle
    for data in pickles:
        try_to_reuse()
        assert (peer(read_pickled, data) == 7).all()
        peer(peers.drop_all)
    assert not is_kept()


def test_a_pickle_may_be_loaded_again_while_the_memory_lasts(peer):
    buffer = sevens()
    data = pickle.dumps(buffer.share())
    for _ in range(3):
        assert (peer(read_pickled, data) == 7).all()
    later = pickle.dumps(buffer.share())
    del buffer
    peer(peers.drop_all)
    assert is_kept()
    assert (read_pickled(later) == 7).all()


@pytest.mark.parametrize("reclaimed", [False, True])
def test_a_handle_of_released_memory_loads_but_does_not_open(peer, reclaimed):
    data = pickle.dumps(sevens().share())
    peer(read_pickled, data)
    peer(peers.drop_all)
    successors = try_to_reuse() if reclaimed else []
    _handles = [buffer.share() for buffer in successors]
    stale = pickle.loads(data)
    for attempt in (stale.open, lambda: peer(peers.read, stale)):
        with pytest.raises(ValueError, match="has been released"):
            attempt()


def test_an_importers_handle_keeps_it(peer):
    peer(peers.keep, sevens().share())
    assert is_kept()


def test_an_importers_buffer_keeps_it_and_may_share_it_back(peer):
    peer(peers.keep_open, sevens().share())
    _successors = try_to_reuse()
    assert (peer(peers.read_kept) == 7).all()
    back = peer(peers.share_kept).open()
    peer(peers.drop_all)
    assert is_kept()
    assert (back.to_numpy() == 7).all()


@pytest.mark.parametrize(
    "reclaim",
    [gb.trim, gb.synchronize, lambda: gb.empty(300 * MiB, "u1")],
    ids=["trim", "synchronize", "allocation"],
)
def test_later_calls_reclaim_it(peer, reclaim):
    peer(peers.keep_open, sevens().share())
    peer(peers.drop_all)
    assert live_count() == 1
    reclaim()
    assert live_count() == 0


def drop_only():
    peers.kept.clear()


def test_an_idle_importer_lets_go_of_what_it_dropped(peer):
    peer(peers.keep_open, sevens().share())
    peer(peers.read_kept)
    peer(drop_only)
    deadline = time.monotonic() + TIME_LIMIT_SECONDS
    while is_kept():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def lend_and_drop(handle):
    assert handle.open().ptr


@pytest.mark.parametrize("consume", [peers.read, lend_and_drop])
def test_a_stream_of_buffers_stays_bounded(peer, consume):
    for _ in range(20):  # more than an allocation asks about
        peer(peers.keep_open, gb.zeros(1, shareable=True).share())
    for _ in range(200):
        peer(consume, sevens().share())
    assert live_count() < 50


def test_what_an_importer_let_go_of_makes_room_under_a_limit(peer):
    gb.trim()
    room = gb.memory_stats().live_bytes + 12 * MiB
    gb.configure(device_limit=room)
    try:
        peer(peers.keep_open, gb.empty(8 * MiB, "u1", shareable=True, label=LABEL).share())
        with pytest.raises(gb.OutOfMemoryError, match=LABEL):
            gb.empty(8 * MiB, "u1")
        peer(peers.drop_all)
        assert gb.empty(8 * MiB, "u1").nbytes == 8 * MiB
    finally:
        gb.configure(device_limit=None)


def shared_host_bytes():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # that of the listing itself
            if "memfd:gpubuf" in str(descriptor.readlink()):
                return descriptor.stat().st_blocks * 512
    return 0


@pytest.mark.backends("cpu", "fake")
def test_the_system_gets_it_back(peer, backend):
    def held_bytes():
        gb.trim()
        return fake_driver.held_bytes("device") if backend == "fake" else shared_host_bytes()

    _bystander = sevens()
    before = held_bytes()
    peer(peers.keep_open, gb.zeros(8 * MiB, "u1", shareable=True).share())
    assert held_bytes() >= before + 8 * MiB
    peer(peers.drop_all)
    assert held_bytes() == before


@ENDINGS
def test_an_importer_that_ends_lets_go(end):
    with Peer() as importer:
        importer(peers.keep_open, sevens().share())
        importer(peers.keep, sevens().share())
        gb.trim()
        assert live_count() == 2
        end(importer)
        assert not is_kept()


def share_on(device):
    return gb.full(COUNT, 7, device=device, shareable=True).share()


@ENDINGS
def test_an_exporter_that_ends_leaves_only_open_cpu_buffers(end):
    with Peer() as exporter:
        handles = [exporter(share_on, device) for device in (None, "cpu")]
        on_default_device, on_cpu = (handle.open() for handle in handles)
        assert on_default_device[0].item() == 7
        end(exporter)
    for handle in handles + pickle.loads(pickle.dumps(handles)):
        with pytest.raises(ValueError, match="has ended"):
            handle.open()
    assert (on_cpu.to_numpy() == 7).all()
    del on_default_device
    gb.synchronize()
    assert sevens()[0].item() == 7


def share_many(count, descriptors):
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    return [gb.full(1, value, device="cpu", shareable=True).share() for value in range(count)]


@pytest.mark.backends("cpu")
def test_many_buffers_need_few_descriptors():
    with Peer() as exporter:
        before = len(list(Path("/proc/self/fd").iterdir()))
        buffers = [handle.open() for handle in exporter(share_many, 2000, 32)]
        assert len(list(Path("/proc/self/fd").iterdir())) == before
    assert [buffer.item() for buffer in buffers] == list(range(2000))


@contextmanager
def forked_bystander(check=lambda: True):
    """A forked child that waits out the block, and then has to find `check` true."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        passed = False
        try:
            signal.alarm(TIME_LIMIT_SECONDS)
            os.read(reader, 1)
            passed = check()
        finally:
            os._exit(0 if passed else 1)
    try:
        yield
    finally:
        os.write(writer, b".")
        assert os.waitpid(child, 0)[1] == 0
        os.close(reader)
        os.close(writer)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
class TestFork:
    def test_a_child_keeps_the_cpu_memory_that_it_inherits(self):
        buffers = [sevens(device="cpu")]
        with forked_bystander(lambda: (buffers[0].to_numpy() == 7).all()):
            buffers.clear()
            assert is_kept()

    def test_a_child_shares_what_it_inherits_but_not_what_it_allocates(self):
        def replace():
            buffers.pop().share().open()[0] = 1
            return gb.zeros(COUNT, int, device="cpu", shareable=True).share().open()[0].item() == 0

        buffers = [sevens(device="cpu")]
        assert run_forked(replace)
        assert buffers[0][:2].to_numpy().tolist() == [1, 7]

    @pytest.mark.backends("fake", "gpu")
    def test_a_child_does_not_keep_gpu_memory(self, peer):
        def refuses_and_drops():
            for attempt in (inherited[0].share, inherited[1].share, inherited[2].open):
                with pytest.raises((gb.DeviceError, ValueError), match=r"fork|released"):
                    attempt()
            inherited.clear()
            return True

        inherited = [sevens(), peer(peers.share_new, np.ones(3)).open()]
        inherited.append(inherited[0].share())
        assert run_forked(refuses_and_drops)
        with forked_bystander():
            inherited.clear()
            assert not is_kept()
