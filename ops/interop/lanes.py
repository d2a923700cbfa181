"""The user's own function on each line of a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distkit.core.devices.arrays import to_host
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.interop.mapping import map_shards
from distkit.ops.shape.dividing import split_elsewhere


@op
def apply_along_axis(func1d: Callable[..., Any], axis: int, x: Operand, *args: Any) -> Tensor:
    """`func1d(line, *args)` for each line along `axis`, as a NumPy array. It has no gradient.

    If `axis` is the split one, `x` is first split along its longest other axis. `func1d` is bound
    by the rules of `map_shards`.
    """
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim, "apply_along_axis")
    x = split_elsewhere("apply_along_axis", x, axis)
    # The results' axes take the place of `axis`, so a later one is counted from the end.
    split = x.split if x.split is None or x.split < axis else x.split - x.ndim
    return map_shards(
        lambda shard: np.apply_along_axis(func1d, axis, to_host(shard), *args), x, split=split
    )
