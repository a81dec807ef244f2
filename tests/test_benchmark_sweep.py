"""The benchmark's sweep: what it draws, and that it checks what it times. No speed is asserted."""

import json
import pickle
import re
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from benchmarks import contest, measurement, sweep_report
from benchmarks.arrays import take_turn
from benchmarks.callers import CALLERS, concurrently
from benchmarks.command import main
from benchmarks.conditions import BACK_TO_BACK, CONDITIONS, PAUSED
from benchmarks.contest import Outcome, Result
from benchmarks.libraries import OURS, PLAIN, Gpubuf, Way
from benchmarks.operands import GIB, KIB, KINDS, MIB, host
from benchmarks.random_operands import is_prime
from benchmarks.records import as_record, read_run
from benchmarks.rows import Table
from benchmarks.sweep import draw_sweep, managed_bytes

import gpubuf as gb

QUICK = ["--group=sweep", "--in-process", "--no-peers", "--budget=0", "--pause=0.01", "--cold=1"]
INTERFACES = [
    *("from_numpy", "to_numpy", "assignment", "copy", "copy_async", "copy_many", "stack", "map"),
    *("foreign tensors", "Vector", "Mirror", "Field", "load", "pickle"),
]
CASES = draw_sweep(0).rows


class Peer(Gpubuf):
    """Takes a peer's part in the harness, with Buffers for its arrays."""

    name, tier = "PyTorch", PLAIN

    def copy_ways(self, work):
        if work.allocates:
            return self._allocating_ways(work) if work.dst.on_device else self._to_host(work)
        return [Way(PLAIN, "copy", gb.copy)]

    def _to_host(self, work):
        yield Way(PLAIN, "get", lambda _, src: gb.wrap(src).to_numpy(dtype=work.dst.dtype))

    def queueing_way(self, work):
        return super().queueing_way(work)._replace(tier=PLAIN)

    def pairs_ways(self, work):
        return (way._replace(tier=PLAIN) for way in super().pairs_ways(work))

    def stacking_ways(self, work):
        return (way._replace(tier=PLAIN) for way in super().stacking_ways(work))

    def loading_ways(self):
        yield Way(PLAIN, "load", gb.load)


def largest_bytes(case):
    return max(operand.parent_nbytes for operand in case.work.operands)


