"""Between an index per axis and positions in the flattened tensor."""

import math
from typing import Any, Literal

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Ints, checked_shape
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.indexing.points import INDEX

Order = Literal["C", "F"]


def as_index(name: str, index: Tensor) -> Tensor:
    if index.dtype.kind not in "biu":
        raise TypeError(f"{name}: indices must be integers, not {index.dtype}")
    return cast(index, INDEX)


def _check_within(name: str, index: Tensor, length: int) -> None:
    if ((index < 0) | (index >= length)).any():
        raise ValueError(f"{name}: an index is out of bounds for size {length}")


def _direction(name: str, order: str) -> int:
    """The step that goes through the axes from the slowest to the fastest."""
    if order not in ("C", "F"):
        raise ValueError(f"{name}: order must be 'C' or 'F', not {order!r}")
    return 1 if order == "C" else -1


@op
def unravel_index(indices: Indices, shape: Ints, order: Order = "C") -> tuple[Tensor, ...]:
    """Positions in a flattened tensor of `shape`, as an index for each axis."""
    flat, shape = as_index("unravel_index", as_tensor(indices)), checked_shape(shape)
    _check_within("unravel_index", flat, math.prod(shape))
    way, places = _direction("unravel_index", order), []
    for length in shape[::-way]:
        flat, place = divmod(flat, length)
        places.append(place)
    return tuple(places[::-way])


@op
def ravel_multi_index(
    multi_index: Any, dims: Ints, mode: Any = "raise", order: Order = "C"
) -> Tensor:
    """The inverse of `unravel_index`. `mode` is as for `take`, for all axes or for each."""
    name, shape = "ravel_multi_index", checked_shape(dims)
    indices = [as_index(name, index) for index in as_tensors(*multi_index)]
    modes = [mode] * len(shape) if isinstance(mode, str) else list(mode)
    if not len(indices) == len(modes) == len(shape) or set(modes) - {"raise", "wrap", "clip"}:
        raise ValueError(f"{name}: needs an index, and raise, wrap or clip, per axis of {shape}")
    flat: Any = 0
    for index, length, own in list(zip(indices, shape, modes))[:: _direction(name, order)]:
        if own == "raise" or not length:
            _check_within(name, index, length)
        flat = flat * length + (index % length if own == "wrap" else index.clip(0, length - 1))
    return as_tensor(flat)
