"""The README's chart, from a run's records: the speed-ups of the main table's targeted rows."""

import matplotlib as mpl
from matplotlib.figure import Figure

from .libraries import EXPERT, PLAIN
from .rows import TABLE

# The page shows through, so every colour is a middle tone that reads on white and on black.
_INK = "#747c86"
_BARS = {
    PLAIN: ("over the faster of CuPy and PyTorch", "#2f81e0"),
    EXPERT: ("over their expert use, staged by hand", "#d9822b"),
}
_BAR_HEIGHT = 0.42
_LONGEST_BAR = 14  # One outlier would flatten the rest; a bar that is cut ends in an arrow.
_STYLE = {
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "gpubuf",  # The same figures give the same file.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
}


def _charted(records):
    names = {row.name for row in TABLE if row.target}
    return [each for each in records if each["name"] in names and each["speedup"][PLAIN]]


def _draw_bars(axes, records, tier):
    label, colour = _BARS[tier]
    for line, record in enumerate(records):
        if not (speedup := record["speedup"][tier]):
            continue
        shift = 0.5 if tier == EXPERT else -0.5 if record["speedup"][EXPERT] else 0
        y, length = line + shift * _BAR_HEIGHT, min(speedup, _LONGEST_BAR)
        bar = axes.barh(y, length, _BAR_HEIGHT, color=colour, label=label)
        label = None  # One entry in the legend.
        if speedup > length:
            axes.plot(length + 0.12, y, ">", color=colour, markersize=7)
        padding = 11 if speedup > length else 3
        axes.bar_label(bar, [f"{speedup:.1f}x"], padding=padding, color=colour, fontsize=8.5)


def write_chart(path, records, machine):
    """Draw in the format that the suffix names."""
    records = _charted(records)
    if not records:
        raise SystemExit("nothing to chart: no targeted row of the table was timed beside a peer")
    with mpl.rc_context(_STYLE):
        figure = Figure((9, 1.1 + 0.32 * len(records)), layout="constrained")
        axes = figure.subplots()
        for tier in _BARS:
            _draw_bars(axes, records, tier)
        axes.axvline(1, color=_INK, linewidth=0.8, linestyle=":", zorder=0)
        axes.set_yticks(range(len(records)), [record["name"] for record in records])
        axes.set_xticks([1, 5, 10], ["1x", "5x", "10x"])
        axes.set(xlim=(0, _LONGEST_BAR + 1.8), ylim=(len(records) - 0.4, -0.6))
        axes.set_xlabel(f"gpubuf's speed-up, on {machine['Device'].partition(', ')[2]}")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(_BARS), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})
