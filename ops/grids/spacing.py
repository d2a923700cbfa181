"""`geomspace`: numbers with a constant ratio."""

from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensors, cast
from distkit.ops.creation import places_along


@op
def geomspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType = None,
    axis: int = 0,
    *,
    split: int | None = None,
) -> Tensor:
    """`logspace` between the numbers themselves, which it gives exactly. They broadcast."""
    start, stop = as_tensors(start, stop)
    if (start == 0).any() or (stop == 0).any():
        raise ValueError("geomspace: a geometric sequence cannot include zero")
    work = np.result_type(start.dtype, stop.dtype, float if dtype is None else dtype, 1.0)
    start, stop = dk.broadcast_arrays(cast(start, work), cast(stop, work))
    sign = dk.sign(start)
    start, stop = start / sign, stop / sign
    points = dk.logspace(dk.log10(start), dk.log10(stop), num, endpoint, axis=axis, split=split)
    places = places_along(points, axis % points.ndim)
    points = dk.where(places == 0, start.expand_dims(axis), points)
    if endpoint and num > 1:
        points = dk.where(places == num - 1, stop.expand_dims(axis), points)
    return (points * sign.expand_dims(axis)).astype(work if dtype is None else dtype, copy=False)
