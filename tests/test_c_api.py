"""gpubuf/capi.h, through a module that passes its calls on, and through the manual's example."""

import ctypes
import importlib.util
import shutil
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

import c_api
import foreign
import numpy as np
import pytest
from accesses import SIZE, each_how, start_copy
from c_api import HOST, KERNEL, NO_STREAM, WRITE
from example_programs import EXAMPLES
from holdings import is_live
from offers import DLPackOf, InterfaceOf
from stalling import delayed, stalled
from support import BFLOAT16, HOST_VISIBLE_KINDS, PLACES, assert_identical, put, random_array

import gpubuf as gb

EXAMPLE = EXAMPLES / "extension"
KERNEL_KINDS = ("device", "mapped", "managed")

needs_streams = pytest.mark.backends("fake", "gpu")


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return c_api.build(c_api.PROBE_SOURCE, tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    return c_api.build(EXAMPLE / "masks.c", tmp_path_factory.mktemp("masks"))


def packed(*shape):
    """The `ndim` and `shape` arguments."""
    return len(shape), np.array(shape, np.int64).tobytes()


def placement(kind=None, device=None, label=None, pitched=False):
    return kind, device, label, pitched


def metadata(buffer):
    return buffer.shape, buffer.strides, buffer.dtype, buffer.kind, buffer.device, buffer.label


# The header and its version


@pytest.mark.parametrize(
    ("compiler", "standard"),
    [(c_api.C_COMPILER, "c99"), (c_api.CXX_COMPILER, "c++11"), (c_api.CXX_COMPILER, "c++20")],
    ids=["c99", "c++11", "c++20"],
)
def test_the_header_compiles_cleanly(compiler, standard):
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is not installed")
    source = """
        #include <gpubuf/capi.h>
        #include <gpubuf/capi.h>
        int copy_now(PyObject *dst, PyObject *src) {
            return gpubuf_import()->copy(dst, src, GPUBUF_NO_STREAM);
        }
    """
    language = standard.rstrip("0123456789")
    command = [*compiler, f"-std={standard}", *c_api.FLAGS, "-fsyntax-only", "-x", language, "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def offer_version(monkeypatch):
    """Makes gpubuf seem to be of another release."""
    table, name = ctypes.c_int(), b"gpubuf._core._C_API"
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.byref(table), name, None)

    def offer(version):
        table.value = version
        monkeypatch.setattr(name.decode(), capsule)

    return offer


def test_a_later_gpubuf_is_accepted_and_an_earlier_one_refused(probe, offer_version):
    current = probe.import_api()
    offer_version(current + 1)
    assert probe.import_api() == current + 1
    offer_version(current - 1)
    with pytest.raises(ImportError, match=f"needs version {current} .* not {current - 1}"):
        probe.import_api()


def test_a_module_imports_gpubuf_by_itself(probe, run_child):
    code = "import probe; print(probe.allocate(0, None, 'int8', ('host', None, None, 0)).dtype)"
    folder = str(Path(probe.__file__).parent)
    assert run_child(f"import sys; sys.path.append({folder!r}); {code}").stdout == "int8\n"


# allocate


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 0), (2, 3, 5), (1,) * 64])
def test_allocate_has_the_defaults_of_empty(probe, shape):
    expected = metadata(gb.empty(shape, "float32"))
    assert metadata(probe.allocate(*packed(*shape), "float32")) == expected
    assert metadata(probe.allocate(*packed(*shape), "float32", placement())) == expected


@pytest.mark.parametrize("device", [None, "cpu"])
def test_allocate_follows_the_placement(probe, kind, device):
    options = {"kind": kind, "device": device, "label": "größe", "pitched": True}
    buffer = probe.allocate(*packed(3, 5), "i2,f4", placement(**options))
    assert metadata(buffer) == metadata(gb.empty((3, 5), "i2,f4", **options))


def test_allocate_gives_the_only_reference(probe):
    buffer = probe.allocate(*packed(3), "u1", placement(label="from C"))
    assert is_live("from C")
    del buffer
    assert not is_live("from C")


