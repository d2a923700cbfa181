"""The CPU window kernel; window.h says what it computes. It releases the GIL."""

from typing import Any

from numpy.typing import NDArray

def paths() -> list[str]: ...
def add_terms(
    path: str,
    dtype: str,  # "f", "d" or "Q", which also serves int64
    term: int,
    out: NDArray[Any],
    a: NDArray[Any],  # the operand's first element; the strides in `axes` lead to the others
    b: NDArray[Any],
    axes: NDArray[Any],  # int64, a `window_axis` per row
    lane_axis: int,  # the axis to vectorise
    along: bool,  # vectorise along each window, not across windows
    /,
) -> None: ...
