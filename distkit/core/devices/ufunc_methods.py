"""A ufunc's `reduce`, `accumulate` and `at` on a GPU, from its elementwise kernel.

CuPy has them for a few ufuncs only, and its `at` takes the values in no fixed order.
"""

import math
from typing import Any

from distkit.core.devices.base import Array
from distkit.core.devices.scatter import by_row

# The ufuncs whose operands may be grouped and ordered at will.
ASSOCIATIVE = frozenset(
    {"add", "multiply", "minimum", "maximum", "fmin", "fmax", "gcd", "hypot"}
    | {"logaddexp", "logaddexp2"}
    | {f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")}
)


def reduce(ufunc: Any, x: Array, axes: tuple[int, ...]) -> Array:
    """For an associative ufunc and an array that is not empty. Each round halves the rows."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = x.transpose(*axes, *kept).reshape(-1, *(x.shape[axis] for axis in kept))
    if len(rows) == 1:
        return rows[0].copy()
    while len(rows) > 1:
        half = len(rows) // 2
        pairs = ufunc(rows[:half], rows[half : 2 * half])
        if len(rows) % 2:
            ufunc(pairs[-1:], rows[-1:], out=pairs[-1:])
        rows = pairs
    return rows[0]


def accumulate(ufunc: Any, rows: Array) -> None:
    """In place, along the first axis."""
    if ufunc.twin.__name__ not in ASSOCIATIVE:
        for row in range(1, len(rows)):
            rows[row] = ufunc(rows[row - 1], rows[row])
    elif len(rows) > 1:
        pairs = ufunc(rows[:-1:2], rows[1::2])
        accumulate(ufunc, pairs)
        rows[1::2] = pairs
        rows[2::2] = ufunc(pairs[: len(rows[2::2])], rows[2::2])


def at(ufunc: Any, total: Array, index: tuple[Array, ...], *values: Array) -> None:
    """For a C-ordered `total`, and integer arrays, in range, for its leading axes."""
    if not all(x.size for x in (total, *index)):
        return
    rows, turns, *operands = by_row(ufunc.cupy, total, index, *values)
    table = total.reshape(-1, math.prod(total.shape[len(index) :]))
    rounds = int(turns.max()) + 1
    if ufunc.twin.__name__ in ASSOCIATIVE and operands[0].dtype == total.dtype:
        _combine_runs(ufunc, operands[0], turns, rounds)
        rounds = 1
    for turn in range(rounds):
        (now,) = ufunc.cupy.nonzero(turns == turn)
        new = ufunc(table[rows[now]], *(operand[now] for operand in operands))
        table[rows[now]] = new.astype(total.dtype)


def _combine_runs(ufunc: Any, values: Array, turns: Array, longest: int) -> None:
    """Leave at the start of each run of one row the combination of all its values."""
    reach = 1
    while reach < longest:
        (later,) = ufunc.cupy.nonzero(turns % (2 * reach) == reach)
        values[later - reach] = ufunc(values[later - reach], values[later])
        reach *= 2
