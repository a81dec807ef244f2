"""The table of calls in docs/from-cupy-and-pytorch.md: each runs, and does what gpubuf's does."""

import importlib
import re
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from support import assert_identical

import gpubuf as gb

PAGE = Path(__file__).parents[1] / "docs/from-cupy-and-pytorch.md"
COLUMNS = ("cupy", "torch", "gpubuf")
A, X, Y = np.arange(72, dtype="f4").reshape(3, 2, 3, 4)
LOCKABLE = np.zeros(2**26, "u1")  # Its size also serves as a limit on memory.


def read_table():
    """The first piece of code in each cell, by row and library. GPU 0 stands in for GPU 1."""
    section = PAGE.read_text().split("## Calls")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")][2:]
    return {
        title.strip(): {
            library: re.sub(r'(?<=[(=:])1(?=[)"])', "0", cell.split("`")[1])
            for library, cell in zip(COLUMNS, cells, strict=True)
        }
        for title, *cells in rows
    }


def names_for_gpubuf(_):
    s = gb.Stream()
    return {"x": gb.from_numpy(X), "y": gb.from_numpy(Y), "s": s}, s.record


def names_for_cupy(cupy):
    cupyx, s = importlib.import_module("cupyx"), cupy.cuda.Stream()
    pinned = cupyx.empty_like_pinned(A)
    pinned[...] = A
    arrays = {"x": cupy.asarray(X), "y": cupy.asarray(Y), "pinned": pinned}
    return {**arrays, "cupyx": cupyx, "s": s}, lambda: s.record(cupy.cuda.Event())


def names_for_torch(torch):
    a, x, y = map(torch.from_numpy, (A, X, Y))
    arrays = {"x": x.cuda(), "y": y.cuda(), "pinned": a.pin_memory()}
    names = {**arrays, "dtype": torch.float64, "s": (s := torch.cuda.Stream())}
    return names, lambda: s.record_event(torch.cuda.Event(enable_timing=True))


def run_cell(library, code):
    """Returns the value of the code, and what the arrays hold afterwards."""
    module = importlib.import_module(library)
    own, record = globals()[f"names_for_{library}"](module)
    names = {
        **{"np": np, "gb": gb, library: module, "a": A.copy(), "arrays": [A, Y], "path": "a.npy"},
        **{"shape": A.shape, "dtype": np.float64, "value": 7, "fraction": 1.0},
        **{"ptr": LOCKABLE.ctypes.data, "size": LOCKABLE.nbytes},
        **{"event": record(), "start": record(), "end": record(), **own},
    }
    gb.synchronize()
    if re.match(r"with |\w+ ?= ?", code):
        exec(f"{code} pass" if code.endswith(":") else code, names)
        value = None
    else:
        value = eval(code, names)
    gb.synchronize()
    return value, [gb.wrap(names[name]).to_numpy() for name in "axy"]


def run_column(library):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        np.save("a.npy", A)
        return {title: run_cell(library, cells[library]) for title, cells in read_table().items()}


# In a fresh process, since the calls change its settings.
@pytest.mark.isolated
@pytest.mark.backends("fake", "gpu")
def test_gpubufs_calls_run():
    outcomes = run_column("gpubuf")
    assert_identical(outcomes["Upload a batch"][0], np.stack([A, Y]))
    assert_identical(outcomes["Download into an array"][1][0], X)


def compare_with(peer):
    theirs = run_column(peer)
    for title, (value, arrays) in run_column("gpubuf").items():
        their_value, their_arrays = theirs[title]
        assert np.array_equal(arrays, their_arrays), title
        if isinstance(value, gb.Buffer | np.ndarray) and their_value is not None:
            ours, other = (gb.wrap(each).to_numpy() for each in (value, their_value))
            assert (ours.shape, ours.dtype) == (other.shape, other.dtype), title
            assert title.startswith("Allocate") or np.array_equal(ours, other), title


@pytest.mark.backends("gpu")
@pytest.mark.parametrize("peer", COLUMNS[:2])
def test_a_peers_calls_do_the_same(run_child, peer):
    pytest.importorskip(peer)
    run_child(f"from test_call_table import *; compare_with({peer!r})")
