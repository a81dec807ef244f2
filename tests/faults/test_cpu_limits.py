"""gpubuf uses no more threads than the process has CPUs for."""

import os
import tempfile
from pathlib import Path

import injector
import numpy as np
import pytest
from forking import run_forked

import gpubuf as gb

pytestmark = [pytest.mark.backends("cpu"), pytest.mark.isolated]

ONE_CPU, NO_QUOTA = "100000 100000\n", "max 100000\n"
VERSION_1 = "5:memory:/other\n3:cpuset:/other\n2:cpu,cpuacct:/pod/job\n0::/\n"


def version_1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": "100000\n"}


# What /proc/self/cgroup says, the files under /sys/fs/cgroup, and the CPUs that they allow.
CONTAINERS = {
    "at the root": ("0::/\n", {"cpu.max": ONE_CPU}, 1),
    "its own group": ("0::/pod/job\n", {"pod/cpu.max": NO_QUOTA, "pod/job/cpu.max": ONE_CPU}, 1),
    "an ancestor": ("0::/pod/job\n", {"pod/cpu.max": ONE_CPU, "pod/job/cpu.max": NO_QUOTA}, 1),
    "a sibling": ("0::/pod/job\n", {"pod/other/cpu.max": ONE_CPU}, None),
    "a colon in the name": ("0::/pod:job\n", {"pod:job/cpu.max": ONE_CPU}, 1),
    "a fraction": ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
    "rounded up": ("0::/\n", {"cpu.max": "110000 100000\n"}, 2),
    "version 1": (VERSION_1, version_1("pod/job", "100000\n"), 1),
    "version 1, mounted as the root": (VERSION_1, version_1(".", "100000\n"), 1),
    "version 1, no quota": (VERSION_1, version_1("pod/job", "-1\n"), None),
    "version 1, another controller's group": (VERSION_1, version_1("other", "100000\n"), None),
    "nonsense": ("what\n:\n0::/\n", {"cpu.max": "100000 0\n"}, None),
}


def keeps_to_the_quota(name):
    membership, files, allowed = CONTAINERS[name]
    texts = {f"sys/fs/cgroup/{file}": text for file, text in files.items()}
    with tempfile.TemporaryDirectory() as root:
        for file, text in (texts | {"proc/self/cgroup": membership}).items():
            Path(root, file).parent.mkdir(parents=True, exist_ok=True)
            Path(root, file).write_text(text)
        injector.set_file_root(root)
        return gb.configure()["threads"] == min(len(os.sched_getaffinity(0)), allowed or 15)


def test_the_quota_of_a_container():
    injector.attach()
    assert [name for name in CONTAINERS if not run_forked(keeps_to_the_quota, name)] == []


@pytest.mark.backends("cpu", "fake")
@pytest.mark.parametrize(("threads", "workers"), [(None, 0), (8, 7)])
def test_on_one_cpu(threads, workers):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert gb.configure(threads=threads)["threads"] == workers + 1
    values = np.arange(2**20, dtype="i4")
    wide = gb.from_numpy(values, "i8")
    assert np.array_equal(gb.copy_async(np.zeros_like(values), wide).result(), values)
    names = [task.read_text() for task in Path("/proc/self/task").glob("*/comm")]
    assert names.count("gpubuf-worker\n") == workers
