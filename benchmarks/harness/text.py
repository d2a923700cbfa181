"""Markdown tables, and the description of the machine that goes with any figure."""

import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from distkit.launch.launchers.mpi import find_library


def table(header, rows):
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def some_of(known):
    """The options of a flag that takes some of the `known` names, with commas between."""

    def names(text):
        chosen = [name.strip() for name in text.split(",")]
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown} not among {', '.join(known)}")
        return [name for name in known if name in chosen]

    return {"type": names, "default": list(known), "help": f"some of {','.join(known)}"}


def verdict(holds):
    return "yes" if holds else "**no**"


def machine(packages=()):
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = [name for flag, name in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in info]
    cpu = ", ".join([model[1] if model else platform.machine(), *vectors[:1]])
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    names = dict.fromkeys(["distkit", "numpy", "mpi4py", *packages])
    mpi = str(find_library(os.environ)).partition(" (")[0]  # without its path
    return (
        f"{cpu}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB; {platform.system()}, "
        f"load {os.getloadavg()[0]:.1f}. Python {platform.python_version()}, "
        f"{mpi}, {', '.join(f'{name} {version(name)}' for name in names)}."
    )
