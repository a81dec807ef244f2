"""The table of live memory, on request and at exit."""

import atexit
import os
import sys
from collections import defaultdict

from gpubuf._core import Allocation, allocations, label_totals, size_to_text, synchronize

_HEADINGS = ("Size", "Count", "Kind", "Device", "Label")


def _line(size: str, count: object, kind: str, device: str, label: str) -> str:
    # The label comes last, so that one of any length or script leaves the columns straight.
    return f"{size:>11}  {count:>7}  {kind:<7}  {device:<7}  {label}".rstrip()


def _detail(allocation: Allocation) -> str:
    where = f"  at {allocation.ptr:#x}, refcount {allocation.refcount}"
    return _line(size_to_text(allocation.nbytes), "", "", "", where)


def report(detail: bool = False) -> str:
    """A table of the live allocations by label, largest first; with `detail`, of each one too."""
    members: defaultdict[tuple[str | None, str, str], list[Allocation]] = defaultdict(list)
    for allocation in allocations() if detail else ():
        members[allocation.label, allocation.kind, allocation.device].append(allocation)
    lines = [_line(*_HEADINGS)]
    all_bytes = all_count = 0
    for label, kind, device, nbytes, count in label_totals():
        shown = "(none)" if label is None else repr(label)
        lines.append(_line(size_to_text(nbytes), count, kind, device, shown))
        lines.extend(map(_detail, members[label, kind, device]))
        all_bytes += nbytes
        all_count += count
    lines.append(_line(size_to_text(all_bytes), all_count, "", "", "in all"))
    return "\n".join(lines)


def _report_leaks(importer: int) -> None:
    if os.getpid() != importer:
        return  # A forked child would only repeat its parent's.
    synchronize()  # Pending work and released textures hold memory only until then.
    if label_totals():
        print("gpubuf: still live at exit", report(), sep="\n", file=sys.stderr)


if os.environ.get("GPUBUF_REPORT_LEAKS") == "1":
    atexit.register(_report_leaks, os.getpid())
