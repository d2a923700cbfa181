"""Taking each element from one of several tensors."""

from typing import Any, Literal

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast, mesh_of
from distkit.ops.creation import zeros_like
from distkit.ops.elementwise.functions import clip, where
from distkit.ops.indexing.points import INDEX
from distkit.ops.shape.axes import broadcast_arrays
from distkit.ops.shape.dividing import unstack


def _entries(given: Any) -> list[Any]:
    return list(unstack(given) if type(given) is Tensor else given)


def _in_one_dtype(values: list[Any], *others: Any) -> list[Tensor]:
    """Python's numbers take the dtype of the rest, as in arithmetic."""
    tensors = as_tensors(*values, *others)
    weak = (v if type(v) in (int, float, complex) else x.dtype for v, x in zip(values, tensors))
    dtype = np.result_type(*weak)
    return [cast(x, dtype) for x in tensors[: len(values)]]


@op
def select(condlist: Any, choicelist: Any, default: Operand = 0) -> Tensor:
    """For each element, the choice of the first condition that holds; `default` if none does."""
    conditions, choices = _entries(condlist), _entries(choicelist)
    if not conditions or len(conditions) != len(choices):
        raise ValueError(
            f"select: needs a choice for each condition, and at least one; got {len(conditions)} "
            f"conditions and {len(choices)} choices"
        )
    *choices, result = _in_one_dtype([*choices, default], *conditions)
    for condition, choice in zip(reversed(conditions), reversed(choices)):
        condition = as_tensor(condition, result.mesh)
        if condition.dtype != bool:
            raise TypeError(f"select: conditions must be boolean, not {condition.dtype}")
        result = where(condition, choice, result)
    return result


@op(method=True, out="unsafe")
def choose(
    index: Indices, choices: Any, *, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> Tensor:
    """For each element, that of `choices[index]`. `mode` is as for `take`."""
    choices = _entries(choices)
    index, count = as_tensor(index, mesh_of([index, *choices])), len(choices)
    if index.dtype.kind not in "biu":
        raise TypeError(f"choose: the index must be integers, not {index.dtype}")
    if not count or mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"choose: needs a choice, and a mode of raise, wrap or clip, not {mode!r}")
    index = cast(index, INDEX)
    if mode != "raise":
        index = index % count if mode == "wrap" else clip(index, 0, count - 1)
    elif ((index < 0) | (index >= count)).any():
        raise ValueError(f"choose: an index is not that of one of the {count} choices")
    first, *others = _in_one_dtype(choices, index)
    result = broadcast_arrays(index, first)[1]
    for number, choice in enumerate(others, 1):
        result = where(index == number, choice, result)
    return result


def _conditions(x: Tensor, condlist: Any) -> list[Any]:
    """NumPy's rule: a sequence of single truth values is one condition, unless `x` is 0-d."""
    if not isinstance(condlist, list | tuple):
        return [condlist] if np.ndim(condlist) <= min(x.ndim, 1) else _entries(condlist)
    first = condlist[0]
    is_array = isinstance(first, list | np.ndarray) or (hasattr(first, "ndim") and first.ndim > 0)
    return list(condlist) if is_array or not x.ndim else [condlist]


@op
def piecewise(x: Operand, condlist: Any, funclist: Any, *args: Any) -> Tensor:
    """Where a condition holds, its number, or its function of those elements; 0 elsewhere.

    Later conditions prevail. One more entry in `funclist` is for where none holds. The functions
    also get `args`.
    """
    x = as_tensor(x)
    masks = [cast(as_tensor(mask, x.mesh), np.dtype(bool)) for mask in _conditions(x, condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(select(masks, [False] * len(masks), True))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: {len(funclist)} functions for {len(masks)} conditions")
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args)
    return result
