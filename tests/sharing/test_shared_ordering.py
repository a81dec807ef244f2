"""Shared GPU memory follows the ordering rules on both sides, and outlives driver failures."""

import signal

import fake_driver
import foreign
import numpy as np
import peers
import pytest
from stalling import stalled, warm_up

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")

SIZE = 4096
ONES = np.ones(SIZE, "u1")


def test_share_waits_for_pending_copies(peer):
    buffer, stream = gb.zeros(SIZE, "u1", shareable=True), gb.Stream()
    with stalled(stream) as stall:
        buffer.fill(1, stream=stream)
        stall.release_after()
        handle = buffer.share()
        assert stall.is_over
    assert peer(peers.read, handle).all()


def test_share_waits_for_foreign_work_on_exposed_memory(peer):
    buffer, stream = gb.zeros(SIZE, "u1", shareable=True), foreign.Stream()
    with stalled(stream) as stall:
        stream.write(buffer.ptr, ONES)
        stall.release_after()
        handle = buffer.share()
        assert stall.is_over
    assert peer(peers.read, handle).all()


@pytest.mark.parametrize("side", ["exporter", "importer"])
def test_shared_memory_is_exposed(peer, side):
    if side == "exporter":
        buffer = gb.from_numpy(ONES, shareable=True)
        buffer.share()
    else:
        buffer = peer(peers.share_new, ONES).open()
    with stalled(foreign.Stream()) as stall:
        stall.release_after()
        assert buffer[0].item() == 1
        assert stall.is_over


def live_count():
    gb.trim()
    return gb.memory_stats().live_count


@pytest.mark.parametrize("work", ["a copy", "foreign"])
def test_an_importer_closes_only_after_its_work(peer, work):
    gb.synchronize()
    before = peer(live_count)
    opened = peer(peers.share_new, ONES).open()
    stream, seen = foreign.Stream(), gb.zeros(SIZE, "u1")
    with stalled(stream):
        if work == "foreign":
            seen = stream.read(opened.ptr, SIZE)
        else:
            gb.copy(seen, opened, stream=stream)
        del opened
        assert peer(live_count) == before + 1
    gb.synchronize()
    assert np.array(seen).all()
    assert peer(live_count) == before


def shared_in_every_way(peer):
    own = gb.from_numpy(ONES, shareable=True)
    opened = [peer(peers.share_new, ONES).open() for _ in range(2)]
    assert opened[0].ptr
    return [own, own.share(), own.share().open(), *opened]


def test_a_release_never_blocks(peer):
    doomed = shared_in_every_way(peer)
    with stalled(foreign.Stream()) as stall:
        doomed.clear()
        assert not stall.is_over
    gb.synchronize()


def test_a_release_does_not_disturb_a_capture(peer):
    warm_up()
    gb.synchronize()
    doomed = shared_in_every_way(peer)
    with foreign.Stream() as stream:
        source = gb.from_numpy(ONES)
        address = source.ptr
        with stream.capturing():
            seen = stream.read(address, SIZE)
            doomed.clear()
            peer(peers.drop_all)  # gives the closing thread its time
    assert seen.all()


@pytest.mark.backends("fake")
class TestDriver:
    def test_a_failed_export_can_be_repeated(self, peer):
        buffer = gb.from_numpy(ONES, shareable=True)
        with fake_driver.failing("cuIpcGetMemHandle"), pytest.raises(gb.DeviceError, match="cuIpc"):
            buffer.share()
        assert peer(peers.read, buffer.share()).all()

    def test_a_failed_import_can_be_repeated_and_keeps_nothing(self, peer):
        gb.synchronize()
        before = peer(live_count)
        handle = peer(peers.share_new, ONES)
        with (
            fake_driver.failing("cuIpcOpenMemHandle"),
            pytest.raises(gb.DeviceError, match="cuIpc"),
        ):
            handle.open()
        assert peers.read(handle).all()
        del handle
        gb.synchronize()
        assert peer(live_count) == before

    def test_the_stand_in_aborts_on_a_free_under_an_importer(self):
        with peers.Peer() as exporter:
            _opened = exporter(peers.share_new, ONES).open()
            with pytest.raises(EOFError):
                exporter(free_behind_gpubufs_back)
            assert exporter.join() == -signal.SIGABRT

    def test_the_stand_in_aborts_on_use_after_the_exporter_ended(self):
        with peers.Peer() as exporter, peers.Peer() as importer:
            importer(peers.keep_open, exporter(peers.share_new, ONES))
            exporter.exit()
            with pytest.raises(EOFError):
                importer(peers.read_kept)
            assert importer.join() == -signal.SIGABRT


def free_behind_gpubufs_back():
    with foreign.on_device():
        foreign.call("cuMemFree", gb.allocations()[0].ptr)
