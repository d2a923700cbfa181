"""Work with nothing to fuse, which NumPy streams through faster than the engine's tiles do.

Each function gives the engine's bits, or declines.
"""

import math
from collections.abc import Sequence

import numpy as np

from distkit.core.devices.cpu import HOST
from distkit.core.layout.layouts import Shape
from distkit.engine.fusion.steps import Program
from distkit.engine.storage.summing import unify_nans

_RUN, _SIDE_BY_SIDE = 64, 64  # RUN as in sums.h; and the fewest sums that fill NumPy's inner loop


def lone_step(program: Program, inputs: Sequence[np.ndarray], out: np.ndarray) -> list[int] | None:
    """Fill `out` by a program of one step, and return its errors as `cpu.run` would."""
    (step, *numbers), *others = program
    ufunc = getattr(np, step.name, None)
    if others or step.is_square or not (isinstance(ufunc, np.ufunc) or step.name == "cast"):
        return None
    operands = [inputs[~number] for number in numbers]
    for x in (*operands, out):
        if x.ndim and not (x.shape == out.shape and x.flags.c_contiguous):
            return None
    errors = [0, 0]
    with np.errstate(all="call", call=lambda _, bits: errors.__setitem__(0, bits)):
        if ufunc:
            ufunc(*operands, out=out)
        else:
            np.copyto(out, operands[0], casting="unsafe")
    return errors


def sum_of_rows(x: np.ndarray, axes: Shape, out: np.ndarray) -> bool:
    """Sum a C-ordered array over its leading `axes` into `out`, in the order of `sum_across`."""
    leading = max(axes) + 1
    is_rows = x.flags.c_contiguous and math.prod(x.shape[leading:]) == out.size
    if not is_rows or out.size < _SIDE_BY_SIDE:
        return False
    rows = x.reshape(-1, out.size)
    covered = len(rows) // _RUN * _RUN
    runs = np.add.reduce(rows[:covered].reshape(-1, _RUN, out.size), 1)
    total = np.add.reduce(runs, 0, np.float64, initial=0.0)
    total += np.add.reduce(rows[covered:], 0)
    unify_nans(HOST, total)
    out[...] = total.reshape(out.shape)
    return True
