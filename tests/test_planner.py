"""The planner as a pure function. The cases lie far from its crossovers, which may be retuned."""

import itertools
import math
import random
from functools import partial

import numpy as np
import pytest
from planner import DEVICE_STAGING, DST, PINNED_STAGING, SRC, Loop, Place, Plan, constant
from planner.arrays import DST_ADDRESS, SRC_ADDRESS, Array, random_shape, random_tangle, random_view

pytestmark = pytest.mark.backends("cpu")

PAGEABLE, PINNED, GPU, OTHER_GPU = Place
N = 4096
NUMBERS = ("u1", "i2", "f2", "f4", ">f4", "f8", "c16")
CROSSINGS = ((GPU, PAGEABLE), (GPU, PINNED), (PAGEABLE, GPU), (PINNED, GPU))

to = partial(Array.dense, DST_ADDRESS)
of = partial(Array.dense, SRC_ADDRESS)
DST_SQUARE, SRC_SQUARE = to("f4", N, N), of("f4", N, N)


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


@table(
    ("dst", "src", "places", "route"),
    {
        "empty": (to("f4", 0, N), of("f4", N), (GPU, PAGEABLE), "nothing"),
        "onto itself": (DST_SQUARE, DST_SQUARE, (GPU, GPU), "nothing"),
        "converted in place": (to("f4", N), to("i4", N), (GPU, GPU), "overlap"),
        "shifted": (DST_SQUARE[1:], DST_SQUARE[:-1], (GPU, GPU), "overlap"),
        "interleaved": (DST_SQUARE[:, ::2], DST_SQUARE[:, 1::2], (GPU, GPU), "device"),
        "host": (DST_SQUARE, SRC_SQUARE, (PINNED, PAGEABLE), "host"),
        "upload": (DST_SQUARE, SRC_SQUARE, (GPU, PINNED), "upload"),
        "download": (DST_SQUARE, SRC_SQUARE, (PAGEABLE, GPU), "download"),
        "two GPUs": (DST_SQUARE, SRC_SQUARE, (OTHER_GPU, GPU), "relay"),
        "scalar": (DST_SQUARE, of("f4"), (GPU, PAGEABLE), "fill"),
        "scalar of an odd size": (to("V3", N), of("V3"), (GPU, PAGEABLE), "upload"),
        "scalar on the GPU": (DST_SQUARE, of("f4"), (GPU, GPU), "device"),
    },
)
def test_route(dst, src, places, route):
    assert Plan(dst, src, *places).route == route


@pytest.mark.parametrize("upload", [True, False], ids=["upload", "download"])
@table(
    ("on_gpu", "on_host", "place", "legs"),
    {
        "pinned": (DST_SQUARE, SRC_SQUARE, PINNED, "transfer"),
        "pageable": (DST_SQUARE, SRC_SQUARE, PAGEABLE, "host transfer"),
        "both reversed": (DST_SQUARE[::-1, ::-1], SRC_SQUARE[::-1, ::-1], PINNED, "transfer"),
        "wide rows": (DST_SQUARE[:, :2048], SRC_SQUARE[:, 2048:], PINNED, "transfer"),
        "few narrow rows": (to("f4", 8, 64)[:, :2], of("f4", 8, 2), PINNED, "transfer"),
        "narrow on the host": (
            to("u1", N * N, 3),
            of("u1", N * N, 4)[:, :3],
            PINNED,
            "host transfer",
        ),
        "narrow on the GPU": (
            to("u1", N * N, 4)[:, :3],
            of("u1", N * N, 3),
            PINNED,
            "transfer kernel",
        ),
        "narrow on both": (DST_SQUARE[:, ::2], SRC_SQUARE[:, ::2], PINNED, "host transfer kernel"),
        "transposed": (DST_SQUARE, SRC_SQUARE.transpose(1, 0), PINNED, "transfer kernel"),
        "transposed, pageable": (
            DST_SQUARE,
            SRC_SQUARE.transpose(1, 0),
            PAGEABLE,
            "host transfer kernel",
        ),
        "wider on the GPU": (DST_SQUARE, of("u1", N, N), PINNED, "transfer kernel"),
        "wider on the host": (DST_SQUARE, of("f8", N, N), PINNED, "host transfer"),
    },
)
def test_legs_of_a_crossing(on_gpu, on_host, place, legs, upload):
    if upload:
        assert list(Plan(on_gpu, on_host, GPU, place).legs(0)) == legs.split()
    else:
        assert list(Plan(on_host, on_gpu, place, GPU).legs(0)) == legs.split()[::-1]


