"""Buffers made from the capsules of other producers."""

import dlpack
import numpy as np
import pytest
from dlpack import READ_ONLY, FutureTableProducer, LegacyProducer, Producer, TableProducer, int64s
from foreign_arrays import SHAPE, Interface, each_view, needs_driver
from support import assert_identical, random_array

import gpubuf as gb

each_producer = pytest.mark.parametrize("producer_type", [Producer, LegacyProducer, TableProducer])


@each_view
@each_producer
@pytest.mark.parametrize("importer", [gb.wrap, gb.from_dlpack])
def test_an_import_shares_the_view(array, importer, producer_type, take):
    view = array.view(take)
    buffer = importer(producer_type(view))
    assert (buffer.kind, buffer.ptr, buffer.strides) == (view.kind, view.ptr, view.model.strides)
    assert view.kind == "host" or buffer.device == "cuda:0"
    assert_identical(buffer, view.model)
    buffer[...] = view.model[...] = random_array(buffer.shape, buffer.dtype)
    view.check()


@pytest.mark.parametrize("dtype", dlpack.TYPE_CODES, ids=str)
def test_every_dtype_that_has_a_code(allocate, nearest_kind, dtype):
    array = allocate(nearest_kind, 48, "u1").view(lambda raw: raw.view(dtype))
    assert_identical(gb.wrap(Producer(array)), array.model)


@pytest.mark.parametrize("offset", [4, 3])
def test_byte_offset_is_added_and_no_alignment_assumed(array, offset):
    items = array.view(lambda rows: rows.reshape(-1).view("u1")[offset:][:80].view("i4"))
    buffer = gb.wrap(Producer(items, data=array.ptr, byte_offset=offset))
    assert buffer.ptr == array.ptr + offset
    assert_identical(buffer[::-2].to_numpy(dtype="f8"), items.model[::-2].astype("f8"))


@each_producer
def test_null_strides_mean_c_order(array, producer_type):
    assert_identical(gb.wrap(producer_type(array, strides=None)), array.model)


def test_a_0d_tensor_needs_neither_shape_nor_strides(array):
    assert gb.wrap(Producer(array[3, 4, ...], shape=None, strides=None)).item() == array.model[3, 4]


@pytest.mark.parametrize("stride", [0, 1, -1, 2**38])
def test_the_stride_of_a_single_item_says_nothing(array, stride):
    view = array.view(lambda rows: rows.reshape(-1)[:24].reshape(1, 4, 1, 6))
    buffer = gb.wrap(Producer(view, strides=int64s(stride, 6, stride, 1)))
    assert buffer.c_contiguous
    assert_identical(buffer.reshape(24), view.model.reshape(24))
    buffer[...] = view.model[...] = random_array(buffer.shape, buffer.dtype)
    view.check()


@pytest.mark.parametrize("data", [None, 8], ids=["null", "wild"])
def test_empty_tensors_have_any_data_and_strides(array, data):
    dst, src = (Producer(array[:0], data=data, strides=int64s(n, -n)) for n in (0, 2**38))
    gb.copy(dst, src)
    buffer = gb.wrap(src)
    assert buffer.c_contiguous
    assert_identical(buffer, array.model[:0])


def test_a_broadcast_tensor_can_be_read_but_not_written(array):
    rows = array.view(lambda rows: np.broadcast_to(rows[1], SHAPE))
    assert_identical(gb.wrap(Producer(rows)), rows.model)
    with pytest.raises(ValueError, match="overlap"):
        gb.copy(Producer(rows), array.model)


@pytest.mark.parametrize("producer_type", [Producer, TableProducer])
def test_the_read_only_flag_is_kept(array, producer_type):
    producer = producer_type(array, flags=READ_ONLY)
    buffer = gb.wrap(producer)
    for write in (buffer[1:].fill, lambda value: gb.copy(producer, value)):
        with pytest.raises(ValueError, match="read-only"):
            write(0)
    array.check()
    tensor = dlpack.consume(buffer.T.__dlpack__(max_version=(1, 0)))
    assert tensor.flags == READ_ONLY
    dlpack.delete(tensor)


