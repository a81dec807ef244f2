"""Textures: which views can be bound, how long one lasts, and what kernels read through it."""

import fake_driver
import foreign
import numpy as np
import pytest
from accesses import each_how, start_copy
from holdings import is_live
from stalling import delayed, stalled
from support import BFLOAT16, assert_identical, bytes_of, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("fake", "gpu")
on_the_stand_in = pytest.mark.backends("fake")
on_a_real_gpu = pytest.mark.backends("gpu")

each_kind = pytest.mark.parametrize("kind", ["device", "mapped", "managed"])

# The type that a kernel fetches, by dtype.
TEXELS = {
    **{"?": "uchar1", "u1": "uchar1", "u2": "ushort1", "u4": "uint1"},
    **{"i1": "char1", "i2": "short1", "i4": "int1", "f2": "float1", "f4": "float1", "c8": "float2"},
    **{"S1": "uchar1", BFLOAT16: "ushort1", "u2,u2": "uint1"},
    **{"i8": "uint2", "f8": "uint2", "c16": "uint4"},
}
# The same, by dtype and the length of a third axis.
CHANNEL_TEXELS = {
    **{("u1", 1): "uchar1", ("u1", 2): "uchar2", ("u1", 4): "uchar4", ("i2", 4): "short4"},
    **{("f2", 2): "float2", ("f4", 4): "float4", ("c8", 2): "float4", ("f8", 2): "uint4"},
}


def aligned(shape, dtype="u1", **placement):
    return gb.empty(shape, dtype, align=512, **placement)


def pitched(shape, dtype="u1", **placement):
    return gb.empty(shape, dtype, pitched=True, pitch_axis=0, **placement)


# What can be bound


@each_kind
def test_a_texture_has_a_handle_and_its_buffer(kind):
    buffer = aligned(100, kind=kind)
    first, second = buffer.texture(), buffer.texture()
    assert isinstance(first, gb.Texture)
    assert first.buffer is buffer
    assert len({0, first.handle, first.handle, second.handle}) == 3


@pytest.mark.parametrize("dtype", TEXELS, ids=str)
def test_elements_of_1_to_16_bytes(dtype):
    assert aligned(100, dtype).texture().handle
    assert pitched((7, 100), dtype).texture().handle


@pytest.mark.parametrize(("dtype", "channels"), CHANNEL_TEXELS)
def test_a_third_axis_holds_channels(dtype, channels):
    assert pitched((7, 100, channels), dtype).texture().handle


BINDABLE = {
    "an aligned slice": lambda: aligned(2000)[512:-3],
    "one row": lambda: pitched((7, 100))[3],
    "one item of a stepped view": lambda: aligned(100)[::100],
    "every second row": lambda: pitched((7, 100))[1::2],
    "the first columns": lambda: pitched((7, 100))[:, :9],
    "one column": lambda: pitched((7, 100))[:, :1],
    "packed rows of 32 bytes": lambda: aligned((7, 32)),
    "the transpose of Fortran order": lambda: gb.empty((100, 7), order="F", pitched=True).T,
    "a plane of a volume": lambda: gb.empty((3, 7, 100), pitched=True)[2],
    "a device view": lambda: aligned(100, kind="mapped").device_view(),
    "a wrap": lambda: gb.from_pointer((own := aligned(100)).ptr, 100, "u1", owner=own),
    "read-only": lambda: gb.from_pointer(
        (own := aligned(9)).ptr, 1, "u1", owner=own, readonly=True
    ),
}


@pytest.mark.parametrize("make", BINDABLE.values(), ids=BINDABLE)
def test_views_that_can_be_bound(make):
    assert make().texture().handle


UNBINDABLE = {
    "no axes": ("axes", lambda: aligned(())),
    "four axes": ("axes", lambda: pitched((2, 2, 2, 2))),
    "no items": ("empty", lambda: aligned(0)),
    "no rows": ("empty", lambda: pitched((0, 32))),
    "stepped": ("dense", lambda: aligned(100)[::2]),
    "reversed": ("dense", lambda: aligned(513)[::-1]),
    "transposed": ("dense", lambda: pitched((32, 32)).T),
    "stepped channels": ("dense", lambda: pitched((7, 32, 4))[..., ::2]),
    "some of the channels": ("dense", lambda: pitched((7, 32, 4))[..., :2]),
    "3 bytes": ("16 bytes", lambda: aligned(100, "S3")),
    "32 bytes": ("16 bytes", lambda: aligned(100, "S32")),
    "3 channels": ("channels", lambda: pitched((7, 32, 3))),
    "8 channels": ("channels", lambda: pitched((7, 32, 8))),
    "4 channels of 8 bytes": ("16 bytes", lambda: pitched((7, 32, 4), "f8")),
    "swapped bytes": ("byte order", lambda: aligned(100, ">f4")),
    "an offset": ("address.* 512", lambda: aligned(1000)[256:]),
    "a crop": ("address.* 512", lambda: pitched((7, 100))[:, 32:]),
    "an odd pitch": ("pitch.* 32", lambda: aligned((7, 48))),
    "reversed rows": ("pitch", lambda: pitched((7, 100))[::-1]),
}