@pytest.mark.parametrize(
    ("on_gpu", "on_host", "wire"),
    [("f4", "u1", "u1"), ("f2", "f8", "f2"), ("f4", "i4", "i4"), ("f4", ">f4", ">f4")],
)
def test_the_narrower_type_crosses_or_else_the_hosts(on_gpu, on_host, wire):
    for count, expected in [(N + 1, wire), (N, on_gpu)]:  # So few are not worth a kernel.
        gpu, host = to(on_gpu, count), of(on_host, count)
        for plan in Plan(gpu, host, GPU, PINNED), Plan(host, gpu, PINNED, GPU):
            assert plan.wire.dtype == expected
            assert plan.bytes == count * np.dtype(expected).itemsize


@table(
    ("on_host", "place", "wire", "legs"),
    {
        "pinned": (of("f8", N, N), PINNED, "f8", "transfer kernel"),
        "wide rows": (of("f8", N, 2 * N)[:, :N], PINNED, "f8", "transfer kernel"),
        "stepped": (of("f8", N, 2 * N)[:, ::2], PINNED, "f4", "host transfer"),
        "small": (of("f8", 2, N), PINNED, "f4", "host transfer"),
        "pageable": (of("f8", N, N), PAGEABLE, "f4", "host transfer"),
    },
)
def test_with_few_threads_the_wider_type_crosses_if_that_spares_the_host(
    on_host, place, wire, legs
):
    on_gpu = to("f4", *on_host.shape)
    up, down = (
        Plan(on_gpu, on_host, GPU, place, threads=2),
        Plan(on_host, on_gpu, place, GPU, threads=2),
    )
    assert up.wire.dtype == down.wire.dtype == wire
    assert list(up.legs(0)) == list(down.legs(0))[::-1] == legs.split()


def test_a_broadcast_row_is_uploaded_once():
    plan = Plan(DST_SQUARE, of("f4", N), GPU, PINNED)
    assert (plan.bytes, plan.packs, plan.reorders) == (4 * N, False, True)


@table(
    ("dst", "src", "kernel"),
    {
        "aligned rows": (DST_SQUARE[:, :2048], SRC_SQUARE[:, 2048:], b"gb_copy_words"),
        "misaligned rows": (DST_SQUARE[:, 1:], SRC_SQUARE[:, :-1], b"gb_copy_rows"),
        "stepped": (DST_SQUARE[:, :2048], SRC_SQUARE[:, ::2], b"gb_copy_words"),
        "broadcast": (DST_SQUARE, of("f4", N, 1), b"gb_copy_words"),
        "transposed": (DST_SQUARE, SRC_SQUARE.transpose(1, 0), b"gb_copy_tiles"),
        "small transpose": (to("f4", 4, 4), of("f4", 4, 4).transpose(1, 0), b"gb_copy_words"),
        "planes from pixels": (
            to("u1", 3, N**2),
            of("u1", N**2, 3).transpose(1, 0),
            b"gb_copy_tiles",
        ),
        "converted": (DST_SQUARE, of("f2", N, N), b"gb_convert_runs"),
        "stepped, converted": (to("f8", N, 2048), SRC_SQUARE[:, ::2], b"gb_convert_items"),
        "transposed, converted": (to("f8", N, N), SRC_SQUARE.transpose(1, 0), b"gb_convert_tiles"),
    },
)
def test_kernel(dst, src, kernel):
    loop = Loop.create(dst, src)
    assert not loop.is_plain_device_copy()
    assert loop.first_launch().kernel == kernel


def test_a_middling_transpose_is_tiled_only_between_gpus():
    loop = Loop.create(to("f4", 300, 300), of("f4", 300, 300).transpose(1, 0))
    assert loop.first_launch("device").kernel == b"gb_copy_words"
    assert loop.first_launch("peer").kernel == b"gb_copy_tiles"


@pytest.mark.parametrize(("row", "axis"), [(8, 1), (300, 1), (2048, 0), (2054, 0)])
def test_a_thread_takes_its_units_from_one_row_only_if_that_keeps_a_warp_together(row, axis):
    loop = Loop.create(to("u2", 1000, row), of("u2", 1000, 2 * row + 2)[:, 2::2])
    assert loop.first_launch().unrolled == axis