def test_a_newer_minor_version_and_a_null_deleter_are_accepted(array):
    assert_identical(gb.wrap(Producer(array, minor=99, deleter=dlpack.Deleter())), array.model)


MALFORMED = {
    "major version": ({"major": 2, "ndim": 2**30, "shape": None}, BufferError, "version"),
    "type code": ({"code": 3}, BufferError, "type"),
    "bits": ({"bits": 24}, BufferError, "type"),
    "sub-byte type": ({"code": 17, "bits": 4}, BufferError, "type"),
    "lanes": ({"lanes": 4}, BufferError, "type|lanes"),
    "device type": ({"device_type": 4}, BufferError, "device"),
    "negative ndim": ({"ndim": -1}, BufferError, "axes"),
    "65 axes": ({"ndim": 65, "shape": int64s(*[1] * 65), "strides": None}, BufferError, "axes"),
    "null shape": ({"shape": None}, BufferError, "shape"),
    "null data": ({"data": None}, (BufferError, ValueError), "(?i)null|address"),
    "negative extent": ({"shape": int64s(3, -1)}, (BufferError, ValueError), "negative"),
    "size overflow": ({"shape": int64s(2**40, 2**40), "strides": None}, ValueError, None),
    "stride overflow": ({"strides": int64s(2**62 - 1, 1)}, ValueError, None),
    "span overflow": ({"strides": int64s(2**60, 1)}, ValueError, None),
    "span below zero": ({"strides": int64s(-(2**55), 1)}, ValueError, None),
    "offset overflow": ({"byte_offset": 2**64 - 8}, ValueError, None),
}


