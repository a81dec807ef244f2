"""Builds a variant of gpubuf from a copy of the checkout."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def install(site, *, change_sources=None, env=None):
    """Install it in the folder `site`, unless that has it. `change_sources` is given csrc."""
    if Path(site, "gpubuf").exists():
        return
    with tempfile.TemporaryDirectory() as copy:
        litter = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info")
        shutil.copytree(ROOT, copy, ignore=litter, dirs_exist_ok=True)
        if change_sources:
            change_sources(Path(copy, "csrc"))
        command = ["pip", "install", "--quiet", "--no-deps", "--target", site, copy]
        subprocess.run([sys.executable, "-m", *command], env=env, check=True)
