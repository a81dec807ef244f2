"""What is special to CuPy: negative strides, managed memory, both protocols and raw kernels."""

import numpy as np
import pytest
from foreign_arrays import SHAPE, each_ascending_view, each_view
from libraries import CuPy
from offers import InterfaceOf
from stalling import stalled
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("gpu")


@pytest.fixture
def cupy():
    return CuPy().cupy


@each_ascending_view
@pytest.mark.parametrize(
    ("kind", "function"),
    [
        *[("device", "from_dlpack"), ("managed", "from_dlpack")],
        *[("device", "asarray"), ("managed", "asarray"), ("mapped", "asarray")],
    ],
)
def test_cupy_writes_through_a_view(cupy, kind, function, take):
    values = random_array(SHAPE, "f4")
    buffer = gb.from_numpy(values, kind=kind, pitched=True)
    array = getattr(cupy, function)(take(buffer))
    assert (array.data.ptr, array.strides) == (take(buffer).ptr, take(buffer).strides)
    array *= 2
    take(values)[...] *= 2
    assert_identical(buffer, values)


def test_a_reversed_view_goes_through_the_array_interface(cupy):
    values = random_array(SHAPE, "f4")
    view = gb.from_numpy(values, pitched=True)[::-1, ::-2]
    array = cupy.asarray(view)
    assert (array.data.ptr, array.strides) == (view.ptr, view.strides)
    assert_identical(array.get(), values[::-1, ::-2])


@each_view
@pytest.mark.parametrize("offer", [lambda array: array, InterfaceOf], ids=["DLPack", "interface"])
def test_any_view_of_cupys_is_shared(cupy, offer, take):
    values = random_array(SHAPE, "f4")
    array = take(cupy.asarray(values))
    buffer = gb.wrap(offer(array))
    assert (buffer.ptr, buffer.strides) == (array.data.ptr, array.strides)
    assert_identical(buffer, take(values))


def test_cupys_managed_memory_reaches_numpy_after_its_work(cupy):
    values = random_array(SHAPE, "f4")
    array = cupy.ndarray(SHAPE, "f4", cupy.cuda.malloc_managed(values.nbytes))
    update = cupy.asarray(values)
    cupy.copyto(array, -update)
    gb.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, stalled(stream) as stall:
        cupy.copyto(array, update)
        buffer = gb.wrap(array)
        stall.release_after()
        assert_identical(np.asarray(buffer), values)
    assert buffer.kind == "managed"


def test_cupys_interface_names_its_current_stream(cupy):
    values = random_array(SHAPE, "f4")
    array, update, dst = cupy.asarray(-values), cupy.asarray(values), gb.empty(SHAPE, "f4")
    cupy.copyto(cupy.empty_like(array), update)
    gb.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, stalled(stream) as stall:
        cupy.copyto(array, update)
        gb.copy(dst, InterfaceOf(array), stream=gb.Stream())
        stall.release_after()
        assert_identical(dst, values)


def test_the_per_thread_stream(cupy):
    buffer, stream = gb.zeros(3, "f4"), cupy.cuda.Stream.ptds
    with stream, stalled(stream) as stall:
        buffer.fill(7, stream=stream)
        stall.release_after()
        assert cupy.from_dlpack(buffer).get().tolist() == [7, 7, 7]
        assert stall.is_over


def test_a_raw_kernel_takes_an_address_and_a_pitch(cupy):
    number_rows = cupy.RawKernel(
        """extern "C" __global__ void number_rows(char *rows, size_t pitch) {
            ((int *)(rows + blockIdx.x * pitch))[threadIdx.x] += blockIdx.x;
        }""",
        "number_rows",
    )
    number_rows.compile()
    buffer, ours = gb.zeros(SHAPE, "i4", pitched=True), gb.Stream()
    with cupy.cuda.Stream(non_blocking=True) as stream, stalled(ours) as stall:
        buffer.fill(100, stream=ours)
        stall.release_after()
        arguments = np.uint64(buffer.ptr_for(stream)), np.uint64(buffer.pitch)
        number_rows(SHAPE[:1], SHAPE[1:], arguments)
    assert_identical(buffer, 100 + np.indices(SHAPE, "i4")[0])
