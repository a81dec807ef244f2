"""The benchmark's harness, on tiny rows and without CuPy or PyTorch. No speed is asserted."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import is_dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import ranks
from benchmarks import measurement, report
from benchmarks.columns import CELLS, OVERLAP
from benchmarks.command import main
from benchmarks.contest import Outcome, Result
from benchmarks.file_work import Load
from benchmarks.halo_work import Halo
from benchmarks.host_memory import HostMemory, holds
from benchmarks.libraries import EXPERT, KERNEL_ALONE, OURS, PLAIN, UPLOAD_ALONE, Gpubuf, NumPy, Way
from benchmarks.operands import MIB, Operand, device, host, pinned
from benchmarks.rows import GROUPS, Row, Table, into, to, to_new
from benchmarks.stream_work import Exchange
from benchmarks.timing import MIN_REPEATS
from benchmarks.work import Allocate, Batch, Copy, Fill, Find, Pin, Slice

import gpubuf as gb

QUICK = ["--no-peers", "--budget=0", "--cold=1"]
PLANE = (100, 300)
HOST_COPY = to("host", host("f4", *PLANE))
WORK = {
    "upload": to("device", host("u1", *PLANE, 3)[..., ::-1].transpose(2, 0, 1), "f4"),
    "scatter": into(device("f4", *PLANE)[:, :16], "pinned"),
    "new buffer": to_new("device", host("f4", *PLANE)),
    "new array": to_new("host", device("f4", *PLANE)[1:-1, 1:-1]),
    "host copy": HOST_COPY,
    "fill": Fill(device("f4", *PLANE)[1:-1, 1:-1]),
    "stack": Batch(5, to("device", host("f4", 1024)), stacks=True),
    "copy_many": Batch(5, to("device", host("f4", 1024)), stacks=False),
    "allocate": Allocate(pinned("f4", *PLANE)),
    "pin": Pin(pinned("f4", *PLANE)),
    "slice": Slice(device("f4", *PLANE), "10:20, ::2"),
    "find": Find(50, device("f4", 64)),
    "load": Load(host("f4", *PLANE)),
    "halo": Halo(2, device("f4", 4, 5, 6)),
    "import": Exchange(host("f4", *PLANE), "NumPy", exports=False),
    "export": Exchange(pinned("f4", *PLANE), "NumPy", exports=True),
}


def shrunk(value):
    """The same work on small arrays."""
    if isinstance(value, Operand):
        longest = round(4096 ** (1 / len(value.parent_shape)))
        return replace(value, parent_shape=tuple(min(n, longest) for n in value.parent_shape))
    if isinstance(value, Find):
        return replace(value, count=50)
    if is_dataclass(value):
        return replace(value, **{name: shrunk(field) for name, field in vars(value).items()})
    return value


STREAMS = [
    table._replace(rows=[row._replace(work=shrunk(row.work)) for row in table.rows])
    for table in GROUPS["streams"]
]
STREAM_WORK = {row.name: row.work for table in STREAMS for row in table.rows}


class Peer(Gpubuf):
    """Takes a peer's part in the harness, with Buffers for its arrays."""

    name, tier = "PyTorch", PLAIN
    share = staticmethod(gb.from_dlpack)

    def copy_ways(self, work):
        return (way._replace(tier=PLAIN) for way in super().copy_ways(work))

    def queueing_way(self, work):
        return super().queueing_way(work)._replace(tier=PLAIN)

    starting_way = queueing_way

    def pinning_in_place_ways(self):
        return ()


def one_table(*rows):
    return {"table": [Table("Tiny rows", list(rows))]}


@pytest.fixture
def run(tmp_path):
    """Run the command on one row, and return its status and its contenders by name."""

    def run_on(work):
        path = tmp_path / "figures.json"
        status = main([*QUICK, "--in-process", f"--json={path}"], one_table(Row("tiny", work, 2)))
        (row,) = json.loads(path.read_text())["rows"]
        return status, {result["contender"]: result for result in row["contenders"]}

    return run_on


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=ranks.needed if name == "halo" else ()) for name in WORK]
)
def test_each_sort_of_work_is_checked_and_timed(run, name):
    status, results = run(WORK[name])
    assert {result["failure"] for result in results.values()} == {None}
    assert all(result["repeats"] >= MIN_REPEATS for result in results.values())
    assert status == 0


def test_a_copy_that_skips_one_element_fails_the_run(run, monkeypatch, capsys):
    def copy_all_but_the_last(dst, src):
        dst.flat[:-1] = src.flat[:-1]

    assert run(HOST_COPY)[0] == 0
    monkeypatch.setattr(gb, "copy", copy_all_but_the_last)
    status, results = run(HOST_COPY)
    assert status == 1
    assert results["gpubuf copy"]["seconds"] is None
    assert "FAILED: tiny: gpubuf copy: wrong result" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "function", "wrong"),
    [
        ("upload", "copy", lambda dst, src: None),
        ("new buffer", "from_numpy", lambda src: gb.zeros(src.shape, src.dtype)),
        ("stack", "stack", lambda arrays, *_, **__: gb.from_numpy(np.stack(arrays[::-1]))),
        ("copy_many", "copy_many", lambda pairs: gb.copy(*next(pairs))),
    ],
)
def test_wrong_device_contents_fail_the_run(run, monkeypatch, name, function, wrong):
    monkeypatch.setattr(gb, function, wrong)
    status, results = run(WORK[name])
    assert (status, results[f"gpubuf {function}"]["failure"]) == (1, "wrong result")


