"""JAX, whose arrays are immutable and compact, and whose streams are its own affair."""

import os

import numpy as np
import pytest
from foreign_arrays import SHAPE
from stalling import stalled
from support import BFLOAT16, assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("gpu")


@pytest.fixture(scope="module")
def jax():
    # Otherwise JAX takes most of the GPU's memory for itself.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX was installed without CUDA")
    return jax


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f2", BFLOAT16, "f4", "c8"], ids=str)
def test_compact_arrays_are_shared_both_ways(jax, dtype):
    values = random_array(SHAPE, dtype)
    buffer = gb.from_numpy(values)
    array = jax.dlpack.from_dlpack(buffer)
    assert array.unsafe_buffer_pointer() == buffer.ptr
    assert_identical(np.asarray(array), values)

    array = jax.device_put(values)
    buffer = gb.wrap(array)
    assert (buffer.kind, buffer.ptr) == ("device", array.unsafe_buffer_pointer())
    assert_identical(buffer[::-1, 1::2], values[::-1, 1::2])


def test_a_row_of_a_pitched_buffer_is_shared(jax):
    values = random_array(SHAPE, "f4")
    row = gb.from_numpy(values, pitched=True)[3, :-2]
    array = jax.dlpack.from_dlpack(row)
    assert array.unsafe_buffer_pointer() == row.ptr
    assert_identical(np.asarray(array), values[3, :-2])


def test_a_pitched_buffer_has_to_be_packed(jax):
    values = random_array(SHAPE, "f4")
    buffer = gb.from_numpy(values, pitched=True)
    with pytest.raises((RuntimeError, ValueError, BufferError), match=r"(?i)strid|layout"):
        jax.dlpack.from_dlpack(buffer)
    assert_identical(np.asarray(jax.dlpack.from_dlpack(buffer.copy())), values)


READS = {
    "blocking": gb.copy,
    "async": gb.copy_async,
    "on a stream": lambda dst, src: gb.copy(dst, src, stream=gb.Stream()),
    "wrapped": lambda dst, src: gb.copy(dst, gb.wrap(src), stream=gb.Stream()),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_pending_work_is_handed_to_jax_and_back(jax, read):
    values, stream = random_array(SHAPE, "f4"), gb.Stream()
    buffer, update = gb.zeros(SHAPE, "f4"), gb.from_numpy(values)
    dst = gb.empty(SHAPE, "f4", pitched=True)
    negate = jax.jit(jax.numpy.negative)
    negate(jax.dlpack.from_dlpack(gb.zeros(SHAPE, "f4"))).block_until_ready()  # compiles it
    with stalled(stream) as stall:
        gb.copy(buffer, update, stream=stream)
        stall.release_after(0.1)  # longer than JAX takes to dispatch
        read(dst, negate(jax.dlpack.from_dlpack(buffer)))
        assert_identical(dst, -values)


def test_an_array_of_jax_outlives_its_buffer(jax):
    values = random_array(SHAPE, "f4")
    array = jax.dlpack.from_dlpack(gb.from_numpy(values))
    gb.trim()
    successors = [gb.zeros(SHAPE, "f4") for _ in range(3)]
    assert array.unsafe_buffer_pointer() not in [successor.ptr for successor in successors]
    assert_identical(np.asarray(array), values)
