"""Packing truth values into bytes, and back."""

from typing import Literal

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.shape.padding import with_last_length
from distkit.ops.shape.reshaping import axis_or_vector

BitOrder = Literal["big", "little"]


def _weights(name: str, bitorder: str) -> np.ndarray:
    if bitorder not in ("big", "little"):
        raise ValueError(f"{name}: bitorder must be 'big' or 'little', not {bitorder!r}")
    return (1 << np.arange(8, dtype=np.uint8))[:: -1 if bitorder == "big" else 1]


def _with_last(name: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    x, axis = axis_or_vector(name, x, axis)
    return x.moveaxis(axis, -1), axis


@op
def packbits(x: Indices, axis: int | None = None, bitorder: BitOrder = "big") -> Tensor:
    """Every eight truth values along `axis`, or of the flattened tensor, as a byte."""
    x, weights = as_tensor(x), _weights("packbits", bitorder)
    if x.dtype.kind not in "biu":
        raise TypeError(f"packbits: needs integers or bools, not {x.dtype}")
    bits, axis = _with_last("packbits", x != 0, axis)
    count = -(-bits.shape[-1] // 8)
    bits = with_last_length(bits, 8 * count).reshape(*bits.shape[:-1], count, 8)
    return (bits * weights).sum(-1, np.uint8).moveaxis(-1, axis)


@op
def unpackbits(
    x: Indices, axis: int | None = None, count: int | None = None, bitorder: BitOrder = "big"
) -> Tensor:
    """Each byte as eight 0s and 1s. `count` keeps that many, or if negative drops that many."""
    x, weights = as_tensor(x), _weights("unpackbits", bitorder)
    if x.dtype != np.uint8:
        raise TypeError(f"unpackbits: needs uint8, not {x.dtype}")
    x, axis = _with_last("unpackbits", x, axis)
    length = 8 * x.shape[-1]
    bits = ((x[..., None] & weights) != 0).astype(np.uint8).reshape(*x.shape[:-1], length)
    if count is not None and count < -length:
        raise ValueError(f"unpackbits: count={count} drops more than the {length} bits")
    bits = (
        bits if count is None else with_last_length(bits, count if count >= 0 else length + count)
    )
    return bits.moveaxis(-1, axis)