BAD_ALLOCATIONS = {
    "negative extent": (ValueError, *packed(3, -1), "u1"),
    "overflow": (ValueError, *packed(2**62, 4), "f8"),
    "negative ndim": (ValueError, -1, None, "u1"),
    "65 axes": (ValueError, *packed(*[1] * 65), "u1"),
    "unknown dtype": (TypeError, *packed(3), "float31"),
    "object dtype": (TypeError, *packed(3), "object"),
    "unknown kind": (ValueError, *packed(3), "u1", placement(kind="texture")),
    "missing device": (gb.DeviceError, *packed(3), "u1", placement(device="cuda:31")),
    "label not in UTF-8": (UnicodeDecodeError, *packed(3), "u1", placement(label=b"\xff")),
    "too large": (gb.OutOfMemoryError, *packed(2**50), "u1"),
}


@pytest.mark.parametrize("case", BAD_ALLOCATIONS.values(), ids=BAD_ALLOCATIONS)
def test_allocate_raises_what_empty_does(probe, case):
    error, *arguments = case
    with pytest.raises(error):
        probe.allocate(*arguments)


# view


@pytest.mark.parametrize(
    ("access", "kind"),
    [*((KERNEL, kind) for kind in KERNEL_KINDS), *((HOST, kind) for kind in HOST_VISIBLE_KINDS)],
)
@pytest.mark.parametrize("index", [np.s_[...], np.s_[::-1, 1:, ::2], np.s_[1, 2, 3]], ids=str)
def test_a_view_describes_a_buffer(probe, access, kind, index):
    buffer = gb.empty((3, 4, 5), "f4", kind=kind, pitched=True)[index]
    assert probe.describe(probe.view(buffer, access | WRITE, NO_STREAM)) == {
        "ptr": buffer.ptr if access == KERNEL else np.asarray(buffer).ctypes.data,
        "device": -1 if buffer.device == "cpu" else 0,
        "itemsize": 4,
        "shape": list(buffer.shape),
        "strides": list(buffer.strides),
        "dtype": "float32",
        "kind": kind,
    }


@pytest.mark.parametrize("dtype", ["?", ">i4", "c16", "M8[s]", "S3", "i2,f4", BFLOAT16], ids=str)
def test_a_view_describes_a_numpy_array(probe, dtype):
    array = np.zeros((4, 6), dtype).T[::-2]
    assert probe.describe(probe.view(array, HOST, NO_STREAM)) == {
        "ptr": array.ctypes.data,
        "device": -1,
        "itemsize": array.itemsize,
        "shape": list(array.shape),
        "strides": list(array.strides),
        "dtype": str(array.dtype),
        "kind": "host",
    }


@needs_streams
@pytest.mark.parametrize("offer", [DLPackOf, InterfaceOf])
def test_a_view_describes_another_librarys_gpu_array(probe, offer):
    buffer = gb.empty((4, 6), "i2", pitched=True)[1:, ::2]
    ours, theirs = (probe.view(array, KERNEL, NO_STREAM) for array in (buffer, offer(buffer)))
    assert probe.describe(theirs) == probe.describe(ours)


@pytest.mark.backends("fake")
def test_a_view_names_its_gpu(probe):
    assert probe.describe(probe.view(gb.empty(3, device=1), KERNEL, NO_STREAM))["device"] == 1


@pytest.mark.parametrize(
    ("access", "place"), [(HOST, "device"), (KERNEL, "pinned"), (KERNEL, "host"), (KERNEL, "numpy")]
)
def test_memory_out_of_reach_is_refused(probe, access, place):
    with pytest.raises(TypeError):
        probe.view(put(np.zeros(3), place), access, NO_STREAM)


@pytest.mark.parametrize("array", [None, 5, [1, 2], "text", np.array([None])], ids=repr)
def test_what_wrap_refuses_has_no_view(probe, array):
    with pytest.raises(TypeError):
        probe.view(array, HOST, NO_STREAM)


@pytest.mark.parametrize("access", [0, WRITE, KERNEL | HOST, HOST | 8, -1])
def test_access_names_one_user(probe, access):
    with pytest.raises(ValueError, match="access"):
        probe.view(gb.empty(3, kind="mapped"), access, NO_STREAM)


def test_read_only_memory_is_only_read(probe):
    view = probe.view(b"abc", HOST, NO_STREAM)
    assert ctypes.string_at(probe.describe(view)["ptr"], 3) == b"abc"
    with pytest.raises(ValueError, match="read-only"):
        probe.view(b"abc", HOST | WRITE, NO_STREAM)


