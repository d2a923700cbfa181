"""The CPU kernel behind sweep.py. It releases the GIL."""

from typing import Any

from numpy.typing import NDArray

def sweep(path: str, adds: bool, target: NDArray[Any], source: NDArray[Any], /) -> None: ...
