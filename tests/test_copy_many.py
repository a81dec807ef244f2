"""copy_many has the result of its copies in order, however it batches them."""

import itertools

import fake_driver
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy_versions import COPYTO_CHECKS_INTEGERS, needs
from support import (
    DIRECTIONS,
    PLACES,
    KiB,
    Twin,
    assert_identical,
    check_copy_many,
    layouts,
    places,
    random_array,
    shapes,
)

import gpubuf as gb

each_direction = pytest.mark.parametrize(
    ("dst_place", "src_place"), DIRECTIONS.values(), ids=DIRECTIONS
)


@each_direction
def test_many_separate_arrays(dst_place, src_place):
    sizes = [1, 7, 0, 4096, 333, 64, 5001] * 20
    check_copy_many(
        [(Twin.random(n, "u1", dst_place), Twin.random(n, "u1", src_place)) for n in sizes]
    )


@each_direction
@pytest.mark.parametrize(
    "shape", [(5000, 3), (1000, 4 * KiB), (300, 250 * KiB)], ids=["tiny", "4 KiB", "beyond staging"]
)
def test_shuffled_rows(dst_place, src_place, shape):
    dst, src = Twin.random(shape, "u1", dst_place), Twin.random(shape, "u1", src_place)
    order = np.random.default_rng(0).permutation(shape[0])
    check_copy_many([(dst[to], src[source]) for source, to in enumerate(order)])


def test_all_places_and_sizes_in_one_call():
    cases = itertools.product([5, 70_000, 900], PLACES, PLACES)
    check_copy_many(
        [(Twin.random(n, "i4", dst), Twin.random(n, "i4", src)[::-1]) for n, dst, src in cases]
    )


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("middle", PLACES)
@each_direction
def test_a_pair_sees_earlier_pairs_and_no_later_ones(dst_place, middle, src_place, size):
    first, second, third = (
        Twin.random(size, "i4", place) for place in (src_place, middle, dst_place)
    )
    fresh = Twin.random(size, "i4", src_place)
    check_copy_many([(second, first), (third, second), (second, fresh), (first, third)])


@each_direction
def test_the_last_write_wins(dst_place, src_place):
    dst, src = Twin.random(300, "i4", dst_place), Twin.random((200, 100), "i4", src_place)
    check_copy_many([(dst[row : row + 100], src[row]) for row in range(200)])


@pytest.mark.parametrize("place", PLACES)
def test_a_value_travels_down_a_chain(place):
    rows = Twin.random((100, 8), "i4", place)
    check_copy_many([(rows[row + 1], rows[row, ::-1]) for row in range(99)])


@pytest.mark.parametrize("threads", [4], indirect=True)
@pytest.mark.parametrize("ahead", [1, -1, 300], ids=["reads the last", "reads the next", "apart"])
def test_the_workers_share_only_independent_host_copies(threads, ahead):
    rows = Twin.random((600, 4001), "i4", "numpy")
    check_copy_many([(rows[row + ahead], rows[row, ::-1]) for row in range(1, 300)])


@pytest.mark.parametrize("reads_first", [False, True])
@pytest.mark.parametrize("long_side", ["dst", "src"])
def test_a_long_span_is_seen_behind_short_ones(long_side, reads_first):
    grid, line = Twin.random((300, 300), "i4", "device"), Twin.random((3, 300), "i4", "device")
    short = [(grid[row, 1:], line[0, 1:]) for row in range(1, 290)]
    if long_side == "dst":
        write, read = (grid[:, 0], line[1]), (line[2, :1], grid[299, :1])
    else:
        write, read = (grid[299, :1], line[1, :1]), (line[2], grid[:, 0])
    check_copy_many([read, *short, write] if reads_first else [write, *short, read])


@pytest.mark.parametrize("reads_first", [False, True])
def test_copies_that_are_too_many_to_compare_keep_their_order(reads_first):
    grid, lines = Twin.random((9, 600), "i4", "device"), Twin.random((600, 9), "i4", "device")
    writes = [(grid[:, column], lines[column]) for column in range(599)]
    read = (lines[599], grid[:, 598])
    check_copy_many([read, *writes] if reads_first else [*writes, read])


