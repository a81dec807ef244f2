"""Buffer.box and the arithmetic of box.h, which the host can run as well as a GPU."""

import ctypes
import os
import shlex
import subprocess
from pathlib import Path

import foreign
import numpy as np
import pytest
from launches import check_addition, each_launch
from stalling import delayed
from support import assert_identical, random_array

import gpubuf as gb

AXES = 8


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    output = tmp_path_factory.mktemp("box") / "host_kernels.so"
    source = Path(__file__).with_name("host_kernels.c")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O1", "-shared", "-fPIC", f"-I{gb.get_include()}"]
    subprocess.run([*compiler, *flags, source, "-o", output], check=True)
    library = ctypes.CDLL(str(output))
    library.address_of.restype = library.lock_for.restype = ctypes.c_size_t
    return library


def index(*numbers):
    return (ctypes.c_longlong * AXES)(*numbers)


def unsigned(*numbers):
    return (ctypes.c_uint * len(numbers))(*numbers)


def test_a_box_is_one_struct(host, kind):
    view = gb.empty((4, 5, 6), "f4", kind=kind, pitched=True)[1:, ::-2]
    box = view.box
    assert (box.shape, box.nbytes) == ((), ctypes.c_longlong.in_dll(host, "box_bytes").value)
    assert (box["ptr"], box["ndim"]) == (view.ptr, 3)
    assert box["shape"].tolist() == [3, 3, 6, 1, 1, 1, 1, 1]
    assert box["strides"].tolist() == [2560, -1024, 4, 0, 0, 0, 0, 0]


def test_a_box_has_at_most_eight_axes():
    with pytest.raises(ValueError, match="8"):
        _ = gb.empty((1,) * (AXES + 1)).box


@pytest.mark.backends("fake", "gpu")
def test_a_box_waits_for_pending_work():
    buffer, stream = gb.zeros(64, "u1"), gb.Stream()
    with foreign.Stream() as theirs:
        with delayed(stream):
            buffer.fill(7, stream=stream)
        seen = theirs.read(int(buffer.box["ptr"]), buffer.nbytes)
    assert seen.tolist() == [7] * 64


@pytest.mark.backends("fake", "gpu")
def test_a_box_exposes_the_memory():
    buffer, values = gb.zeros(64, "u1"), random_array(64, "u1")
    with foreign.Stream() as theirs:
        with delayed(theirs):
            theirs.write(int(buffer.box["ptr"]), values)
        assert_identical(buffer, values)


@pytest.mark.parametrize("ndim", range(AXES + 1))
def test_an_index_leads_to_its_item(host, ndim):
    view = gb.empty((3, 2, 2, 3, 2, 2, 2, 2)[:ndim], "i2", pitched=True).T
    box = view.box
    for at in np.ndindex(view.shape):
        assert host.address_of(box.ctypes, index(*at)) == view[at].ptr


def test_a_box_contains_just_its_items(host):
    box = gb.empty((2, 3)).box
    around = [(i - 1, j - 1, k - 1) for i, j, k in np.ndindex(4, 5, 3)]
    inside = [at for at in around if host.contains(box.ctypes, index(*at))]
    assert inside == list(np.ndindex(2, 3, 1))


def test_indices_and_offsets_have_64_bits(host):
    box, found = gb.empty(1, "f8").box.copy(), index()
    box["shape"][0] = 2**41
    thread = unsigned(2**31 - 2, 0, 0, 1024, 1, 1, 5, 0, 0)
    host.index_of(box.ctypes, thread, found)
    assert found[0] == (2**31 - 2) * 1024 + 5
    assert host.contains(box.ctypes, found)
    assert host.address_of(box.ctypes, found) == int(box["ptr"]) + 8 * found[0]


def launcher(host, fold):
    def launch(grid, block, dst, src):
        host.launch_add(unsigned(*grid), unsigned(*block), dst.ctypes, src.ctypes, fold)

    return launch


@each_launch
def test_each_item_gets_one_thread(host, shape, block, fold):
    check_addition(launcher(host, fold), shape, block, fold, "host")


@pytest.mark.parametrize("shape", [(), (3,), (3, 4)])
def test_threads_along_an_axis_that_the_box_lacks_get_no_item(host, shape):
    dst, src = gb.zeros(shape, "f4", kind="host"), gb.full(shape, 1, "f4", kind="host")
    launcher(host, fold=False)((2, 2, 2), (2, 2, 2), dst.box, src.box)
    assert_identical(dst, np.ones(shape, "f4"))


@pytest.mark.parametrize("stride", [4, 16, 512, 2**20])
def test_addresses_spread_over_the_lock_table(host, stride):
    table = gb.lock_table()
    addresses = range(0x7F00_0000_0000, 0x7F00_0000_0000 + 1000 * stride, stride)
    locks = {host.lock_for(table.box.ctypes, ctypes.c_void_p(address)) for address in addresses}
    assert locks <= set(range(table.ptr, table.ptr + table.nbytes, table.itemsize))
    assert len(locks) > 950
