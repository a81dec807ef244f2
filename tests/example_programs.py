"""The programs of docs/examples, as tests find and load them."""

import runpy
from pathlib import Path
from types import SimpleNamespace

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


def load_example(name):
    """What the program defines, without running it as a script."""
    return SimpleNamespace(**runpy.run_path(EXAMPLES / name))
