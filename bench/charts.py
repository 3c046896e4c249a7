"""A row as an SVG chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from bench.model import Row, Unit
from bench.report import CORES, show
from bench.results import Measurement
from bench.stats import more_is_better

_COLOURS = {"two": "#2563eb", "one": "#f59e0b", "all": "#2563eb"}
_WIDE = 100  # beyond this ratio between cases, the short bars of a linear axis cannot be told apart


def draw(row: Row, measurements: Sequence[Measurement], path: Path) -> None:
    """One panel for each unit. Nothing is written if nothing was measured."""
    panels: dict[Unit, list[Measurement]] = {}
    for found in measurements:
        if found.summary:
            panels.setdefault(found.unit, []).append(found)
    if not panels:
        return
    heights = [0.9 + 0.24 * len(panel) for panel in panels.values()]
    figure = Figure(figsize=(9, 0.7 + sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (unit, panel) in zip(grid[:, 0], panels.items(), strict=True):
        _panel(axes, unit, panel)
    figure.suptitle(row.title, fontweight="bold")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": row.name}):
        figure.savefig(path, metadata={"Date": None})


def _panel(axes: Axes, unit: Unit, panel: Sequence[Measurement]) -> None:
    cases = {found.case: found.durability for found in panel}
    placements = list(dict.fromkeys(found.cores for found in panel))
    height = 0.8 / len(placements)
    for number, cores in enumerate(placements):
        bars = {list(cases).index(m.case): m.summary for m in panel if m.cores == cores and m.summary}
        places = [index - 0.4 + (number + 0.5) * height for index in bars]
        medians = [summary.median for summary in bars.values()]
        whiskers = [
            [s.median - min(s.rounds) for s in bars.values()],
            [max(s.rounds) - s.median for s in bars.values()],
        ]
        drawn = axes.barh(places, medians, height, xerr=whiskers, color=_COLOURS[cores], label=CORES[cores])
        labels = [show(s.median, unit) + (f"  (p99 {show(s.p99, unit)})" if s.p99 else "") for s in bars.values()]
        axes.bar_label(drawn, labels, padding=4, fontsize=8)
    values = [found.summary.median for found in panel if found.summary]
    logarithmic = 0 < min(values) < max(values) / _WIDE
    if logarithmic:
        axes.set_xscale("log")
    axes.margins(x=0.3)
    axes.set_xlim(left=min(values) / 3 if logarithmic else 0)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: show(value, unit)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    names = [name if durability == "-" else f"{name} [{durability}]" for name, durability in cases.items()]
    axes.set_yticks(range(len(cases)), names)
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.set_xlabel(
        f"{unit}{', log scale' if logarithmic else ''}; {'more' if more_is_better(unit) else 'less'} is better. "
        "Bar: median. Line: range of the rounds. [Durability]",
        fontsize=8,
    )
    axes.spines[["top", "right"]].set_visible(False)