def test_a_dense_device_copy_needs_no_kernel():
    assert Loop.create(
        DST_SQUARE.transpose(1, 0), SRC_SQUARE.transpose(1, 0)
    ).is_plain_device_copy()


def test_a_dense_fill_writes_whole_vectors():
    launch = Loop.create(to("u1", N, N), of("u1")).first_launch("fill")
    assert (launch.word, launch.units) == (16, N * N // 16)


def random_copies(count, max_items, converting=0.4):
    """Seeded pairs of dst and src. Some convert, and in some src is broadcast."""
    rng = random.Random(0)
    for _ in range(count):
        shape = random_shape(rng, max_items)
        src_shape = tuple(1 if rng.random() < 0.1 else extent for extent in shape)
        types = rng.sample(NUMBERS, 2) if rng.random() < converting else [rng.choice(NUMBERS)] * 2
        src = random_view(rng, SRC_ADDRESS, types[SRC], src_shape).broadcast_to(shape)
        yield random_view(rng, DST_ADDRESS, types[DST], shape), src


def random_crossings(count, max_items):
    settings = itertools.cycle(itertools.product((16, 2), CROSSINGS))
    for (dst, src), (threads, places) in zip(
        random_copies(count, max_items), settings, strict=False
    ):
        plan = Plan(dst, src, *places, threads=threads)
        if plan.route != "fill":
            yield dst, src, plan


def sorted_pairs(dst_addresses, src_addresses):
    order = np.argsort(dst_addresses, kind="stable")
    return np.stack([dst_addresses[order], src_addresses[order]])


def wanted_pairs(dst, src):
    """The addresses of each item that a copy converts, or else of each byte that it moves."""
    addresses = Array.byte_addresses if dst.dtype == src.dtype else Array.item_addresses
    return sorted_pairs(addresses(dst), addresses(src))


def test_normalising_keeps_the_pairs_of_addresses():
    for dst, src in random_copies(1000, 2000):
        loop = Loop.create(dst, src)
        pairs = sorted_pairs(loop.addresses(DST), loop.addresses(SRC))
        assert np.array_equal(pairs, wanted_pairs(dst, src)), (dst, src)


def test_normalising_orders_and_merges_the_axes():
    for dst, src in random_copies(1000, 1 << 30):
        loop = Loop.create(dst, src)
        assert all(extent > 1 for extent in loop.shape), (dst, src)
        for inner, outer in itertools.pairwise(loop.axes[: loop.ndim]):
            assert 0 < inner.stride[DST] < outer.stride[DST], (dst, src)
            assert [inner.extent * stride for stride in inner.stride] != outer.stride[:], (dst, src)


def origins(legs, written):
    """Where the data at each address came from, going back through the legs."""
    for leg in reversed(legs):
        targets, sources = sorted_pairs(leg.addresses(DST), leg.addresses(SRC))
        found = np.searchsorted(targets, written)
        assert np.array_equal(targets[found], written), "a leg reads what no leg wrote"
        written = sources[found]
    return written


def test_chunks_deliver_each_item_exactly_once():
    chunked = 0
    for dst, src, plan in random_crossings(120, 1 << 17):
        wanted = wanted_pairs(dst, src)
        written, read, written_bytes = [], [], 0
        for index in range(plan.chunks):
            legs = list(plan.legs(index).values())
            targets = legs[-1].addresses(DST)
            # After a conversion, a leg moves bytes. Only the first of each item is followed.
            written.append(targets[np.isin(targets, wanted[DST], kind="table")])
            read.append(origins(legs, written[-1]))
            written_bytes += len(targets) * legs[-1].type[DST].dtype.itemsize
        delivered = sorted_pairs(np.concatenate(written), np.concatenate(read))
        assert np.array_equal(delivered, wanted), (dst, src)
        assert written_bytes == math.prod(dst.shape) * dst.dtype.itemsize, (dst, src)
        chunked += plan.chunks > 1
    assert chunked >= 10


def some_chunks(plan):
    """The legs of the first, a middle and the last chunk, which may each have another shape."""
    return map(plan.legs, {0, plan.chunks // 2, plan.chunks - 1})


def test_staged_chunks_fit_their_slots():
    for dst, src, plan in random_crossings(3000, 1 << 32):
        if plan.packs or plan.reorders:
            assert plan.chunk_bytes <= constant("max_chunk"), (dst, src)
        for legs in some_chunks(plan):
            for leg, side in itertools.product(legs.values(), (DST, SRC)):
                if leg.address[side] >= PINNED_STAGING:
                    slot = DEVICE_STAGING if leg.address[side] >= DEVICE_STAGING else PINNED_STAGING
                    assert leg.end(side) <= slot + plan.chunk_bytes, (dst, src)


def test_narrow_rows_never_reach_the_copy_engine_in_numbers():
    for dst, src, plan in random_crossings(3000, 1 << 28):
        for legs in some_chunks(plan):
            traffic = legs["transfer"].traffic()
            assert traffic.bytes == math.prod(legs["transfer"].shape), (dst, src)
            assert traffic.rows <= 4096 or traffic.bytes >= 32 * traffic.rows, (dst, src)


def test_overlap_of_two_sides_equals_brute_force():
    rng = random.Random(0)
    answers = set()
    for _ in range(5000):
        shape = random_shape(rng, 64)
        dst, src = (random_tangle(rng, dtype, shape) for dtype in rng.choices(NUMBERS, k=2))
        shared = not set(dst.byte_addresses()).isdisjoint(src.byte_addresses())
        assert Loop.create(dst, src).sides_overlap() == shared, (dst, src)
        answers.add(shared)
    assert answers == {False, True}


def test_a_search_that_runs_out_of_steps_assumes_overlap():
    rng = random.Random(0)
    plenty, cut_short = 1 << 20, 0
    for _ in range(5000):
        shape = random_shape(rng, 64)
        loop = Loop.create(*(random_tangle(rng, "u1", shape) for _ in range(2)))
        overlap, left = loop.search_overlap(plenty)
        needed = plenty - left
        assert loop.search_overlap(needed) == (overlap, 0)
        if needed > 0 and not overlap:
            assert loop.search_overlap(needed // 2) == (True, -1)
            cut_short += 1
    assert cut_short > 100


def test_overlap_of_dst_with_itself_equals_brute_force():
    rng = random.Random(0)
    answers = set()
    for _ in range(5000):
        dst = random_tangle(rng, rng.choice(NUMBERS), random_shape(rng, 64))
        written = dst.byte_addresses()
        twice = len(set(written)) < len(written)
        src = of(rng.choice(NUMBERS), *dst.shape)
        assert Loop.create(dst, src).dst_overlaps_itself() == twice, (dst, src)
        answers.add(twice)
    assert answers == {False, True}


def in_aligned_groups(addresses, count, itemsize):
    """Whether each `count` addresses in turn are the items of one aligned word."""
    if len(addresses) % count:
        return False
    groups = addresses.reshape(-1, count)
    starts = groups[:, :1] - groups[:, :1] % (count * itemsize)
    return np.array_equal(groups, starts + itemsize * np.arange(count))


def test_a_copy_uses_the_widest_aligned_word():
    words = set()
    for dst, src in random_copies(1000, 1 << 13, converting=0):
        launch = Loop.create(dst, src).first_launch()
        # The row kernel aligns its own accesses.
        if launch.kernel != b"gb_copy_rows":
            sides = wanted_pairs(dst, src)
            fitting = (
                n for n in (16, 8, 4, 2, 1) if all(in_aligned_groups(s, n, 1) for s in sides)
            )
            assert launch.word == next(fitting), (dst, src)
            words.add(launch.word)
    assert words == {1, 2, 4, 8, 16}


def test_a_conversion_claims_only_the_alignment_that_it_has():
    kernels = set()
    for dst, src in random_copies(2000, 1 << 14, converting=1):
        launch = Loop.create(dst, src).first_launch("peer")  # which tiles even small copies
        items = math.prod(dst.shape) // launch.units if launch.kernel == b"gb_convert_runs" else 1
        sides = zip(wanted_pairs(dst, src), (dst.dtype, src.dtype), strict=True)
        aligned = all(in_aligned_groups(side, items, dtype.itemsize) for side, dtype in sides)
        assert aligned == (items > 1 or launch.aligned), (dst, src)
        kernels.add(launch.kernel)
    assert kernels == {b"gb_convert_items", b"gb_convert_runs", b"gb_convert_tiles"}
