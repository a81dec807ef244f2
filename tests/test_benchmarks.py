"""The benchmark's harness, on tiny rows and without CuPy or PyTorch. No speed is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from benchmarks import report
from benchmarks.command import main
from benchmarks.contest import Outcome, Result
from benchmarks.host_memory import HostMemory, holds
from benchmarks.libraries import EXPERT, OURS, PLAIN, NumPy, Way
from benchmarks.operands import MIB, device, host, pinned
from benchmarks.rows import GROUPS, Row, into, to, to_new
from benchmarks.timing import MIN_REPEATS
from benchmarks.work import Allocate, Batch, Fill, Pin, Slice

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
    "stack": Batch(5, host("f4", 1024), stacks=True),
    "copy_many": Batch(5, host("f4", 1024), stacks=False),
    "allocate": Allocate(pinned("f4", *PLANE)),
    "pin": Pin(pinned("f4", *PLANE)),
    "slice": Slice(device("f4", *PLANE), "10:20, ::2"),
}


@pytest.fixture
def run(tmp_path):
    """Run the command on one row, and return its status and its contenders by name."""

    def run_on(work):
        path = tmp_path / "figures.json"
        status = main([*QUICK, f"--json={path}"], {"table": [Row("tiny", work, 2)]})
        (row,) = json.loads(path.read_text())["rows"]
        return status, {result["contender"]: result for result in row["contenders"]}

    return run_on


@pytest.mark.parametrize("name", WORK)
def test_each_sort_of_work_is_checked_and_timed(run, name):
    status, results = run(WORK[name])
    assert [result["failure"] for result in results.values()] == [None] * len(results)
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
        ("stack", "stack", lambda arrays: gb.from_numpy(np.stack(arrays[::-1]))),
        ("copy_many", "copy_many", lambda pairs: gb.copy(*next(pairs))),
    ],
)
def test_wrong_device_contents_fail_the_run(run, monkeypatch, name, function, wrong):
    monkeypatch.setattr(gb, function, wrong)
    status, results = run(WORK[name])
    assert (status, results[f"gpubuf {function}"]["failure"]) == (1, "wrong result")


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

    outcomes = [outcome(5, 3, 2.5), outcome(5, 40), outcome(None, 1)]
    assert report.row_line(outcomes[0]).endswith("| FAILED | 2.50x |  | 5x | 50% | 50% |")
    assert report.geometric_means(outcomes) == {PLAIN: {"speedup": pytest.approx(5), "rows": 2}}


def test_row_names_are_distinct():
    names = [row.name for rows in GROUPS.values() for row in rows]
    assert len(set(names)) == len(names)


def test_the_folder_runs_as_a_command():
    folder = Path(__file__).with_name("benchmarks")
    command = [sys.executable, folder, *QUICK, "--rows=^host: copy 64 B$", "--pause=1"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout
    names = [line.split(" | ")[0] for line in output.splitlines() if line.startswith("| ")]
    assert names == ["| Row", "| ---", "| host: copy 64 B"]
