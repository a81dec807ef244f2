"""Real kernels that use box.h, launched by CuPy."""

import numpy as np
import pytest
from example_programs import load_example
from launches import check_addition, each_launch
from support import assert_identical, random_array

import gpubuf as gb

pytestmark = pytest.mark.backends("gpu")

SOURCE = """
#include <gpubuf/box.h>

extern "C" __global__ void add(gpubuf_box dst, gpubuf_box src, int folded) {
    const gpubuf_index here = folded ? gpubuf_folded_thread_index(dst) : gpubuf_thread_index(dst);
    if (gpubuf_contains(dst, here)) {
        GPUBUF_ITEM(float, dst, here) += GPUBUF_ITEM(float, src, here);
    }
}

extern "C" __global__ void sum_into_bins(gpubuf_box sums, gpubuf_box values, gpubuf_box bins,
                                         gpubuf_box locks) {
    const gpubuf_index here = gpubuf_thread_index(values);
    if (!gpubuf_contains(values, here)) {
        return;
    }
    const double2 value = GPUBUF_ITEM(double2, values, here);
    double2 *const sum = &GPUBUF_ITEM(double2, sums, GPUBUF_INDEX(GPUBUF_ITEM(int, bins, here)));
    const auto add_half = [&] {
        sum->x += value.x / 2;
        sum->y += value.y / 2;
    };
    // The second time, the sum is in this thread's cache, where a missing fence would leave it.
    gpubuf_with_lock(locks, sum, add_half);
    if (here.axis[0] % 3 == 0) {
        gpubuf_with_lock(locks, sum, add_half);  // with only some lanes of the warp
    }
}
"""


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def kernel(cupy):
    return lambda name: cupy.RawKernel(SOURCE, name, options=(f"-I{gb.get_include()}",))


@pytest.fixture(scope="module")
def stencil(cupy):
    return load_example("stencil.py")


@pytest.fixture(scope="module")
def appender(cupy):
    return load_example("vector_append.py")


@each_launch
@pytest.mark.parametrize("kind", ["device", "mapped", "managed"])
def test_a_kernel_reaches_each_item_once(kernel, shape, block, fold, kind):
    def launch(grid, threads, dst, src):
        kernel("add")(grid, threads, (dst, src, np.int32(fold)))

    check_addition(launch, shape, block, fold, kind)


@pytest.mark.parametrize(("count", "bin_count"), [(10_001, 1), (100_003, 61), (1_000_003, 100_003)])
def test_complex_sums_are_exact_under_contention(kernel, count, bin_count):
    # Whole numbers and their halves, of which the sum is the same in any order.
    values = np.ceil(random_array((count, 2), "f8")).view("c16")[:, 0]
    bins = (random_array(count, "u4") % bin_count).astype("i4")
    expected = np.zeros(bin_count, "c16")
    np.add.at(expected, bins, values / 2)
    np.add.at(expected, bins[::3], values[::3] / 2)

    sums, locks = gb.zeros(bin_count, "c16"), gb.lock_table()
    buffers = (sums, gb.from_numpy(values), gb.from_numpy(bins), locks)
    kernel("sum_into_bins")(gb.grid_for(count, 128), (128,), tuple(each.box for each in buffers))
    assert_identical(sums, expected)
    assert not locks.to_numpy().any()


def test_a_mirror_waits_for_the_kernels_of_a_closed_block(kernel):
    mirror, ones = gb.Mirror(2**20, "f4"), gb.full(2**20, 1, "f4")
    add, grid = kernel("add"), gb.grid_for(2**20, 256)
    with mirror.device("rw") as buffer:
        for _ in range(100):
            add(grid, (256,), (buffer.box, ones.box, np.int32(False)))
    with mirror.host("r") as array:
        assert_identical(array, np.full(2**20, 100, "f4"))


def printed_numbers(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [float(word) for line in lines for word in line.split(":")[1].split()]


def diffused(plate, steps):
    for _ in range(steps):
        edged = np.pad(plate, 1)
        around = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
        plate = plate / 2 + around / 8
    return plate


@pytest.mark.parametrize("shape", [(1, 1), (8, 32), (37, 131)])
def test_the_stencil_agrees_with_numpy(stencil, shape):
    plate = random_array(shape, "f4")
    np.testing.assert_allclose(stencil.diffuse(plate, 5), diffused(plate, 5), rtol=1e-6)


def test_the_stencil_script_prints_the_total_and_the_peak(stencil, capsys):
    stencil.main()
    plate = diffused(stencil.hot_spot(), stencil.DEMO_STEPS)
    assert printed_numbers(capsys) == pytest.approx([plate.sum(), plate.max()], rel=1e-4)


@pytest.mark.parametrize("capacity", [0, 10, 37 * 131])
@pytest.mark.parametrize("threshold", [50, 1000])
def test_the_appender_finds_every_bright_pixel(appender, capacity, threshold):
    image = random_array((37, 131), "f4")
    found = appender.bright_pixels(gb.from_numpy(image, pitched=True), threshold, capacity)
    assert sorted(found.to_numpy().tolist()) == np.argwhere(image > threshold).tolist()


def test_a_kernel_that_overflows_a_vector_makes_its_count_raise(appender):
    found = gb.Vector(10, "i8", item_shape=(2,))
    appender.append_bright(found, gb.full((5, 5), 1, "f4"), 0)
    with pytest.raises(ValueError, match="holds 25, past the capacity of 10"):
        _ = found.data


def test_the_appender_script_prints_the_count_and_the_centre(appender, capsys):
    appender.main()
    positions = np.argwhere(appender.noise() > np.float32(appender.DEMO_THRESHOLD))
    expected = [len(positions), *positions.mean(axis=0)]
    assert printed_numbers(capsys) == pytest.approx(expected, abs=1e-4)
