"""Which devices there are, and which one a new Buffer lands on."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PLACES, Twin, check_copy

import gpubuf as gb


@pytest.fixture(autouse=True)
def forget_the_threads_choice():
    yield
    gb.set_device(None)


def device_names():
    return [info.device for info in gb.devices()]


def test_gpus_are_listed_first_and_the_cpu_last(backend):
    *gpus, last = device_names()
    assert last == "cpu"
    assert gpus == [f"cuda:{index}" for index in range(len(gpus))]
    assert bool(gpus) == (backend != "cpu")


def test_each_device_is_described():
    for info in gb.devices():
        assert isinstance(info, gb.DeviceInfo)
        assert info == (info.device, info.name, info.memory, info.kinds)
        assert info.name
        assert info.memory > 0
        assert {"device", "pinned"} <= set(info.kinds) <= set(PLACES) - {"numpy"}


def test_every_listed_kind_can_be_allocated():
    for info in gb.devices():
        for kind in info.kinds:
            buffer = gb.full((), 5, kind=kind, device=info.device)
            assert buffer.device == ("cpu" if kind == "host" else info.device)
            assert buffer.item() == 5


@pytest.mark.backends("fake", "gpu")
@pytest.mark.parametrize("device", [0, np.int64(0), "cuda:0"], ids=repr)
def test_spellings_of_a_gpu(device):
    gb.set_device("cpu")
    assert gb.empty(3, device=device).device == "cuda:0"


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("device", [0, "cuda:0"])
def test_asking_for_a_gpu_where_there_is_none(device):
    with pytest.raises(gb.DeviceError) as caught:
        gb.empty(3, device=device)
    assert isinstance(caught.value, RuntimeError)


def test_the_cpu_device_keeps_the_access_rules():
    with pytest.raises(BufferError):
        memoryview(gb.zeros(3, device="cpu"))


def test_set_device_chooses_until_it_is_cleared():
    for device in device_names():
        gb.set_device(device)
        assert gb.empty(3).device == device
    gb.set_device(None)
    assert gb.empty(3).device == device_names()[0]


@pytest.mark.backends("fake", "gpu")
def test_set_device_holds_for_one_thread():
    gb.set_device("cpu")
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(gb.empty, 3).result().device == "cuda:0"
        other_thread.submit(gb.set_device, 0).result()
    assert gb.empty(3).device == "cpu"


@pytest.mark.parametrize(
    ("device", "error"), [("gpu", ValueError), (1.5, TypeError), (99, gb.DeviceError)]
)
def test_a_bad_device_leaves_the_choice_as_it_was(device, error):
    gb.set_device("cpu")
    with pytest.raises(error):
        gb.set_device(device)
    assert gb.empty(3).device == "cpu"


@pytest.mark.parametrize("derive", [gb.empty_like, gb.Buffer.copy], ids=["empty_like", "copy"])
def test_a_buffers_device_is_inherited_unless_it_is_pageable(derive):
    for own, chosen in itertools.product(device_names(), repeat=2):
        gb.set_device(chosen)
        assert derive(gb.zeros(3, device=own)).device == own
        assert derive(gb.zeros(3, device=own), device=chosen).device == chosen
        assert derive(gb.zeros(3, kind="host"), kind="device").device == chosen


def test_copies_between_every_pair_of_devices(kind):
    for dst_device, src_device in itertools.product(device_names()[-3:], repeat=2):
        dst = Twin.random((70, 90), "f4", "device", device=dst_device, pitched=True)
        src = Twin.random((90, 70), "i2", kind, device=src_device)
        check_copy(dst[1:, ::2], src.transpose()[:-1, 45:])
        check_copy(src, Twin.random((90, 70), "i2", "device", device=dst_device))


@pytest.mark.backends("fake", "gpu")
def test_the_environment_is_read_once_and_yields_to_set_device(run_child):
    code = """
        import os
        import gpubuf as gb

        print(gb.empty(3).device)
        os.environ["GPUBUF_DEVICE"] = "cuda:0"
        print(gb.empty(3).device)
        gb.set_device(0)
        print(gb.empty(3).device)
    """
    assert run_child(code, GPUBUF_DEVICE="cpu").stdout.split() == ["cpu", "cpu", "cuda:0"]


def test_a_malformed_device_in_the_environment(run_child):
    code = """
        import gpubuf as gb

        try:
            gb.empty(3)
        except ValueError as error:
            print(error)
    """
    message = run_child(code, GPUBUF_DEVICE="fastest").stdout
    assert "GPUBUF_DEVICE" in message
    assert "fastest" in message