@pytest.mark.parametrize(("condition", "make"), UNBINDABLE.values(), ids=UNBINDABLE)
def test_the_error_names_the_condition_that_failed(condition, make):
    buffer = make()
    with pytest.raises(ValueError, match=condition):
        buffer.texture()


@on_the_stand_in
@pytest.mark.parametrize(
    ("condition", "limit", "step", "make"),
    [
        ("width", 2**28, 1, lambda items: aligned(items, "u2")),
        ("width", 131072, 1, lambda width: pitched((2, width, 2), "u2")),
        ("height", 65000, 1, lambda height: aligned((height, 32))),
        ("pitch", 2097120, 32, lambda pitch: aligned((2, 32), pitch=pitch)),
    ],
    ids=["1-D width", "2-D width", "height", "pitch"],
)
def test_each_limit_of_the_device_is_met_exactly(condition, limit, step, make):
    assert make(limit).texture().handle
    with pytest.raises(ValueError, match=f"{condition}.*{limit}"):
        make(limit + step).texture()


@pytest.mark.parametrize("kind", ["pinned", "host"])
def test_memory_that_kernels_do_not_address_is_refused(kind):
    with pytest.raises(TypeError, match=kind):
        aligned(100, kind=kind).texture()


@pytest.mark.backends("cpu", "fake", "gpu")
@each_kind
def test_the_cpu_has_no_textures(kind):
    with pytest.raises(gb.DeviceError, match="cpu"):
        aligned(100, kind=kind, device="cpu").texture()


def test_only_a_buffer_makes_a_texture():
    with pytest.raises(TypeError):
        gb.Texture()


@on_the_stand_in
def test_a_texture_of_another_gpu_leaves_the_current_one_alone():
    with foreign.on_device(0):
        assert aligned(100, device=1).texture().handle
        gb.synchronize()
        assert foreign.current_device() == 0


@on_the_stand_in
def test_a_failure_of_the_driver_holds_nothing():
    buffer = aligned(100)
    with (
        fake_driver.failing("cuTexObjectCreate"),
        pytest.raises(gb.DeviceError, match="cuTexObjectCreate"),
    ):
        buffer.texture()
    gb.synchronize()
    assert gb.find(buffer.ptr).refcount == 1
    assert buffer.texture().handle


# Ordering and lifetime


@each_how
def test_reading_the_handle_waits_for_pending_copies(how):
    buffer, sevens, stream = aligned(100), gb.full(100, 7, "u1"), gb.Stream()
    texture = buffer.texture()
    with stalled(stream) as stall:
        start_copy(how, buffer, sevens, stream)
        stall.release_after()
        assert texture.handle
        assert stall.is_over


def test_a_texture_exposes_its_memory():
    texture, theirs = aligned(100).texture(), foreign.Stream()
    assert texture.handle
    with delayed(theirs) as stall:
        pass
    texture.buffer.fill(0)
    assert stall.is_over


@each_kind
def test_a_texture_keeps_its_memory(kind):
    texture = aligned(100, kind=kind, label="bound").texture()
    gb.trim()
    assert is_live("bound")
    del texture
    gb.synchronize()
    assert not is_live("bound")


@on_the_stand_in
@pytest.mark.parametrize("reclaim", [gb.trim, gb.synchronize], ids=["trim", "synchronize"])
def test_a_dropped_texture_is_destroyed_only_after_earlier_work(reclaim):
    gb.trim()
    texture, theirs = aligned(100).texture(), foreign.Stream()
    assert texture.handle
    with stalled(theirs) as stall:
        fake_driver.reset_counters()
        del texture
        assert fake_driver.calls() == 0
        aligned(12345)  # is not in the cache, so it looks for what can be reclaimed
        assert fake_driver.calls("cuTexObjectDestroy") == 0
        stall.release_after()
        reclaim()
        assert stall.is_over
    assert fake_driver.calls("cuTexObjectDestroy") == 1


