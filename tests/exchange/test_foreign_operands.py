"""Foreign arrays as either side of every call that copies."""

import numpy as np
import pytest
from dlpack import LegacyProducer, Producer, TableProducer
from foreign_arrays import FOREIGN_KINDS, SHAPE, Interface, each_view, needs_driver
from support import MiB, Twin, assert_identical, random_array

import gpubuf as gb

OFFERS = (
    *((kind, Producer) for kind in ("host", "device", "pinned", "managed")),
    *(("host", LegacyProducer), ("host", TableProducer), ("device", TableProducer)),
    *(("device", Interface), ("pinned", Interface)),
)
each_offer = pytest.mark.parametrize(
    ("memory", "offer"),
    [
        pytest.param(kind, offer, marks=() if kind == "host" else needs_driver)
        for kind, offer in OFFERS
    ],
)


def copy_on_a_stream(dst, src):
    stream = gb.Stream()
    gb.copy(dst, src, stream=stream)
    stream.synchronize()


COPIES = {
    "copy": gb.copy,
    "copy on a stream": copy_on_a_stream,
    "copy_async": lambda dst, src: gb.copy_async(dst, src).result(),
    "copy_async on a stream": lambda dst, src: gb.copy_async(dst, src, stream=gb.Stream()).result(),
    "copy_many": lambda dst, src: gb.copy_many([(dst, src)]),
}
each_copy = pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)


@each_copy
@each_offer
@pytest.mark.parametrize("place", ["numpy", "device"])
def test_either_side_of_a_reordering_conversion(allocate, memory, offer, copy, place):
    theirs = allocate(memory)[1:, ::-2]
    ours = Twin.random(theirs.model.shape[::-1], "i8", place).transpose()
    copy(offer(theirs), ours.actual)
    theirs.model[...] = ours.model
    theirs.check()
    copy(ours[::-1].actual, offer(theirs))
    ours.model[::-1] = theirs.model
    ours.check()


@each_copy
@pytest.mark.parametrize("src_kind", FOREIGN_KINDS)
def test_both_sides_with_broadcasting(allocate, array, src_kind, copy):
    src = allocate(src_kind)[3]
    copy(Producer(array[::2]), Producer(src))
    array.model[::2] = src.model
    array.check()


@each_view
@each_offer
def test_a_source_of_new_buffers_and_assignments(allocate, memory, offer, take):
    src = allocate(memory).view(take)
    assert_identical(gb.from_numpy(offer(src)), src.model)
    assert_identical(gb.from_numpy(offer(src), "f8", kind="pinned"), src.model.astype("f8"))
    assert_identical(gb.stack([offer(src), src.model]), np.stack([src.model] * 2))
    dst = gb.empty_like(offer(src))
    dst[...] = offer(src)
    assert_identical(dst, src.model)


@each_offer
def test_a_0d_array_is_a_value(allocate, memory, offer):
    value = allocate(memory)[4, 5, ...]
    buffer = gb.zeros(9, "i8")
    buffer.fill(offer(value))
    assert_identical(buffer, np.full(9, value.model, "i8"))
    assert_identical(gb.full(9, offer(value)), np.full(9, value.model))


@each_offer
def test_a_destination_of_scalars_and_lists(allocate, memory, offer):
    dst = allocate(memory)
    gb.copy_many([(offer(dst[0]), 7), (offer(dst[1:, :2]), [8, 9])])
    dst.model[0], dst.model[1:, :2] = 7, [8, 9]
    dst.check()


@each_offer
def test_a_future_gives_back_the_destination_as_it_came(allocate, memory, offer):
    dst = offer(allocate(memory))
    assert gb.copy_async(dst, 0).result() is dst


@each_copy
@each_offer
def test_two_exports_of_one_memory_are_known_to_overlap(allocate, memory, offer, copy):
    array = allocate(memory, MiB // 4)
    for to, of in [(np.s_[3:], np.s_[:-3]), (np.s_[:-3], np.s_[3:]), (np.s_[::-1], np.s_[:])]:
        copy(offer(array[to]), gb.wrap(Producer(array[of])))
        array.model[to] = array.model[of].copy()
        array.check()


def test_a_buffer_overlaps_a_pointer_into_it(kind):
    values = random_array(MiB // 4, "i4")
    buffer = gb.from_numpy(values, kind=kind)
    gb.copy(buffer[::-1], gb.from_pointer(buffer.ptr, values.shape, "i4", owner=buffer))
    assert_identical(buffer, values[::-1])


def test_a_map_guards_memory_against_another_wrap(array):
    with gb.wrap(Producer(array)).map(), pytest.raises(BufferError, match="map"):
        gb.copy(Producer(array[1]), 0)


def test_foreign_memory_takes_the_route_of_a_buffer(allocate, array):
    buffer = gb.empty(SHAPE, "i4", kind=array.kind)
    for other in (np.empty(SHAPE, "i4"), gb.empty(SHAPE, "i4", order="F")):
        assert gb.explain(Producer(array), other) == gb.explain(buffer, other)
        assert gb.explain(other, Producer(array)) == gb.explain(other, buffer)
