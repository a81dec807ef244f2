"""Make `python tests/benchmarks` run this folder as a package."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benchmarks import cores

    cores.restrict(sys.argv[1:])
    from benchmarks.command import main

    sys.exit(main())