@pytest.fixture
def stream_page(tmp_path):
    """Run the streams group, and return the cells of its Markdown page by row and column."""

    def run_with(*arguments):
        path = tmp_path / "page.md"
        arguments = [*arguments, "--group=streams", "--in-process"]
        assert main([*arguments, f"--markdown={path}"], {"streams": STREAMS}) == 0
        blocks = path.read_text(encoding="utf-8").split("\n\n")
        assert f"- Command: `python tests/benchmarks {' '.join(arguments)}`" in blocks[0]
        cells = {}
        for table in (block for block in blocks if block.startswith("| ")):
            (_, *columns), _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
            cells |= {name: dict(zip(columns, row, strict=True)) for name, *row in rows}
        assert "FAILED" not in "".join(blocks)
        return cells

    return run_with


def test_the_page_leaves_out_what_only_peers_fill(stream_page):
    cells = stream_page(*QUICK)
    left_out = STREAM_WORK.keys() - cells.keys()
    assert left_out == {"wrap a PyTorch tensor", "torch.from_dlpack of a Buffer"}
    assert list(cells["copy 1 GiB"]) == ["Into a Buffer"]
    assert list(cells["256 MiB into a new Buffer, with no stream"]) == list(OVERLAP[:-1])


@pytest.mark.backends("fake")
def test_a_peer_fills_the_other_cells(stream_page, monkeypatch):
    monkeypatch.setattr(measurement, "_load_peers", lambda ordinal: ([Peer()], {}))
    cells = stream_page("--budget=0", "--cold=1")
    assert cells.keys() == STREAM_WORK.keys()
    assert list(cells["copy 1 GiB"])[:3] == ["Into a Buffer", "Into a PyTorch tensor", "Plain"]
    assert all(cells["1 GiB, until the call returns"].values())
    assert all(cells["256 MiB into exposed memory, on a side stream"].values())
    assert all(cells["256 MiB each way"].values())


def drops_copies(function, when):
    """Make `function` copy a destination onto itself, if `when(dst, src)`."""
    return lambda dst, src, **options: function(dst, dst if when(dst, src) else src, **options)


def is_upload(dst, src):
    return isinstance(src, np.ndarray)


def is_download(dst, src):
    return isinstance(dst, np.ndarray)


def is_on_device(dst, src):
    return isinstance(src, gb.Buffer)


@pytest.mark.parametrize(
    ("name", "function", "when"),
    [
        ("1 GiB, until the call returns", "copy_async", is_upload),
        ("1 GiB, until it is complete", "copy_async", is_upload),
        ("256 MiB each way", "copy_async", is_upload),
        ("256 MiB each way", "copy_async", is_download),
        ("256 MiB into a new Buffer, with no stream", "copy", is_on_device),
        ("queue a device copy of 4 KiB on a stream", "copy", is_on_device),
    ],
)
def test_a_dropped_background_copy_fails_the_run(run, monkeypatch, name, function, when):
    monkeypatch.setattr(gb, function, drops_copies(getattr(gb, function), when))
    status, results = run(STREAM_WORK[name])
    assert status == 1
    assert "wrong result" in [result["failure"] for result in results.values()]


def test_an_exchange_that_copies_fails_the_run(run, monkeypatch):
    monkeypatch.setattr(Gpubuf, "share", staticmethod(gb.from_numpy))
    status, results = run(WORK["import"])
    assert (status, results["gpubuf from NumPy"]["failure"]) == (1, "wrong result")


def test_finding_the_wrong_allocation_fails_the_run(run, monkeypatch):
    monkeypatch.setattr(gb, "find", lambda address, find=gb.find: find(address + 1))
    status, results = run(WORK["find"])
    assert (status, results["gpubuf find"]["failure"]) == (1, "wrong result")


def test_a_failing_peer_is_reported_and_the_run_goes_on(run, monkeypatch):
    def faulty_ways(self, work):
        # This follows gpubuf's right result, so only the poison can give it away.
        yield Way(PLAIN, "idle", lambda dst, src: None)
        yield Way(PLAIN, "raising", lambda dst, src: 1 / 0)
        yield Way(PLAIN, "right", np.copyto)

    monkeypatch.setattr(NumPy, "copy_ways", faulty_ways)
    status, results = run(to("host", host("u1", MIB)))
    assert status == 0
    assert {name: result["failure"] for name, result in results.items()} == {
        "gpubuf copy": None,
        "NumPy idle": "wrong result",
        "NumPy raising": "ZeroDivisionError: division by zero",
        "NumPy right": None,
    }


