"""The CPU random kernels. All of them release the GIL.

`out` is C-contiguous and holds rows of `run` values; value (r, c) is element
`first + r * stride + c` of the stream that `seed` and `draw` name. Integers wrap modulo 2**64.
"""

from typing import Any, Protocol

from numpy.typing import NDArray

class _RealFill(Protocol):
    def __call__(
        self,
        path: str,
        out: NDArray[Any],
        seed: int,
        draw: int,
        first: int,
        run: int,
        stride: int,
        scale: float,
        even_shift: float,
        odd_shift: float,
        top: float,
        /,
    ) -> None: ...

normal32: _RealFill
normal64: _RealFill
uniform32: _RealFill
uniform64: _RealFill

def paths() -> list[str]: ...
def philox(path: str, seed: int, draw: int, block: int, /) -> tuple[int, int]: ...
def bits(
    path: str, out: NDArray[Any], seed: int, draw: int, first: int, run: int, stride: int, /
) -> None: ...
def exponential64(
    path: str, out: NDArray[Any], seed: int, draw: int, first: int, run: int, stride: int, /
) -> None: ...
def variates(
    path: str,
    out: NDArray[Any],
    seed: int,
    draw: int,
    first: int,
    run: int,
    stride: int,
    kind: int,
    /,
    *three_parameters: NDArray[Any],
) -> None: ...
def integers(
    path: str,
    out: NDArray[Any],
    seed: int,
    draw: int,
    first: int,
    run: int,
    stride: int,
    low: int,
    span: int,
    itemsize: int,
    /,
) -> None: ...
def permutation(
    path: str, out: NDArray[Any], seed: int, draw: int, n: int, first: int, /
) -> None: ...
