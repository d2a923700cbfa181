"""CUDA kernels: their source, as NVRTC takes it, and launching them."""

import functools
import re
from importlib.resources import files
from typing import Any

from distkit.core.devices.gpus import grid_for

# Without --fmad=false the compiler fuses multiplies and adds, and the bits differ from the CPU's.
OPTIONS = ("--std=c++17", "--fmad=false")


@functools.cache
def source(filename: str) -> str:
    """Return a file of this package with its `#include "..."` lines expanded.

    CuPy's cache of compiled kernels is keyed by this text, so it sees a change to a header.
    """
    text = files(__package__).joinpath(filename).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda line: source(line[1]), text, flags=re.MULTILINE)


def launch(xp: Any, filename: str, name: str, tasks: int, *arguments: Any) -> None:
    """Start kernel `name` on the current GPU and stream. `xp` is the device's CuPy.

    The kernel must loop over its `tasks` in steps of the grid's size. CuPy checks no types, so
    the arguments are C-contiguous arrays and NumPy scalars of exactly the parameters' types.
    """
    if tasks == 0:  # an empty grid is a CUDA error
        return
    kernel = xp.RawKernel(source(filename), name, options=OPTIONS)  # CuPy compiles it once
    kernel(*grid_for(tasks), arguments)
