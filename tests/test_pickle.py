"""Pickles and deep copies: by value, with the placement kept."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import BFLOAT16, MiB, assert_identical, peak_memory_of, random_array

import gpubuf as gb

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
PLACEMENTS = [
    {},
    {"order": "F"},
    {"pitched": True, "pitch_axis": 0, "label": "frame \N{SNOWMAN}\ud800"},
    {"order": "F", "pitch": 72},
    {"pitched": True, "align": 4096, "align_offset": 12},
]
RECORD = np.dtype([("flag", "?"), ("when", "M8[s]"), ("size", ">u2", 3)])


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def out_of_band(value):
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer) for buffer in buffers])  # Read-only, as Ray's.


@pytest.fixture(params=[through_pickle, out_of_band, copy.copy, copy.deepcopy])
def duplicate(request):
    return request.param


def placement(buffer):
    return buffer.kind, buffer.device, buffer.label, buffer.strides, buffer.pitch_axis


@pytest.mark.parametrize("keywords", PLACEMENTS, ids=ascii)
def test_the_values_and_the_placement_are_kept(duplicate, kind, keywords):
    values = random_array((5, 7, 3), "f4")
    original = gb.from_numpy(values, kind=kind, **keywords)
    twin = duplicate(original)
    original.fill(0)
    assert_identical(twin, values)
    assert placement(twin) == placement(original)
    assert (twin.ptr + keywords.get("align_offset", 0)) % keywords.get("align", 256) == 0
    assert not twin.readonly


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("dtype", ["?", ">f8", "c16", "m8[ms]", "S5", BFLOAT16, RECORD], ids=str)
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_every_protocol_dtype_and_shape(protocol, dtype, kind):
    for shape in [(), (0,), (3, 0, 2), (4, 5)]:
        values = random_array(shape, dtype)
        original = gb.from_numpy(values, dtype, kind=kind)
        assert_identical(pickle.loads(pickle.dumps(original, protocol)), values)


def test_the_metadata_of_a_dtype_is_kept(duplicate):
    dtype = np.dtype("f4", metadata={"unit": "m"})
    assert duplicate(gb.zeros(3, dtype)).dtype.metadata == {"unit": "m"}


def test_a_view_comes_back_dense(duplicate, kind):
    values = random_array((40, 50), "i2")
    whole = gb.from_numpy(values, kind=kind, label="whole")
    column, turned = duplicate(whole[::-3, 2:4]), duplicate(whole.T)
    assert_identical(column, values[::-3, 2:4])
    assert_identical(turned, values.T)
    assert (column.c_contiguous, turned.f_contiguous) == (True, True)
    assert (column.kind, column.label) == (kind, "whole")


def test_wrapped_memory_comes_back_as_memory_of_its_own(duplicate):
    twin = duplicate(gb.wrap(b"abc"))
    twin[0] = 65
    assert bytes(twin) == b"Abc"


def test_one_buffer_stays_one():
    buffer = gb.zeros(3)
    for first, second in through_pickle([buffer] * 2), copy.deepcopy([buffer] * 2):
        assert first is second is not buffer


@pytest.mark.backends("fake")
def test_the_device_is_kept(duplicate):
    assert duplicate(gb.zeros(3, device=1)).device == "cuda:1"
    assert duplicate(gb.zeros(3, device="cpu")).device == "cpu"


def test_a_pending_copy_is_waited_for(kind):
    values = random_array(4 * MiB, "u1")
    buffer = gb.zeros(values.shape, "u1", kind=kind)
    gb.copy_async(buffer, values)
    assert_identical(through_pickle(buffer), values)


@pytest.mark.parametrize("order", "CF")
def test_out_of_band_the_host_sends_its_own_memory(order):
    buffer = gb.zeros((1000, 1000), "M8[s]", kind="pinned", order=order)
    sent = []
    assert len(pickle.dumps(buffer, 5, buffer_callback=sent.append)) < 1000
    (memory,) = sent
    assert np.asarray(memory).ctypes.data == buffer.ptr


def test_out_of_band_device_memory_is_downloaded_once_and_uploaded_in_place():
    buffer, sent = gb.zeros(8 * MiB, "u1"), []
    peak = peak_memory_of(
        lambda: pickle.loads(pickle.dumps(buffer, 5, buffer_callback=sent.append), buffers=sent)
    )
    assert 8 * MiB <= peak < 9 * MiB


def test_in_band_the_values_are_copied_once(kind, tmp_path):
    buffer = gb.zeros(8 * MiB, "u1", kind=kind)
    with (tmp_path / "buffer.pickle").open("wb") as file:
        assert 8 * MiB <= peak_memory_of(lambda: pickle.dump(buffer, file, 4)) < 9 * MiB


def test_the_gaps_of_a_record_hold_the_buffers_own_bytes():
    raw = random_array(800, "u1")
    records = gb.from_numpy(raw).view(np.dtype("u1,u4", align=True))
    assert raw.tobytes() in pickle.dumps(records, 4)


def samples(**where):
    """One of each type that can be pickled. The stored pickles hold these, so never change them."""
    values = np.arange(24, dtype="i2").reshape(2, 4, 3)
    buffer = gb.from_numpy(values, kind="pinned", pitched=True, pitch_axis=0, label="a", **where)
    field = gb.Field((2, 2), "i2", ghost=(0, 1), components=3, order="F", align=64, **where)
    field.data[...] = values
    vector = gb.Vector(5, "i2", item_shape=(4, 3), label="b", align=np.int64(64), **where)
    vector.extend(values)
    mirror = gb.Mirror(values.shape, "i2", pitch=8, **where)
    with mirror.device() as lent:
        lent[...] = values
    return buffer, field, vector, mirror


def check_samples(twins, originals):
    def contents(buffer, field, vector, mirror):
        with mirror.device("r") as lent:
            return buffer, field.data, vector.storage, vector.data, lent

    for twin, original in zip(contents(*twins), contents(*originals), strict=True):
        assert_identical(twin, original.to_numpy())
        assert placement(twin) == placement(original)
        assert twin.ptr != original.ptr
    assert repr(twins[1]) == repr(originals[1])
    assert twins[1].interior.ptr % 64 == 0


def test_the_containers(duplicate):
    originals = samples()
    check_samples(list(map(duplicate, originals)), originals)


class Timed(gb.Field):
    def __init__(self, time):
        super().__init__(3, "f4")
        self.time = time
        self.data.fill(time)


class Slotted(gb.Vector):
    __slots__ = ("time",)


def test_a_subclass_and_added_attributes_are_kept(duplicate):
    twin = duplicate(Timed(1.5))
    assert (type(twin), twin.time, twin.data[0].item()) == (Timed, 1.5, 1.5)
    vector = gb.Vector(3, "f4")
    vector.notes = ["first"]
    assert duplicate(vector).notes == ["first"]
    with pytest.raises(TypeError, match="Slotted, which has __slots__"):
        duplicate(Slotted(3, "f4"))


@pytest.mark.parametrize("protocol", [4, 5])
def test_stored_pickles_open(protocol):
    stored = Path(__file__).with_name("stored") / f"samples-0.2-protocol-{protocol}.pickle"
    check_samples(pickle.loads(stored.read_bytes()), samples(device="cpu"))


@pytest.mark.parametrize("protocol", [3, 5])
def test_only_public_constructors_are_named(protocol):
    named = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps(samples(), protocol))).load()
    ours = {f"gpubuf.{name}" for name in ("from_numpy", "Field", "Vector", "Mirror")}
    assert named == ours | {"functools.partial", "numpy.ndarray", "numpy.dtype"}