@pytest.mark.parametrize("threads", [4], indirect=True)
def test_the_workers_get_no_host_copies_that_are_too_many_to_compare(threads):
    grid = Twin.random((4001, 600), "i4", "numpy")
    check_copy_many([(grid[:, column + 1], grid[:, column]) for column in range(599)])


@pytest.mark.backends("fake")
def test_a_few_long_spans_do_not_split_a_batch():
    grid, rows = gb.empty((2000, 24), "i4"), gb.empty((2000, 24), "i4")
    columns = [(grid[:, column], rows[:, column]) for column in range(16)]
    fake_driver.reset_counters()
    gb.copy_many([*columns, *zip(grid[:, 16:], rows[:, 16:], strict=True)])
    assert fake_driver.calls("cuLaunchKernel") < 2016 / 50


def test_device_pairs_of_many_axes_fill_a_launch_sooner():
    dst, src = (Twin.random((40, *[3] * 7), "u2", "device") for _ in range(2))
    corners = (slice(None, None, 2),) * 7
    check_copy_many([(dst[n][corners[: n % 8]], src[n][corners[: n % 8]]) for n in range(40)])


@pytest.mark.parametrize("middle", ["device", "managed"])
def test_large_pairs_that_need_no_staging_keep_their_order(middle):
    first, last = (Twin.random(3072 * KiB, "u1", "pinned") for _ in range(2))
    second, third, filled = (Twin.random(3072 * KiB, "u1", middle) for _ in range(3))
    chain = [(second, first), (third, second[::-1]), (last, third), (first, third), (third, last)]
    # The host reads the value of a fill, which the pairs before it have to have delivered.
    check_copy_many([*chain, (filled, last[7:8]), (second[1:], second[:-1]), (last, second)])


@pytest.mark.backends("fake")
@pytest.mark.parametrize(("count", "waits"), [(10, 1), (300, 2)])
@pytest.mark.parametrize("src_place", ["pinned", "managed"])
def test_pairs_that_need_no_staging_share_a_wait_for_each_256_mib(count, waits, src_place):
    dst, src = gb.empty((count, 1024 * KiB), "u1"), Twin.random(1024 * KiB, "u1", src_place)
    fake_driver.reset_counters()
    gb.copy_many([(row, src.actual) for row in dst])
    assert fake_driver.calls("cuStreamSynchronize") == waits
    for row in dst:
        assert_identical(row, src.model)


@pytest.mark.backends("fake")
def test_a_chain_on_the_device_has_one_wait():
    rows = Twin.random((70, 1000), "u1", "device")
    fake_driver.reset_counters()
    gb.copy_many([(rows.actual[row + 1], rows.actual[row]) for row in range(69)])
    assert fake_driver.calls("cuStreamSynchronize") == 1
    assert_identical(rows.actual[-1], rows.model[0])


@pytest.mark.backends("fake")
def test_large_pairs_keep_their_order_from_one_gpu_to_another():
    values = random_array(300 * KiB, "u1")
    first, second = gb.from_numpy(values, device=0), gb.zeros(values.shape, "u1", device=1)
    between = gb.zeros(values.shape, "u1", kind="pinned")
    gb.copy_many([(between, first), (second, between)])
    assert_identical(second, values)


def test_a_buffer_and_its_numpy_view_depend_on_each_other():
    values = random_array(50, "i4")
    mapped, result = gb.zeros(50, "i4", kind="mapped"), gb.zeros(50, "i4")
    gb.copy_many([(mapped.device_view(), gb.from_numpy(values)), (result, np.asarray(mapped))])
    assert_identical(result, values)