@pytest.mark.parametrize("producer_type", [Producer, TableProducer])
@pytest.mark.parametrize(("fields", "error", "words"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_tensor_is_refused_and_given_back(
    allocate, nearest_kind, producer_type, fields, error, words
):
    producer = producer_type(allocate(nearest_kind), **fields)
    with pytest.raises(error, match=words):
        gb.wrap(producer)
    gb.synchronize()
    assert producer.lent == 0


@needs_driver
def test_host_memory_that_is_labelled_as_the_gpus_is_refused(allocate):
    with pytest.raises(ValueError, match="driver"):
        gb.wrap(Producer(allocate("host"), device_type=dlpack.CUDA))


@pytest.mark.backends("cpu")
def test_a_gpu_tensor_is_refused_where_there_is_no_gpu(allocate):
    with pytest.raises((gb.DeviceError, ValueError), match=r"GPU|driver"):
        gb.wrap(Producer(allocate("host"), device_type=dlpack.CUDA))


@needs_driver
def test_page_locked_memory_is_recognised_under_the_label_of_the_cpu(allocate):
    gb.devices()  # until gpubuf has started CUDA, it does not ask the driver about host memory
    assert gb.wrap(Producer(allocate("pinned"), device_type=dlpack.CPU)).kind == "pinned"


@pytest.mark.backends("fake")
def test_a_tensor_of_the_second_gpu(allocate):
    array = allocate("device", device=1)
    buffer = gb.wrap(Producer(array))
    assert buffer.device == "cuda:1"
    assert_identical(buffer.T.copy(device=0), array.model.T)


@pytest.mark.parametrize(
    "result", [None, dlpack.new_capsule(8, None, None)], ids=["None", "unnamed"]
)
def test_anything_but_a_tensors_capsule_is_refused(allocate, result):
    producer = Producer(allocate("host"))
    producer.export = lambda name, stream: result
    with pytest.raises(BufferError, match="capsule"):
        gb.wrap(producer)


def test_a_capsule_is_taken_only_once(allocate):
    producer = Producer(allocate("host"))
    capsule = producer.__dlpack__(max_version=(1, 0))
    producer.export = lambda name, stream: capsule
    buffer = gb.wrap(producer)
    with pytest.raises(BufferError, match="capsule"):
        gb.wrap(producer)
    assert producer.lent == 1
    assert_identical(buffer, producer.array.model)


def test_a_producers_own_error_comes_through(allocate):
    def refuse(name, stream):
        raise RuntimeError("the producer's reason")

    producer = Producer(allocate("host"))
    producer.export = refuse
    with pytest.raises(RuntimeError, match="the producer's reason"):
        gb.copy(np.empty(SHAPE), producer)


@pytest.mark.parametrize("answer", [None, (1,), ("cpu", 0)], ids=str)
def test_a_bad_answer_about_the_device_is_refused(allocate, monkeypatch, answer):
    monkeypatch.setattr(Producer, "__dlpack_device__", lambda self: answer)
    with pytest.raises(TypeError, match="__dlpack_device__"):
        gb.wrap(Producer(allocate("host")))


def test_the_exchange_api_spares_a_blocking_copy_the_python_call(array):
    producer = TableProducer(array)
    assert_identical(gb.from_numpy(producer), array.model)
    assert producer.streams == []


def test_an_exchange_api_of_another_major_version_is_left_alone(array):
    producer = FutureTableProducer(array)
    assert_identical(gb.from_numpy(producer), array.model)
    assert len(producer.streams) == 1


@needs_driver
def test_dlpack_comes_before_the_array_interface(allocate):
    array = allocate("device")
    producer = Producer(array[0])
    vars(producer).update(vars(Interface(array[1])))
    assert gb.wrap(producer).ptr == array[0].ptr


@needs_driver
def test_the_array_interface_stands_in_for_strides_that_overflow(allocate):
    array = allocate("device")[::-1]
    producer = Producer(array, strides=int64s(2**62 - SHAPE[1], 1))  # as CuPy 14 divides them
    vars(producer).update(vars(Interface(array)))
    assert_identical(gb.wrap(producer), array.model)


@pytest.mark.parametrize("copy", [None, False, True])
def test_from_dlpack_copies_only_when_told_to(array, copy):
    buffer = gb.from_dlpack(Producer(array[::-1]), copy=copy)
    assert (buffer.ptr == array[::-1].ptr) == (not copy)
    assert_identical(buffer, array.model[::-1])


@needs_driver
@pytest.mark.parametrize(("kind", "device"), [("host", "cuda:0"), ("device", "cpu")])
def test_from_dlpack_copies_to_reach_another_device(allocate, kind, device):
    producer = Producer(allocate(kind))
    buffer = gb.from_dlpack(producer, device=device)
    assert buffer.device == device
    assert_identical(buffer, producer.array.model)
    with pytest.raises((BufferError, ValueError), match="copy"):  # the standard names both
        gb.from_dlpack(producer, device=device, copy=False)


@pytest.mark.parametrize("source", [b"bytes", [1], None], ids=repr)
def test_from_dlpack_takes_no_other_protocol(source):
    with pytest.raises((AttributeError, TypeError), match=r"(?i)dlpack"):
        gb.from_dlpack(source)


def test_a_producers_copy_can_be_read_but_is_no_destination(array):
    producer = Producer(array, flags=dlpack.IS_COPIED)
    assert_identical(gb.from_numpy(producer), array.model)
    for share in (gb.wrap, lambda dst: gb.copy(dst, 0)):
        with pytest.raises(BufferError, match="copy"):
            share(producer)


@needs_driver
def test_the_array_interface_stands_in_for_a_dtype_that_dlpack_lacks(allocate):
    def refuse(name, stream):
        raise BufferError

    array = allocate("device", 7, "M8[s]")
    producer = Producer(array)
    vars(producer).update(vars(Interface(array)), export=refuse)
    assert_identical(gb.wrap(producer), array.model)


@pytest.mark.parametrize("flag", ["is_neg", "is_conj", "requires_grad"])
def test_a_tensor_with_a_flag_that_dlpack_would_lose_is_refused(allocate, flag):
    producer = TableProducer(allocate("host"))
    producer.is_neg, producer.is_conj = lambda: flag == "is_neg", lambda: flag == "is_conj"
    producer.requires_grad = flag == "requires_grad"
    with pytest.raises(BufferError, match="pass its"):
        gb.wrap(producer)
