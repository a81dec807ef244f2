"""Shows that the ordering tests can fail, by taking away each wait in turn.

Usage: python tests/mutants.py [--backend fake|gpu] [--site FOLDER]

It builds one copy of gpubuf in which an environment variable chooses the step to leave out. A
`--site` folder keeps that build, and is used as it is if it already has one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import variant
from pytest import ExitCode  # noqa: PT013

VARIABLE = "GPUBUF_MUTANT"


class Mutant(NamedTuple):
    name: str
    source: str  # in csrc/core
    call: str  # occurs once there
    test: str  # in tests


# fmt: off
# ruff: noqa: E501
MUTANTS = [
    Mutant("1: own work", "order.c", "gb_work_await(work, GB_NEVER)", "cuda/test_pending_work.py::test_a_read_follows_a_write"),
    Mutant("1: foreign work", "order.c", "gb_wait_for_gpus(claim->users)", "cuda/test_foreign_work.py::test_a_read_follows_a_foreign_write"),
    Mutant("2: the call's stream", "order.c", "gb_wait_for_stream(gpu, order->stream.handle)", "cuda/test_stream_order.py::test_a_call_follows_foreign_work_on_its_stream"),
    Mutant("2: other streams", "order.c", "gb_mark_hold_back(work, stream->handle)", "cuda/test_stream_order.py::test_a_call_follows_a_write_elsewhere"),
    Mutant("2: after", "order.c", "gb_work_list_append(&out->list, order->after.items[i])", "cuda/test_stream_order.py::test_a_call_follows_after"),
    Mutant("2: keeping operands", "order.c", "gb_work_add(*out, claim->items[i].access)", "cuda/test_releases.py::test_a_buffer_may_be_dropped_under_its_copy"),
    Mutant("3: foreign work", "order.c", "gb_fence_gpus(claim->users, &earlier.list)", "cuda/test_foreign_work.py::test_a_read_follows_a_foreign_write"),
    Mutant("3: being followed", "order.c", "gb_work_add(*out, access)", "cuda/test_pending_work.py::test_a_write_follows_a_write"),
    Mutant("4: host views", "order.c", "gb_order_wait(&gb_default_order, &claim)", "cuda/test_pending_work.py::TestHostViews"),
    Mutant("4: addresses", "order.c", "gb_order_hold_back(order, &claim)", "cuda/test_pending_work.py::TestAddresses"),
    Mutant("4: DLPack import", "order.c", "gb_mark_record(mark, stream.handle, 0)", "exchange/test_hand_over.py::test_a_wrap_does_not_block_and_passes_the_wait_on"),
    Mutant("4: following an interface's stream", "order.c", "mark_home(home, &out->list)", "exchange/test_hand_over.py::test_an_interfaces_stream_is_waited_for_by_every_call"),
    Mutant("4: holding it back", "order.c", "hold_back_home(home, *out)", "exchange/test_hand_over.py::test_an_interfaces_stream_is_held_back_by_a_queued_call"),
    Mutant("5: fences", "aside.c", "gb_fence_gpus(batch.users, &fences)", "cuda/test_releases.py::test_exposed_memory_is_reused_only_after_foreign_work"),
    Mutant("5: trim", "aside.c", "gb_wait_for_gpus(batch.users)", "cuda/test_releases.py::test_reclaiming_waits_for_foreign_work"),
]
# fmt: on


def mutate(sources):
    for number, mutant in enumerate(MUTANTS):
        path = sources / "core" / mutant.source
        before, after = path.read_text().split(mutant.call)
        switch = f'(atoi(getenv("{VARIABLE}")) == {number} ? GB_OK : {mutant.call})'
        path.write_text(f"#include <stdlib.h>\n{before}{switch}{after}")


def run_tests(site, backend, number, tests):
    """pytest's status, with one step left out; with none, for a number that no mutant has."""
    search_path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    env = os.environ | {VARIABLE: str(number), "PYTHONPATH": search_path}
    command = [sys.executable, "-m", "pytest", "-x", f"--backend={backend}", *tests]
    return subprocess.run(
        command, cwd=Path(__file__).parent, env=env, capture_output=True
    ).returncode


def main(site, backend):
    variant.install(site, change_sources=mutate)
    run = partial(run_tests, site.resolve(), backend)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        intact = pool.submit(run, len(MUTANTS), sorted({mutant.test for mutant in MUTANTS}))
        statuses = list(pool.map(run, range(len(MUTANTS)), [[mutant.test] for mutant in MUTANTS]))
    print("with every wait:", "passes" if intact.result() == ExitCode.OK else "FAILS")
    for mutant, status in zip(MUTANTS, statuses, strict=True):
        verdict = "caught" if status == ExitCode.TESTS_FAILED else f"NOT CAUGHT (status {status})"
        print(f"rule {mutant.name}: {verdict}")
    return intact.result() != ExitCode.OK or set(statuses) != {ExitCode.TESTS_FAILED}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["fake", "gpu"], default="fake")
    parser.add_argument("--site", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(options.site or Path(scratch), options.backend))
