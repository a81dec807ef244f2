"""What cannot be shared or opened raises, and says why."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import HOST_VISIBLE_KINDS

import gpubuf as gb
from gpubuf import _core

OFFSET, SHAPE, STRIDES, DTYPE, READONLY, LABEL, PITCH = range(7)


def replaced(view, field, value):
    return (*view[:field], value, *view[field + 1 :])


def test_a_buffer_has_to_be_shareable():
    gb.empty(4, shareable=True)  # its block is not handed out as shareable again
    with pytest.raises(ValueError, match="allocated with shareable=True"):
        gb.empty(4).share()


@pytest.mark.parametrize("kind", HOST_VISIBLE_KINDS)
def test_other_kinds_take_the_keyword_but_are_not_shared(kind):
    buffer = gb.full(4, 2, kind=kind, shareable=True)
    with pytest.raises(ValueError, match=f"shareable=True has no effect on {kind} memory"):
        buffer.share()
    assert buffer.copy(kind="device", shareable=True).share().open()[0].item() == 2


@pytest.mark.parametrize("kind", ["mapped", "managed"])
def test_a_device_view_is_not_device_memory(kind):
    with pytest.raises(ValueError, match=f"no effect on {kind} memory"):
        gb.empty(4, kind=kind, shareable=True).device_view().share()


def test_memory_from_outside_is_not_shareable():
    owner = gb.empty(4, shareable=True)
    for buffer in (gb.wrap(np.ones(4)), gb.from_pointer(owner.ptr, 4, float, owner=owner)):
        with pytest.raises(ValueError, match="shareable=True"):
            buffer.share()


def test_a_pickle_has_only_public_names():
    names = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    handle = Spy(
        io.BytesIO(pickle.dumps(gb.zeros((2, 3), shareable=True, label="a").share()))
    ).load()
    assert names == {"gpubuf.SharedHandle", "numpy.dtype"}
    assert repr(handle) == "SharedHandle(shape=(2, 3), dtype=float64, label='a')"


@pytest.mark.parametrize(
    ("field", "value"), [(OFFSET, 8), (SHAPE, (3,)), (DTYPE, np.dtype("i8")), (READONLY, True)]
)
def test_a_changed_handle_is_refused(field, value):
    rebuild, (name, view, checksum) = gb.zeros(8, shareable=True)[:4].share().__reduce__()
    with pytest.raises(ValueError, match="damaged"):
        rebuild(name, replaced(view, field, value), checksum).open()


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        (OFFSET, 1, ValueError, "out of bounds"),
        (OFFSET, -1, ValueError, "out of bounds"),
        (OFFSET, 2**63 - 1, ValueError, "out of bounds"),
        (SHAPE, (9,), ValueError, "out of bounds"),
        (SHAPE, (-1,), ValueError, "negative"),
        (SHAPE, (2, 4), ValueError, "each axis"),
        (STRIDES, (-8,), ValueError, "out of bounds"),
        (STRIDES, (2**62,), ValueError, "too many bytes"),
        (DTYPE, np.dtype("c16"), ValueError, "out of bounds"),
        (DTYPE, np.dtype(object), TypeError, "object"),
        (LABEL, 5, ValueError, "label"),
        (PITCH, (1, 0, 0), ValueError, "pitch axis"),
    ],
)
def test_a_view_is_checked_whatever_the_checksum(field, value, error, message):
    buffer = gb.zeros(8, shareable=True)
    name, view = _core.export_buffer(buffer)
    with pytest.raises(error, match=message):
        _core.import_buffer(name, replaced(view, field, value))


def test_a_name_is_checked_whatever_the_checksum():
    buffer = gb.zeros(8, shareable=True)
    name, view = _core.export_buffer(buffer)
    other_token = bytes([name[0] ^ 1]) + name[1:]
    other_size = name[:-8] + np.int64(2**30).tobytes()
    for wrong in (other_token, other_size, name[:-1]):
        with pytest.raises(ValueError, match=r"released|damaged"):
            _core.import_buffer(wrong, view)


def test_a_name_from_another_host_is_refused():
    buffer = gb.zeros(8, shareable=True)
    name, view = _core.export_buffer(buffer)
    boot_id, inode = slice(16, 56), slice(72, 80)
    assert Path("/proc/sys/kernel/random/boot_id").read_bytes() in name[boot_id]
    elsewhere = bytearray(name)
    elsewhere[boot_id], elsewhere[inode] = b"x" * 40, bytes(8)
    with pytest.raises(ValueError, match="another host"):
        _core.import_buffer(bytes(elsewhere), view)