def test_a_region_that_is_mapped_for_writing_is_only_read(probe):
    buffer = gb.zeros(3)
    with buffer.map():
        assert probe.describe(probe.view(buffer, KERNEL, NO_STREAM))["shape"] == [3]
        with pytest.raises(BufferError):
            probe.view(buffer, KERNEL | WRITE, NO_STREAM)


@needs_streams
@each_how
@pytest.mark.parametrize(("access", "with_stream"), [(KERNEL, False), (HOST, False), (HOST, True)])
def test_the_caller_waits_for_pending_copies(probe, access, with_stream, how):
    buffer, sevens = gb.zeros(SIZE, "u1", kind="mapped"), gb.full(SIZE, 7, "u1")
    stream, other = gb.Stream(), gb.Stream()
    with stalled(stream) as stall:
        start_copy(how, buffer, sevens, stream)
        stall.release_after()
        view = probe.view(buffer, access, other.handle if with_stream else NO_STREAM)
        assert ctypes.string_at(probe.describe(view)["ptr"], SIZE) == b"\7" * SIZE


@needs_streams
@pytest.mark.parametrize("handle", [None, 0], ids=["a new stream", "NULL"])
def test_a_kernels_stream_waits_instead_of_the_caller(probe, handle):
    buffer, ours = gb.zeros(SIZE, "u1"), gb.Stream()
    with foreign.Stream(handle=handle) as theirs, stalled(ours):
        buffer.fill(7, stream=ours)
        view = probe.view(buffer, KERNEL, theirs.handle)
        seen = theirs.read(probe.describe(view)["ptr"], SIZE)
    assert (seen == 7).all()


@needs_streams
def test_a_kernel_that_writes_follows_pending_reads(probe):
    buffer, seen, ours = gb.full(SIZE, 7, "u1"), gb.zeros(SIZE, "u1"), gb.Stream()
    with foreign.Stream() as theirs, delayed(ours):
        gb.copy(seen, buffer, stream=ours)
        view = probe.view(buffer, KERNEL | WRITE, theirs.handle)
        theirs.write(probe.describe(view)["ptr"], np.zeros(SIZE, "u1"))
    assert (seen.to_numpy() == 7).all()


@needs_streams
def test_a_view_exposes_the_memory(probe):
    buffer, theirs, values = gb.zeros(SIZE, "u1"), foreign.Stream(), random_array(SIZE, "u1")
    with delayed(theirs):
        view = probe.view(buffer, KERNEL | WRITE, theirs.handle)
        theirs.write(probe.describe(view)["ptr"], values)
        del view
    assert_identical(buffer, values)


# release

RELEASES = {
    "with the GIL": (True, False),
    "without the GIL": (False, False),
    "on a thread that Python has never seen": (False, True),
}
each_release = pytest.mark.parametrize("how", RELEASES.values(), ids=RELEASES)


@each_release
def test_a_view_keeps_a_buffers_memory_until_it_is_released(probe, how):
    view = probe.view(gb.empty((3, 5), label="viewed"), KERNEL, NO_STREAM)
    fields = probe.describe(view)
    assert (gb.find(fields["ptr"]).label, fields["shape"]) == ("viewed", [3, 5])
    probe.release(view, *how)
    assert not is_live("viewed")


@each_release
def test_a_view_keeps_a_foreign_array_until_it_is_released(probe, how):
    array, gone = np.zeros(3), threading.Event()
    weakref.finalize(array, gone.set)
    view = probe.view(array, HOST, NO_STREAM)
    del array
    assert not gone.is_set()
    probe.release(view, *how)
    assert gone.wait(timeout=30)


@each_release
def test_a_released_view_is_zeros_and_may_be_released_again(probe, how):
    buffer = gb.empty(3)
    view = probe.view(buffer, KERNEL, NO_STREAM)
    for _ in range(2):
        probe.release(view, *how)
        assert probe.describe(view) is None
        assert gb.find(buffer.ptr).refcount == 1


@needs_streams
@each_release
def test_a_view_may_be_released_under_its_kernel(probe, how):
    values, theirs = random_array(SIZE, "u1"), foreign.Stream()
    view = probe.view(gb.from_numpy(values), KERNEL, theirs.handle)
    with stalled(theirs) as stall:
        seen = theirs.read(probe.describe(view)["ptr"], SIZE)
        probe.release(view, *how)
        stall.release_after()
        gb.zeros(SIZE, "u1")
        theirs.wait()
    assert_identical(seen, values)