def test_scalars_lists_and_exporters_from_an_iterator():
    buffer, out = gb.zeros((3, 2), "u1"), bytearray(6)
    pairs = [(buffer[0], 1), [buffer[1], [True, False]], (buffer[2], b"\2\3")]
    assert gb.copy_many(iter([*pairs, (out, buffer.reshape(6))])) is None
    assert list(out) == [1, 1, 1, 0, 2, 3]


def test_temporaries_from_a_generator_stay_alive():
    buffer = gb.empty((200, 50), "i8")
    gb.copy_many((buffer[row], np.full(50, row)) for row in range(200))
    assert_identical(buffer, np.arange(200).repeat(50).reshape(200, 50))


def test_a_conversion_by_numpy_keeps_its_turn():
    seconds = Twin.of(np.arange(10).astype("m8[s]"), "numpy")
    staged, millis = Twin.random(10, "m8[s]", "device"), Twin.random(10, "m8[ms]", "device")
    check_copy_many([(staged, seconds), (millis, staged), (staged, seconds[::-1])])


def test_no_pairs():
    assert gb.copy_many([]) is None


@pytest.mark.parametrize(
    ("bad_pair", "error"),
    [
        pytest.param((np.zeros(3), np.zeros(4)), ValueError, id="shapes"),
        pytest.param((np.zeros(3, "i4"), np.zeros(3)), TypeError, id="casting"),
        pytest.param((b"abc", np.zeros(3, "u1")), ValueError, id="read-only"),
        pytest.param((np.ndarray(3, "u1", bytearray(1), 0, (0,)), 1), ValueError, id="overlap"),
        pytest.param(
            (np.zeros(3, "u1"), 256),
            OverflowError,
            id="scalar",
            marks=needs(COPYTO_CHECKS_INTEGERS),
        ),
        pytest.param(([0], [1]), TypeError, id="list as dst"),
        pytest.param((np.zeros(3),), (TypeError, ValueError), id="one item"),
        pytest.param((np.zeros(3), 1, 2), (TypeError, ValueError), id="three items"),
        pytest.param(None, TypeError, id="no pair"),
    ],
)
def test_every_pair_is_checked_before_any_byte_moves(bad_pair, error):
    small, large = Twin.random(3, "f8", "numpy"), Twin.random(100_000, "f8", "device")
    with pytest.raises(error, match=r"in pairs\[2\]"):
        gb.copy_many([(small.actual, gb.zeros(3)), (large.actual, np.zeros(100_000)), bad_pair])
    small.check()
    large.check()


def test_an_error_in_the_iterable_writes_nothing():
    dst = Twin.random(3, "f8", "device")

    def pairs():
        yield dst.actual, 0
        raise KeyError

    with pytest.raises(KeyError):
        gb.copy_many(pairs())
    dst.check()


integers = st.sampled_from(["i4", "i4", "u1", ">i2", "i8"]).map(np.dtype)


@settings(max_examples=40)
@given(st.data(), places, places, st.lists(shapes(2 * KiB), min_size=2, max_size=6))
def test_pieces_of_any_layout(data, dst_place, src_place, piece_shapes):
    def piece(shape, place):
        return data.draw(layouts(shape, data.draw(integers))).twin(place)

    check_copy_many([(piece(shape, dst_place), piece(shape, src_place)) for shape in piece_shapes])


@settings(max_examples=100)
@given(st.data(), st.lists(st.tuples(integers, places), min_size=1, max_size=4))
def test_pairs_that_depend_on_each_other_at_random(data, allocations):
    twins = [Twin.random((12, 40), dtype, place) for dtype, place in allocations]

    def window(rows, columns):
        twin = twins[data.draw(st.integers(0, len(twins) - 1))]
        top, left = data.draw(st.integers(0, 12 - rows)), data.draw(st.integers(0, 40 - columns))
        return twin[top : top + rows, left : left + columns]

    sizes = st.tuples(st.integers(1, 6), st.sampled_from([40, 1, 7]))
    check_copy_many(
        [
            (window(*size), window(*size))
            for size in data.draw(st.lists(sizes, min_size=4, max_size=10))
        ]
    )
