"""Exchanged memory is held for as long as somebody uses it, and then let go exactly once."""

import contextlib
import ctypes
import gc
import sys
import time
import weakref

import dlpack
import numpy as np
import pytest
from dlpack import LegacyProducer, Producer, TableProducer
from foreign_arrays import SHAPE, Interface, Owner, needs_driver
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb

each_version = pytest.mark.parametrize("max_version", [None, (1, 0)], ids=["legacy", "versioned"])


def is_released(watched):
    gb.synchronize()
    return watched() is None


def watched_buffer(array):
    """A Buffer, and a weak reference that lives as long as gpubuf holds its memory."""
    owner = Owner()
    return gb.from_pointer(array.ptr, SHAPE, "i4", owner=owner), weakref.ref(owner)


def delete_on_a_c_thread(tensor):
    """Calls through PyDLL hold on to the GIL, so a deleter that needs it never returns."""
    libc, thread = ctypes.PyDLL(None), ctypes.c_ulong()
    assert (
        libc.pthread_create(ctypes.byref(thread), None, tensor.deleter, ctypes.byref(tensor)) == 0
    )
    assert libc.pthread_join(thread, None) == 0


@pytest.mark.parametrize("producer_type", [Producer, LegacyProducer, TableProducer])
def test_the_deleter_is_called_once_after_the_last_view(array, producer_type):
    producer = producer_type(array)
    view = gb.wrap(producer)[1:].T
    gb.trim()
    assert producer.lent == 1
    del view
    gb.synchronize()
    assert producer.lent == 0


@each_version
def test_an_untaken_capsule_holds_the_memory_until_it_is_dropped(array, max_version):
    buffer, owner = watched_buffer(array)
    capsule = buffer.__dlpack__(max_version=max_version)
    del buffer
    assert not is_released(owner)
    del capsule
    assert is_released(owner)


@each_version
def test_each_taken_tensor_holds_the_memory_until_it_is_deleted(array, max_version):
    buffer, owner = watched_buffer(array)
    tensors = [dlpack.consume(buffer.__dlpack__(max_version=max_version)) for _ in range(2)]
    del buffer
    for tensor in tensors:
        assert not is_released(owner)
        dlpack.delete(tensor)
    assert is_released(owner)


def test_a_tensor_outlives_its_buffer(kind):
    values = random_array(SHAPE, "i4")
    imported = gb.from_dlpack(Relay(gb.from_numpy(values, kind=kind)))
    gb.trim()
    successors = [gb.zeros(SHAPE, "i4", kind=kind) for _ in range(3)]
    assert imported.ptr not in [successor.ptr for successor in successors]
    assert_identical(imported, values)


class Relay:
    """Hands on one capsule of a Buffer, and keeps no reference to the Buffer."""

    def __init__(self, buffer):
        device, capsule = buffer.__dlpack_device__(), buffer.__dlpack__(max_version=(1, 0))
        self._device, self._capsules = device, [capsule]

    def __dlpack_device__(self):
        return self._device

    def __dlpack__(self, **keywords):
        return self._capsules.pop()


@pytest.mark.isolated
def test_the_deleter_runs_on_a_c_thread_without_the_gil():
    for max_version in (None, (1, 0)):
        for kind in gb.devices()[0].kinds:
            owner = Owner()
            owner.buffer = gb.zeros(3, kind=kind)
            capsules = [
                buffer.__dlpack__(max_version=max_version)
                for buffer in (
                    gb.zeros(3, kind=kind),
                    gb.from_pointer(owner.buffer.ptr, 3, "f8", owner=owner),
                )
            ]
            watched = weakref.ref(owner)
            del owner
            for capsule in capsules:
                delete_on_a_c_thread(dlpack.consume(capsule))
            assert is_released(watched)


def test_the_deleter_runs_after_the_interpreter_has_gone(run_child):
    code = f"""
        import ctypes, runpy, sys
        sys.path.insert(0, {dlpack.__file__.rpartition("/")[0]!r})
        import dlpack
        import numpy as np
        import gpubuf as gb

        buffers = [gb.zeros(3, kind=kind) for kind in gb.devices()[0].kinds]
        buffers += [gb.wrap(np.zeros(3)), gb.pin(np.zeros(3))]
        at_c_exit = ctypes.CDLL(None)["__cxa_atexit"]
        for buffer in buffers:
            for max_version in (None, (1, 0)):
                tensor = dlpack.consume(buffer.__dlpack__(max_version=max_version))
                assert at_c_exit(tensor.deleter, ctypes.byref(tensor), None) == 0
        untaken = [buffer.__dlpack__() for buffer in buffers]
    """
    assert run_child(code).stderr == ""


def test_an_owner_is_held_by_views_and_host_views(allocate):
    buffer, owner = watched_buffer(allocate("host"))
    holders = [buffer[1:], np.asarray(buffer), memoryview(buffer), np.from_dlpack(buffer)]
    del buffer
    while holders:
        assert not is_released(owner)
        holders.pop()
    assert is_released(owner)


