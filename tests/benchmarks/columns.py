"""Every column that a table can have: its heading, and how an Outcome fills it."""

from functools import partial

from .libraries import EXPERT, KERNEL_ALONE, OURS, PLAIN, UPLOAD_ALONE, ours_into


def _digits(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def rate(bytes_per_second):
    return f"{_digits(bytes_per_second / 1e9)} GB/s"


def duration(seconds):
    return f"{_digits(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{_digits(seconds * 1e6)} µs"


def _figure(tier, outcome):
    seconds, nbytes = outcome.seconds(tier), outcome.row.work.nbytes
    if seconds is None:
        return "FAILED" if any(result.tier == tier for result in outcome.results) else ""
    return rate(nbytes / seconds) if nbytes else duration(seconds)


def _optional(template, value):
    return "" if value is None else template.format(value)


def _speedup(tier, outcome):
    return _optional("{:.2f}x", outcome.speedup(tier))


def _beside_a_buffer(tier, outcome):
    """Return the tier's figure, and its speed as a share of gpubuf's speed on a Buffer."""
    speedup = outcome.speedup(tier)
    return _figure(tier, outcome) + (f" ({1 / speedup:.0%})" if speedup else "")


CELLS = {
    "gpubuf": partial(_figure, OURS),
    "Plain": partial(_figure, PLAIN),
    "Expert": partial(_figure, EXPERT),
    "vs plain": partial(_speedup, PLAIN),
    "vs expert": partial(_speedup, EXPERT),
    "Target": lambda outcome: _optional("{:g}x", outcome.row.target),
    "% target": lambda outcome: _optional("{:.0%}", outcome.share_of_target),
    "% ceiling": lambda outcome: _optional("{:.0%}", outcome.share_of_ceiling),
    "Into a Buffer": partial(_figure, OURS),
    "Into a PyTorch tensor": partial(_beside_a_buffer, ours_into("PyTorch")),
    "Into a CuPy array": partial(_beside_a_buffer, ours_into("CuPy")),
    "Kernel alone": partial(_figure, KERNEL_ALONE),
    "Upload alone": partial(_figure, UPLOAD_ALONE),
    "Both": partial(_figure, OURS),
    "Hidden": lambda outcome: _optional("{:.0%}", outcome.share_hidden),
    "Both, plain": partial(_figure, PLAIN),
}

VERSUS_PEERS = ("gpubuf", "Plain", "Expert", "vs plain", "vs expert")
TARGETED = (*VERSUS_PEERS, "Target", "% target")
SPEEDS = (*TARGETED, "% ceiling")
DESTINATIONS = ("Into a Buffer", "Into a PyTorch tensor", "Into a CuPy array", "Plain", "vs plain")
OVERLAP = ("Kernel alone", "Upload alone", "Both", "Hidden", "Both, plain")