@on_the_stand_in
def test_dropped_textures_do_not_pile_up():
    buffer = aligned(100)
    gb.trim()
    fake_driver.reset_counters()
    for _ in range(5000):
        assert buffer.texture().handle
    assert fake_driver.calls("cuTexObjectCreate") == 5000
    assert fake_driver.calls("cuTexObjectDestroy") >= 5000 - 2 * 512
    gb.trim()
    assert fake_driver.calls("cuTexObjectDestroy") == 5000


@on_the_stand_in
def test_exit_with_live_and_dropped_textures(run_child):
    code = """
        import gpubuf as gb

        cycle = [gb.empty(100, align=512).texture() for _ in range(2)]
        cycle[0] = cycle
    """
    assert run_child(code).stderr == ""


# What kernels read

# Each block writes one row of `out`. In 2-D, it starts `margin` texels outside the texture.
READER_SOURCE = """
#define READERS(T)                                                                              \\
    extern "C" __global__ void line_of_##T(cudaTextureObject_t texture, T *out, int) {          \\
        out[threadIdx.x] = tex1Dfetch<T>(texture, threadIdx.x);                                 \\
    }                                                                                           \\
    extern "C" __global__ void plane_of_##T(cudaTextureObject_t texture, T *out, int margin) {  \\
        const float x = threadIdx.x + 0.25f - margin, y = blockIdx.x + 0.75f - margin;          \\
        out[blockIdx.x * blockDim.x + threadIdx.x] = tex2D<T>(texture, x, y);                   \\
    }
""" + "".join(f"READERS({name})\n" for name in sorted({*TEXELS.values(), *CHANNEL_TEXELS.values()}))


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def readers(cupy):
    return cupy.RawModule(code=READER_SOURCE)


def start_reading(readers, texture, texel, out, margin=0):
    """Launches on CuPy's current stream."""
    form, rows, width = ("line", 1, len(out)) if out.ndim == 1 else ("plane", *out.shape[:2])
    arguments = np.uint64(texture.handle), np.uint64(out.ptr), np.int32(margin)
    readers.get_function(f"{form}_of_{texel}")((rows,), (width,), arguments)


def assert_reads(readers, buffer, texel, values, margin=0):
    expected = values.astype("f4") if values.dtype == "f2" else values
    out = gb.zeros(expected.shape, expected.dtype)
    start_reading(readers, buffer.texture(), texel, out, margin)
    assert_identical(bytes_of(out.to_numpy()), bytes_of(expected))


@on_a_real_gpu
@each_kind
@pytest.mark.parametrize("shape", [(1000,), (37, 53)], ids=["1-D", "2-D"])
@pytest.mark.parametrize(("dtype", "texel"), TEXELS.items(), ids=str)
def test_a_kernel_reads_every_element(readers, kind, shape, dtype, texel):
    values = random_array(shape, dtype)
    assert_reads(readers, gb.from_numpy(values, kind=kind, pitched=True), texel, values)


@on_a_real_gpu
@pytest.mark.parametrize(("dtype", "channels"), CHANNEL_TEXELS)
def test_a_kernel_reads_channels(readers, dtype, channels):
    values = random_array((37, 53, channels), dtype)
    image = gb.from_numpy(values, pitched=True, pitch_axis=0)
    assert_reads(readers, image, CHANNEL_TEXELS[dtype, channels], values)


@on_a_real_gpu
def test_coordinates_are_clamped_to_the_view(readers):
    values, index = random_array((37, 200), "f4"), np.s_[3:-3:2, 128:-9]
    view = gb.from_numpy(values, pitched=True)[index]
    assert_reads(readers, view, "float1", np.pad(values[index], 2, mode="edge"), margin=2)


@on_a_real_gpu
def test_a_later_kernel_reads_what_was_copied_after_binding(readers):
    texture, out = aligned(1000, "i4").texture(), gb.empty(1000, "i4")
    for values in random_array((2, 1000), "i4"):
        gb.copy_async(texture.buffer, values)
        start_reading(readers, texture, "int1", out)
        assert_identical(out, values)


@on_a_real_gpu
@each_kind
def test_a_dropped_texture_outlives_a_stalled_kernel(cupy, readers, kind):
    values, out = random_array(1000, "i4"), gb.empty(1000, "i4")
    texture = gb.from_numpy(values, kind=kind, align=512).texture()
    start_reading(readers, texture, "int1", out)  # loading a kernel may wait for the device
    out.fill(0)
    with cupy.cuda.Stream(non_blocking=True) as stream, stalled(stream) as stall:
        start_reading(readers, texture, "int1", out)
        del texture
        stall.release_after()
        # It would take over both the memory and the handle, if either were free.
        successor = gb.zeros(1000, "i4", kind=kind, align=512).texture()
        assert_identical(out, values)
    assert not successor.buffer.to_numpy().any()