@pytest.mark.parametrize("protocol", ["numpy", pytest.param("interface", marks=needs_driver)])
def test_a_wrapped_object_is_held(allocate, protocol):
    source = np.zeros(3) if protocol == "numpy" else Interface(allocate("device"))
    view, watched = gb.wrap(source)[1:], weakref.ref(source)
    del source
    assert not is_released(watched)
    del view
    assert is_released(watched)


def test_a_wrapped_bytearray_cannot_move():
    data = bytearray(8)
    buffer = gb.wrap(data)
    with pytest.raises(BufferError):
        data.clear()
    del buffer
    gb.synchronize()
    data.clear()


def test_a_long_chain_of_owners_is_released_without_recursion():
    array = np.zeros(3)
    buffer, address, watched = gb.wrap(array), array.ctypes.data, weakref.ref(array)
    for _ in range(50_000):
        buffer = gb.from_pointer(address, 3, "f8", owner=buffer)
    del array, buffer
    assert is_released(watched)


QUEUED_CALLS = {
    "copy": gb.copy,
    "copy_async": gb.copy_async,
    "copy_many": lambda dst, src, stream: gb.copy_many([(dst, src)], stream=stream),
    "wraps": lambda dst, src, stream: gb.copy(gb.wrap(dst), gb.wrap(src), stream=stream),
}


@needs_driver
@pytest.mark.parametrize("call", QUEUED_CALLS.values(), ids=QUEUED_CALLS)
def test_queued_work_holds_its_foreign_operands(allocate, call):
    dst, src, stream = allocate("device"), allocate("device"), gb.Stream()
    call(Producer(src[0]), Interface(src[0]), stream=stream)
    producer, interface = Producer(dst), Interface(src)
    watched = weakref.ref(interface)
    with stalled(stream.handle):
        call(producer, interface, stream=stream)
        del interface
        gc.collect()
        assert producer.lent == 1
        assert watched() is not None
    stream.synchronize()
    assert producer.lent == 0
    assert watched() is None
    dst.model[...] = src.model
    dst.check()


CALLS = {
    "wrap": gb.wrap,
    "from_numpy": gb.from_numpy,
    "empty_like": gb.empty_like,
    "stack": lambda source: gb.stack([source, source]),
    "copy": lambda source: gb.copy(source, source),
    "copy_async": lambda source: gb.copy_async(source, 1).result(),
    "copy_many": lambda source: gb.copy_many([(source, 1), (np.empty(SHAPE), source)]),
    "explain": lambda source: gb.explain(source, source),
    "export": lambda source: gb.wrap(source).__dlpack__(),
}
FAILING_CALLS = {
    "shape": lambda source: gb.copy(source, np.zeros(7, "i4")),
    "casting": lambda source: gb.copy_async(source, 0.5),
    "stream": lambda source: gb.wrap(source, stream="fast"),
    "second pair": lambda source: gb.copy_many([(source, source), (source, None)]),
    "stack": lambda source: gb.stack([source, np.zeros(7)]),
    "placement": lambda source: gb.from_numpy(source, align=3),
    "fill": lambda source: gb.empty(3).fill(source),
}


@pytest.mark.parametrize("offer", [Producer, pytest.param(Interface, marks=needs_driver)])
@pytest.mark.parametrize(
    ("call", "fails"),
    [pytest.param(call, False, id=name) for name, call in CALLS.items()]
    + [pytest.param(call, True, id=f"bad {name}") for name, call in FAILING_CALLS.items()],
)
def test_a_call_gives_back_what_it_borrowed(allocate, nearest_kind, offer, call, fails):
    source = offer(allocate(nearest_kind))
    references = sys.getrefcount(source)
    with pytest.raises((TypeError, ValueError)) if fails else contextlib.nullcontext():
        call(source)
    gb.synchronize()
    assert sys.getrefcount(source) == references
    assert offer is Interface or source.lent == 0


@needs_driver
def test_an_owner_is_held_under_the_work_of_a_third_library(allocate, foreign_stream):
    buffer, owner = watched_buffer(allocate("device"))
    with stalled(foreign_stream):
        foreign_stream.read(buffer.ptr_for(foreign_stream), buffer.nbytes)
        del buffer
        assert owner() is not None
    assert is_released(owner)


@pytest.mark.backends("fake")  # A GPU that other processes share may be any way behind.
def test_owners_that_are_set_aside_stay_bounded_without_any_allocation(allocate):
    array, owners = allocate("device"), []
    for _ in range(5000):
        buffer, owner = watched_buffer(array)
        owners.append(owner)
        assert buffer.ptr
        time.sleep(0)  # lets gpubuf's thread have the GIL, to drop them
    assert sum(owner() is not None for owner in owners) < len(owners) / 2
