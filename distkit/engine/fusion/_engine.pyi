from typing import Any

import numpy as np

def loop_address(capsule: Any, /) -> int:
    """Where the loop in NumPy's capsule lies, while that lives; 0 if it needs the interpreter."""

def own_loop(path: str, number: int, address: int, /) -> int:
    """The address of a loop that tries one of own_loops.h before NumPy's at `address`."""

def run(
    path: str,
    tasks: list[bytes],
    parts: list[tuple[Any, list[Any]]],
    out: np.ndarray,
    watched: int,
    summed: int,
    is_along: bool,
    /,
) -> list[tuple[int, ...]]:
    """Run each task on the arrays of its part. No signal's handler sees `out` half written.

    A task is 64-bit words: a program, the number of axes and the shape to which its inputs
    broadcast, each input's number among the arrays and its box, and the box of `out` to fill. A box
    is its number of axes, or 0 for the whole array, and a start, length and step for each.

    `summed` has a bit for each axis to sum over; on those `out` has length 1. `is_along` chooses
    between the two orders in sums.h. If any of the `watched` floating-point errors occurs, a task's
    result has those of each instruction, and then those of the sum.
    """