def small_cases(pattern):
    return [c for c in CASES if re.search(pattern, c.name) and largest_bytes(c) <= 16 * KIB]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run some cases, and return the status and their records."""
    monkeypatch.setattr("benchmarks.timing.wait_until_quiet", lambda window: None)

    def run_on(cases, *arguments):
        path = tmp_path / "figures.json"
        status = main([*QUICK, f"--json={path}", *arguments], {"sweep": [Table("", cases, ())]})
        return status, read_run(path)[0]

    return run_on


def test_the_seed_decides_the_cases():
    assert draw_sweep(0).rows == CASES
    assert len({case.name for case in draw_sweep(1).rows} & {case.name for case in CASES}) < 10


@pytest.mark.parametrize("seed", range(3))
def test_the_cases_cover_sizes_layouts_kinds_and_interfaces(seed):
    cases = draw_sweep(seed).rows
    copies = [copy for case in cases for copy in case.work.copies]
    assert len(cases) >= 300
    assert {case.interface for case in cases} == set(INTERFACES)
    assert {case.interface for case in cases if case.conditions == CONDITIONS} == set(INTERFACES)
    assert {(c.src.kind, c.dst.kind) for c in copies} == {(a, b) for a in KINDS for b in KINDS}
    assert sum(copy.converts for copy in copies) > 20
    assert max(managed_bytes(case.work) for case in cases) <= 256 * MIB

    sizes = sorted(map(largest_bytes, cases))
    assert sizes[0] < 128
    assert sizes[-20] < 64 * MIB < GIB <= sizes[-3] < 4 * GIB <= sizes[-1] < 4.2 * GIB

    for operands in zip(*(copy.operands for copy in copies), strict=True):
        slices = [part for operand in operands for part in operand.index]
        extents = {extent for operand in operands for extent in operand.shape if extent > 100}
        assert {len(operand.shape) for operand in operands} == {1, 2, 3, 4, 5, 6}
        assert {operand.dtype.itemsize for operand in operands} == {1, 2, 4, 8, 16}
        assert {part.step for part in slices} >= {None, 2, -1, -2}
        assert any(part.start for part in slices)
        assert any(operand.axes for operand in operands)
        assert {(n % 2, is_prime(n)) for n in extents} == {(0, False), (1, False), (1, True)}
    assert not any(copy.broadcasts for copy in copies)


def test_a_name_spells_out_its_operands():
    operand = host("f4", 9, 8, 7)[1:-1, ::-2, :].transpose(2, 0, 1)
    assert str(operand) == "host float32 9x8x7[1:-1,::-2,:].transpose(2,0,1)"
    for case in CASES:
        if case.interface == "copy":
            assert case.name.endswith(f" copy: {case.work.src} -> {case.work.dst}")


@pytest.mark.parametrize("index", [np.s_[..., ::-1], np.s_[-2:0:-3, 1:], np.s_[:, ::-2]], ids=str)
def test_the_forward_index_selects_the_same_items(index):
    operand, parent = host("i8", 9, 8)[index], np.arange(72).reshape(9, 8)
    assert np.array_equal(
        np.flip(parent[operand.forward_index], operand.reversed_axes), parent[index]
    )


@pytest.mark.parametrize("interface", INTERFACES)
def test_each_interface_is_checked_and_timed(run, monkeypatch, interface):
    monkeypatch.setattr(measurement, "NumPy", Peer)  # The one peer that is loaded with no GPU.
    cases = small_cases(f" {interface}: (?!CuPy)")
    status, records = run(cases, "--conditions", BACK_TO_BACK)
    assert status == 0
    assert {r["failure"] for record in records for r in record["contenders"]} == {None}
    assert all(record["seconds"][BACK_TO_BACK][OURS] for record in records)
    assert any(record["seconds"][BACK_TO_BACK][PLAIN] for record in records)

    _, (record,) = run(cases[-1:])
    assert all(record["seconds"][condition][OURS] for condition in CONDITIONS)


def test_numpy_is_the_peer_between_host_arrays(run):
    cases = [c for c in small_cases("") if not any(side.on_device for side in c.work.operands)]
    _, records = run(cases, "--conditions", BACK_TO_BACK)
    assert {r["failure"] for record in records for r in record["contenders"]} == {None}
    unmatched = [each["name"] for each in records if not each["seconds"][BACK_TO_BACK][PLAIN]]
    assert all(re.search("new (pinned|mapped)", name) for name in unmatched)


def do_nothing(*_arguments, **_options):
    pass


def zeros_like(array, dtype=None, **placement):
    return gb.zeros(array.shape, dtype or array.dtype, **placement)


def unrelated_sides(host, device):
    return SimpleNamespace(
        host=lambda _: nullcontext(np.asarray(host)), device=lambda _: nullcontext(device)
    )


@pytest.mark.parametrize(
    ("pattern", "owner", "name", "wrong"),
    [
        ("from_numpy:", gb, "from_numpy", zeros_like),
        (" copy:", gb, "copy", do_nothing),
        ("copy_async:", gb, "copy_async", lambda dst, src, copy=gb.copy_async: copy(dst, dst)),
        ("copy_many:", gb, "copy_many", lambda pairs, copy=gb.copy_many: copy([*pairs][:-1])),
        ("stack:", gb, "stack", lambda srcs, *a, stack=gb.stack, **k: stack(srcs[::-1], *a, **k)),
        ("Vector:", gb.Vector, "extend", lambda vector, _: vector.reset()),
        ("Mirror:", gb._mirror, "MirrorSides", unrelated_sides),
        ("wrap_periodic", gb.Field, "wrap_periodic", do_nothing),
        ("Field: interior", gb, "copy", do_nothing),
        ("pickle:", pickle, "loads", lambda data, loads=pickle.loads: zeros_like(loads(data))),
    ],
)
def test_a_wrong_result_fails_the_run(run, monkeypatch, pattern, owner, name, wrong):
    monkeypatch.setattr(owner, name, wrong)
    status, (record,) = run(small_cases(pattern)[-1:])
    assert (status, record["contenders"][0]["failure"]) == (1, "wrong result")


def test_concurrent_callers_have_their_own_arrays():
    used = set()
    with concurrently(lambda: used.add((threading.get_ident(), *take_turn(range(CALLERS))))) as run:
        run()
    assert len({thread for thread, _ in used}) == len(used) == CALLERS
    assert {array for _, array in used} == set(range(CALLERS))


def test_a_case_is_rerun_by_its_name(run):
    case = small_cases("assignment")[0]
    _, records = run(CASES, f"--rows={re.escape(case.name)}")
    assert [record["name"] for record in records] == [case.name]


def test_a_run_that_is_cut_short_leaves_whole_json(run, monkeypatch, tmp_path):
    def interrupt(*_arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(gb, "load", interrupt)
    finished = small_cases(" copy:")[:2]
    with pytest.raises(KeyboardInterrupt):
        run([*finished, *small_cases("load:")])
    rows = json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert [row["name"] for row in rows] == [case.name for case in finished]


def test_the_summary_lists_what_is_over_a_tenth_behind_worst_first():
    def record(name, ours):
        seconds = [("ours", OURS, ours), ("slow", PLAIN, 9), ("fast", PLAIN, 1)]
        results = [Result(*each, condition=PAUSED) for each in seconds]
        return as_record("", Outcome(CASES[0]._replace(name=name), None, results))

    lines = sweep_report.summary([record("a", 1.25), record("b", 1.05), record("c", 4)])
    assert "| from_numpy |  | 3, 0.58x, 0.25x |  |" in lines
    assert [line for line in lines if line.startswith("| `")] == [
        "| `c` | paused | 4,000 ms | 1,000 ms (fast) | 0.25x |",
        "| `a` | paused | 1,250 ms | 1,000 ms (fast) | 0.80x |",
    ]


@pytest.mark.parametrize(("peers_first", "rounds", "median"), [(1.2, 3, 2), (1.3, 1, 1.3)])
def test_a_close_case_is_judged_by_its_median_round(monkeypatch, peers_first, rounds, median):
    peers = iter([peers_first, 9, 2])

    def run_round(row, *_):
        return Outcome(row, None, [Result("a", OURS, 1, 1), Result("b", PLAIN, next(peers), 1)])

    monkeypatch.setattr(contest, "_run_round", run_round)
    outcome = contest.run_row(CASES[0], None, None, None, None)
    assert outcome.results == [Result("a", OURS, 1, rounds), Result("b", PLAIN, median, rounds)]
