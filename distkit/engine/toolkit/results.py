"""NumPy's `out=` and `order=`, which `op` gives to a function that only returns its result."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Literal

import numpy as np

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.memory_order import (
    checked_order,
    either_order,
    in_order,
    is_turned,
    like_model,
    miniature,
)
from distkit.engine.toolkit.writing import check_out

# How a result may be cast to `out`. A "reduction" casts anyhow, and follows its operand's order.
Out = Literal["same_kind", "unsafe", "reduction"]
Arguments = dict[str, Any]


def with_option(fn: Callable[..., Any], out: Out | None, order: str | None) -> Any:
    """`fn` with one more parameter after its positional ones, where NumPy has it.

    `collective` calls the `bare` function unless a call needs this one.
    """
    signature, name = inspect.signature(fn), "out" if out else "order"
    parameters = list(signature.parameters.values())
    place = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)

    @functools.wraps(fn)
    def extended(*args: Any, **kwargs: Any) -> Any:
        if len(args) == place + 1 and name not in kwargs:
            args, option = args[:place], args[place]
        else:
            option = kwargs.pop(name, None)
        if option is None and not (out == "reduction" and args and is_turned(args[0])):
            return fn(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        x: Any = given.get(parameters[0].name)
        if not out:
            return _ordered(fn, given, x, option, order or "C")
        if option is None:
            return _like_reduction(fn(**given), x, given)
        if out != "same_kind" and "dtype" in signature.parameters and given.get("dtype") is None:
            given["dtype"] = _wider(x, option)
        casting = given.get("casting", "same_kind" if out == "same_kind" else "unsafe")
        return delivered(fn.__name__, fn(**given), option, casting)

    added = Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=order, annotation=Any)
    resolved = inspect.signature(fn, eval_str=True)
    own = list(resolved.parameters.values())
    wrapper: Any = extended
    wrapper.__signature__ = resolved.replace(parameters=[*own[:place], added, *own[place:]])
    wrapper.bare = fn, name, place
    return wrapper


def _wider(x: Any, out: Any) -> Any:
    """NumPy accumulates in `out`'s float dtype if that holds the operand's floats."""
    dtypes: Any = getattr(x, "dtype", None), getattr(out, "dtype", None)
    are_floats = all(dtype is not None and dtype.kind in "fc" for dtype in dtypes)
    return dtypes[1] if are_floats and np.can_cast(*dtypes) else None


def _like_reduction(result: Tensor, x: Tensor, given: Arguments) -> Tensor:
    if result.ndim < 2:
        return result
    axis = given.get("axis")
    axes = axis if axis is None else tuple(np.ravel(axis).tolist())
    return like_model(result, np.asarray(miniature(x).any(axes, keepdims=result.ndim == x.ndim)))


def _ordered(fn: Callable[..., Any], given: Arguments, x: Any, order: Any, default: str) -> Tensor:
    """Only an op that follows an operand by default ("K") has one to ask about."""
    order = checked_order(fn.__name__, order, "CFAK" if default == "K" else "CF")
    result = fn(**given)
    if order == "K" or (order == "A" and result is x):
        return result
    ordered = in_order(result, either_order(x) if order == "A" else order, x)
    if ordered is not result and given.get("copy") is False and fn.__name__ != "astype":
        raise ValueError(f"{fn.__name__}: copy=False, but order={order!r} takes a copy")
    return ordered


def delivered(
    name: str, result: Tensor, out: Any, casting: Any = "same_kind", core: int | None = None
) -> Any:
    """Write `result` to `out`, which keeps its layout. A plain array takes a replicated result.

    If `core` is given, the result broadcasts on all but so many last axes, as a gufunc's does.
    """
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is None:
        return result
    if isinstance(out, Tensor | np.ndarray) and out.shape[::-1][:core] != result.shape[::-1][:core]:
        raise ValueError(f"{name}: the result has shape {result.shape}, but out has {out.shape}")
    if isinstance(out, np.ndarray) and result.split is None and not result.requires_grad:
        np.copyto(out, result.numpy(), casting)
    else:
        check_out(name, out, result.shape, result.dtype, casting)
        out[...] = result
    return out