def test_the_tiled_check_reaches_the_last_element():
    operand = host("u1", 1543, 1021)
    src = np.ones(operand.shape[::-1], np.uint8).T
    result = src.copy()
    assert holds(result, operand, src)
    result[-1, -1] = 0
    assert not holds(result, operand, src)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_random_data_is_finite_and_varied(dtype):
    values = HostMemory(MIB, MIB).random.view(dtype)
    assert np.isfinite(values.astype("f4")).all()
    assert len(np.unique(values[-4096:])) > 1000


def test_ratios_use_the_fastest_right_result_and_means_are_capped():
    def outcome(target, *plain_seconds):
        plain = [Result("peer", PLAIN, seconds) for seconds in plain_seconds]
        failed = Result("peer", EXPERT, failure="wrong result")
        return Outcome(Row("row", HOST_COPY, target), 0.5, [Result("", OURS, 1), *plain, failed])

    table, uncounted = Table("", []), Table("", [], OVERLAP)
    outcomes = [outcome(5, 3, 2.5), outcome(5, 40), outcome(None, 1)]
    assert report.row_line(table, outcomes[0]).endswith("| FAILED | 2.50x |  | 5x | 50% | 50% |")
    means = report.geometric_means([(table, outcomes), (uncounted, [outcome(5, 1)])])
    assert means == {PLAIN: {"speedup": pytest.approx(5), "rows": 2}}


def test_a_row_is_met_at_its_target_or_near_its_ceiling():
    def outcome(name, target, speedup, share_of_ceiling):
        results = [Result("", OURS, 1), *([Result("", PLAIN, speedup)] if speedup else [])]
        return Outcome(Row(name, HOST_COPY, target), share_of_ceiling, results)

    outcomes = [
        outcome("on target", 5, 5, None),
        outcome("near the ceiling", 5, 2, 0.9),
        outcome("short", 5, 4, 0.89),
        outcome("with no target", None, 1, 1),
        outcome("with no peer", 5, None, 0.5),
    ]
    assert [each.is_met for each in outcomes] == [True, True, False, None, None]
    assert report.summary([report.Section(Table("", []), outcomes)]).endswith(
        "2 of 3 rows\n  - Not met: short (80% of its target, 89% of its ceiling)"
    )


def test_a_chart_is_drawn_from_a_stored_run(tmp_path):
    pytest.importorskip("matplotlib")
    speedups = {"upload 1 GiB": (4.42, 1.81), "take a slice": (55, None), "upload 64 B": (7, 7)}
    rows = [
        {"name": name, "speedup": {PLAIN: plain, EXPERT: expert}}
        for name, (plain, expert) in speedups.items()
    ]
    stored, chart = tmp_path / "run.json", tmp_path / "chart.svg"
    stored.write_text(json.dumps({"machine": {"Device": "cuda:0, Some GPU"}, "rows": rows}))
    assert main([f"--replay={stored}", f"--chart={chart}"]) == 0
    texts = {"".join(text.itertext()) for text in ElementTree.parse(chart).iterfind(".//{*}text")}
    assert texts >= {"upload 1 GiB", "4.4x", "1.8x", "take a slice", "55.0x"}
    assert not texts & {"upload 64 B", "7.0x"}


@pytest.mark.parametrize(("both", "hidden"), [(10, "100%"), (11, "75%"), (14, "0%")])
def test_the_share_hidden_is_of_the_upload(both, hidden):
    seconds = {KERNEL_ALONE: 10, UPLOAD_ALONE: 4, OURS: both}
    results = [Result("", tier, figure) for tier, figure in seconds.items()]
    assert CELLS["Hidden"](Outcome(Row("row", HOST_COPY), None, results)) == hidden


def test_row_names_are_distinct():
    names = [row.name for tables in GROUPS.values() for table in tables for row in table.rows]
    assert len(set(names)) == len(names)


class Crash(Copy):
    def trials(self, library, memory):
        os.kill(os.getpid(), signal.SIGKILL)


class Hang(Copy):
    def trials(self, library, memory):
        time.sleep(600)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("sort", "status"), [(Crash, -signal.SIGKILL), (Hang, 1)])
def test_a_row_that_ends_its_process_costs_no_other_row(tmp_path, sort, status):
    path, fatal = tmp_path / "figures.json", sort(*HOST_COPY.operands)
    groups = one_table(Row("before", HOST_COPY), Row("fatal", fatal), Row("after", HOST_COPY))
    assert main([*QUICK, "--limit=3", f"--json={path}"], groups) == 1
    rows = json.loads(path.read_text())["rows"]
    assert {row["name"]: row["contenders"][0]["failure"] for row in rows} == {
        "before": None,
        "fatal": f"it ended with status {status}; see standard error",
        "after": None,
    }


def test_the_folder_runs_as_a_command():
    folder = Path(__file__).with_name("benchmarks")
    command = [sys.executable, folder, *QUICK, "--rows=^host: copy 64 B$", "--pause=1"]
    output = subprocess.check_output([*command, "--cores=1"], encoding="utf-8", timeout=180)
    assert ", 1 cores\n" in output
    names = [line.split(" | ")[0] for line in output.splitlines() if line.startswith("| ")]
    assert names == ["| Row", "| ---", "| host: copy 64 B"]
