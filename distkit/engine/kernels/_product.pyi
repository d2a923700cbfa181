import numpy as np

def multiply(
    path: str, adds: bool, batch: int, terms: int, out: np.ndarray, a: np.ndarray, b: np.ndarray, /
) -> None:
    """Sum `a * b` over the terms into `out`, or with `adds` onto it.

    All have one shape: an axis of columns, along which `a` is broadcast; `batch` axes; `terms`
    axes, along which `out` is; and the rest, the rows, along which `b` is.
    """
