"""The stand-in is as strict as the other tests rely on it to be."""

import ctypes
import mmap
import signal
import struct
from pathlib import Path

import fake_driver
import foreign
import numpy as np
import pytest
from foreign import call, create, status_of
from stalling import stalled

pytestmark = pytest.mark.backends("fake")

SIZE = 4096
READ_ONLY = 8
ONES = np.ones(SIZE, "u1")


@pytest.fixture
def stream():
    with foreign.on_device(), foreign.Stream() as stream:
        yield stream


@pytest.fixture
def memory(stream):
    address = create("cuMemAlloc", SIZE)
    yield address
    stream.wait()
    call("cuMemFree", address)


def test_nothing_runs_until_it_is_waited_for(stream, memory):
    stream.write(memory, ONES)
    result = stream.read(memory, SIZE)
    assert not result.any()
    stream.wait()
    assert result.all()


def test_a_read_that_is_not_ordered_after_a_write_finds_poison(stream, memory):
    stream.write(memory, ONES)
    result = foreign.Stream().read(memory, SIZE)
    call("cuCtxSynchronize")
    assert (result == 0xDB).all()


@pytest.mark.parametrize(("page_locked", "expected"), [(True, 2), (False, 1)])
def test_only_a_page_locked_source_is_read_late(stream, memory, page_locked, expected):
    with foreign.host_array("pinned", SIZE) as pinned:
        source = pinned if page_locked else np.empty(SIZE, "u1")
        source[:] = 1
        stream.call("cuMemcpyHtoDAsync", memory, source.ctypes.data, SIZE)
        source[:] = 2
        result = stream.read(memory, SIZE)
        stream.wait()
    assert (result == expected).all()


def test_a_query_is_not_ready_once_or_while_stalled(stream, memory):
    event = create("cuEventCreate", 0)

    def answers():
        stream.write(memory, ONES)
        stream.call("cuEventRecord", event)
        return [status_of("cuEventQuery", event) for _ in range(3)]

    assert answers() == [foreign.NOT_READY, 0, 0]
    with stalled(stream):
        assert answers() == [foreign.NOT_READY] * 3


def test_bad_arguments_are_refused(stream, memory):
    def upload(address, nbytes):
        return status_of("cuMemcpyHtoDAsync", address, ONES.ctypes.data, nbytes, stream.handle)

    assert status_of("cuMemAlloc", ctypes.byref(ctypes.c_uint64()), 0) == foreign.INVALID_VALUE
    assert upload(memory + 1, SIZE) == foreign.INVALID_VALUE
    with foreign.registered(ONES[: SIZE // 2]):
        assert upload(memory, SIZE) == foreign.INVALID_VALUE
    with foreign.on_device(1):
        assert upload(memory, SIZE) == foreign.INVALID_CONTEXT
    assert upload(memory, SIZE) == 0


def test_a_read_only_mapping_is_registered_only_as_such(stream):
    address = np.frombuffer(pages := mmap.mmap(-1, SIZE, prot=mmap.PROT_READ), "u1").ctypes.data
    assert status_of("cuMemHostRegister", address, len(pages), 0) == foreign.INVALID_VALUE
    call("cuMemHostRegister", address, len(pages), READ_ONLY)
    call("cuMemHostUnregister", address)


@pytest.mark.parametrize(("persistent", "expected"), [(False, [0, 2, 0]), (True, [0, 2, 2])])
def test_the_nth_call_fails(stream, persistent, expected):
    with fake_driver.failing("cuCtxSynchronize", nth=2, persistent=persistent, error=2):
        stream.wait()
        assert [status_of("cuCtxSynchronize") for _ in range(3)] == expected
    assert status_of("cuCtxSynchronize") == 0


def launch_one_word_fill(stream, address, word_bytes):
    copy_words, units = 2, 8 if word_bytes <= 4 else 4
    # A gb_walk of one thread, and its one axis.
    walk = struct.pack("=QQIII6B6x", address, 0, 1, 1, 0, copy_words, 1, 0, 0, units, word_bytes)
    arguments = ctypes.create_string_buffer(walk + struct.pack("III", 1, 1, 0), 4096)
    module = create("cuModuleLoadData", b".version 8.1")
    kernel = create("cuModuleGetFunction", module, b"gb_copy_words")
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(arguments))
    call("cuLaunchKernel", kernel, 1, 1, 1, 256, 1, 1, 0, stream.handle, parameters, None)


def touch_from_the_host(_, memory):
    foreign.bytes_at(memory, SIZE).sum()


def free_under_pending_work(stream, memory):
    stream.write(memory, ONES)
    call("cuMemFree", memory)


def copy_onto_the_source(stream, memory):
    stream.call("cuMemcpyDtoDAsync", memory + 1, memory, 2)


def store_misaligned(stream, memory):
    launch_one_word_fill(stream, memory + 4, 8)


def store_past_the_end(stream, memory):
    launch_one_word_fill(stream, memory + SIZE, 1)


def store_to_an_unconnected_peer(stream, _):
    with foreign.on_device(1):
        remote = create("cuMemAlloc", SIZE)
    launch_one_word_fill(stream, remote, 4)


def write_to_read_only_pages(stream, memory):
    call("cuMemHostRegister", ONES.ctypes.data, SIZE, READ_ONLY)
    stream.call("cuMemcpyDtoHAsync", ONES.ctypes.data, memory, SIZE)


def use_a_destroyed_stream(stream, _):
    stream.destroy()


def commit(misuse):
    with foreign.on_device(), foreign.Stream() as stream:
        misuse(stream, create("cuMemAlloc", SIZE))


@pytest.mark.parametrize(
    ("misuse", "ending", "message"),
    [
        (touch_from_the_host, signal.SIGSEGV, "touch_from_the_host"),
        (free_under_pending_work, signal.SIGABRT, "out of bounds or freed"),
        (copy_onto_the_source, signal.SIGABRT, "overlaps its source"),
        (store_misaligned, signal.SIGABRT, "misaligned access of 8 bytes"),
        (store_past_the_end, signal.SIGABRT, "out of bounds or freed"),
        (store_to_an_unconnected_peer, signal.SIGABRT, "on device 0 has no access"),
        (write_to_read_only_pages, signal.SIGABRT, "registered read-only"),
        (use_a_destroyed_stream, signal.SIGABRT, "after cuStreamDestroy"),
    ],
)
def test_misuse_ends_the_process(run_child, misuse, ending, message):
    code = f"""
        import resource, sys
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from {__name__} import commit, {misuse.__name__} as misuse
        commit(misuse)
    """
    assert message in run_child(code, status=-ending).stderr
