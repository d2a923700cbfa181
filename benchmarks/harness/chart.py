"""The side-by-side benchmark's results as a picture: a panel of bars for each workload."""

import math
import statistics
import textwrap

from contenders import CONTENDERS

from harness.timing import milliseconds

COLOURS = {"distkit": "#0b62a4", "threads": "#6fb1e0", "limit": "#e8c170"}
PEER = "#a6a6a6"
KEY = "Each panel has its own scale. The limit is the bare copy, fill or arithmetic on two ranks."


def _panel(axes, row):
    medians = {name: statistics.median(times) for name, times in row.times.items()}
    names = sorted(medians, key=medians.get)
    bars = axes.barh(
        [CONTENDERS[name].title for name in names],
        [medians[name] for name in names],
        color=[COLOURS.get(name, PEER) for name in names],
    )
    axes.bar_label(bars, [milliseconds(row.times[name]) for name in names], padding=3, fontsize=9)
    axes.set_title(row.workload.title, loc="left", fontsize=11, fontweight="bold")
    axes.set(xticks=[], ylim=(len(CONTENDERS) - 0.5, -0.5))
    axes.margins(x=0.22)
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)


def draw(rows, setting, path):
    # Importing takes longer than timing one row.
    from matplotlib.figure import Figure

    lines = math.ceil(len(rows) / 3)
    figure = Figure(figsize=(13, 2.5 * lines + 1), layout="constrained")
    for number, row in enumerate(rows, 1):
        _panel(figure.add_subplot(lines, 3, number), row)
    figure.suptitle("Median milliseconds on two cores: shorter is faster", fontsize=14)
    figure.supxlabel(f"{KEY}\n{textwrap.fill(setting, 200)}", fontsize=8, color="#555555")
    figure.savefig(path, dpi=110)