# copy


@pytest.mark.parametrize("place", PLACES)
def test_copy_broadcasts_and_converts(probe, place):
    dst, row = put(np.zeros((3, 5), "f4"), place), random_array(5, "i2")
    probe.copy(dst, row[::-1], NO_STREAM)
    assert_identical(dst, np.tile(row[::-1], (3, 1)).astype("f4"))


def test_copy_raises_what_the_function_does(probe):
    with pytest.raises(ValueError, match="broadcast"):
        probe.copy(gb.empty(3), np.zeros(4), NO_STREAM)
    with pytest.raises(TypeError, match="same_kind"):
        probe.copy(gb.empty(3, "i4"), np.zeros(3), NO_STREAM)


@needs_streams
@pytest.mark.parametrize("handle", [None, 0], ids=["a new stream", "NULL"])
def test_copy_is_queued_on_its_stream(probe, handle):
    dst, src, values = gb.zeros(SIZE, "u1"), gb.zeros(SIZE, "u1"), random_array(SIZE, "u1")
    address = src.ptr
    with foreign.Stream(handle=handle) as theirs, stalled(theirs):
        theirs.write(address, values)
        probe.copy(dst, src, theirs.handle)
    assert_identical(dst, values)


# References

CALLS = {
    "allocate": lambda probe, array: probe.allocate(*packed(3), "i2,f4", placement(label="label")),
    "failing allocate": lambda probe, array: probe.allocate(*packed(300, -1), "i2,f4"),
    "view": lambda probe, array: probe.view(array, HOST, NO_STREAM),
    "failing view": lambda probe, array: probe.view(array, KERNEL, NO_STREAM),
    "copy": lambda probe, array: probe.copy(array, array[::-1], NO_STREAM),
    "failing copy": lambda probe, array: probe.copy(array, array[:2], NO_STREAM),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("place", ["host", "numpy"])
def test_no_call_leaks(probe, call, place):
    array, repeats = put(np.zeros(3), place), 2000

    def counts_after_repeating():
        for _ in range(repeats):
            with suppress(TypeError, ValueError):
                call(probe, array)
        gb.synchronize()  # lets go of the owners of released views
        return sys.getrefcount(array), sys.getallocatedblocks()

    references, blocks = counts_after_repeating()
    later_references, later_blocks = counts_after_repeating()
    assert later_references == references
    assert later_blocks - blocks < repeats // 2


# The example


def runs_of(mask):
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff([0, *changes, mask.size]).astype(np.uint32)


@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (37, 53)])
@pytest.mark.parametrize("place", ["numpy", "pinned"])
def test_the_example_decodes_strided_runs(masks, shape, place):
    expected = random_array(shape, bool)
    mask = masks.decode(put(runs_of(expected).repeat(2), place)[::2], shape)
    assert (mask.kind, mask.label, mask.pitch) == ("device", "mask", 512)
    assert_identical(mask, expected)


@pytest.mark.parametrize(
    ("runs", "shape", "error", "message"),
    [
        (np.uint32([1, 4]), (2, 3), ValueError, "add up"),
        (np.uint32([1, 2**32 - 1, 6]), (2, 3), ValueError, "add up"),
        (np.uint32([6]), (-2, -3), ValueError, "negative"),
        (np.int64([6]), (2, 3), TypeError, "not 1-D int64"),
        (np.uint32([[6]]), (2, 3), TypeError, "not 2-D uint32"),
    ],
)
def test_the_example_lets_go_of_everything_after_an_error(masks, runs, shape, error, message):
    references, live = sys.getrefcount(runs), gb.memory_stats("pinned").live_count
    with pytest.raises(error, match=message):
        masks.decode(runs, shape)
    gb.synchronize()  # lets go of the owners of released views
    assert sys.getrefcount(runs) == references
    assert gb.memory_stats("pinned").live_count <= live


@pytest.mark.backends("cpu")
@pytest.mark.skipif(not importlib.util.find_spec("setuptools"), reason="needs setuptools")
def test_the_example_builds_with_its_setup_script(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "extension")
    subprocess.run([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=folder, check=True)
    mask = c_api.load(folder / "masks.abi3.so").decode(np.uint32([1, 2, 1]), (2, 2))
    assert mask.to_numpy().tolist() == [[False, True], [True, False]]
