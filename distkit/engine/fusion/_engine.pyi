from typing import Any

import numpy as np

def loop_address(capsule: Any, /) -> int:
    """Where the loop in NumPy's capsule lies, while that lives; 0 if it needs the interpreter."""

def run(
    path: str,
    program: bytes,
    inputs: list[np.ndarray],
    out: np.ndarray,
    shape: tuple[int, ...],
    watched: int,
    summed: int,
    is_along: bool,
    /,
) -> tuple[int, ...]:
    """Fill `out` with the program's results on `inputs`, which broadcast to `shape`, not empty.

    `summed` has a bit for each axis to sum over; on those `out` has length 1. `is_along` chooses
    between the two orders in sums.h. If any of the `watched` floating-point errors occurs, the
    result has those of each instruction, and then those of the sum.
    """
