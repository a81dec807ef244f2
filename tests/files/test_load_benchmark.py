"""The benchmark of `load` checks what it times."""

import json

import pytest
from benchmarks.command import main
from benchmarks.file_work import Load
from benchmarks.operands import host
from benchmarks.rows import Row, Table

import gpubuf as gb


@pytest.mark.parametrize("failure", [None, "wrong result"])
def test_only_a_load_that_reads_the_file_is_timed(tmp_path, monkeypatch, failure):
    if failure:
        monkeypatch.setattr(gb, "load", lambda path: gb.empty(1000, "f4"))
    path, groups = tmp_path / "out.json", {"table": [Table("", [Row("", Load(host("f4", 1000)))])]}
    main(["--no-peers", "--budget=0", "--cold=1", "--in-process", f"--json={path}"], groups)
    (result,) = json.loads(path.read_text())["rows"][0]["contenders"]
    assert (result["contender"], result["failure"]) == ("gpubuf load", failure)
