"""NumPy's dispatch: `np.sum(x)` and `np.exp(x)` reach distkit's ops.

An operand that can be read as an array counts as one, so that `w * series` keeps its gradient.
Where distkit cannot do a call, an operand of another library gets its turn (NEP 13 and NEP 18).
"""

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.devices.arrays import is_array
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.options import lift
from distkit.tensors import Tensor

_ALIASES = {"amin": "min", "amax": "max", "around": "round"}
_METADATA: dict[Any, Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, *axis, **named: np.size(np.broadcast_to(0, a.shape), *axis, **named),
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    np.result_type: lambda *xs: np.result_type(*(x.dtype if type(x) is Tensor else x for x in xs)),
}
# NumPy functions that share a name with a distkit function, but not a meaning.
_UNRELATED = {"save", "load", "broadcast"}


# Run shard by shard, a sort, a median or a scan would give a wrong answer and no error.
_ON_THE_WHOLE = "Call it on x.numpy(), a copy of the whole array with no gradient."


def _unsupported(what: str, remedy: str = _ON_THE_WHOLE) -> TypeError:
    return TypeError(f"{what} is not implemented for tensors. {remedy}")


def _is_foreign(value: Any) -> bool:
    known = Tensor | numbers.Number | np.generic | Sequence
    return not isinstance(value, known) and not is_array(value)


def _takes_ufuncs(value: Any) -> bool:
    return _is_foreign(value) and hasattr(type(value), "__array_ufunc__")


def operate(name: str, x: Tensor, other: Any, reflected: bool) -> Any:
    """The operator for the ufunc `name`, with an operand of an uncommon type."""
    if other is None or type(other) is str or getattr(type(other), "__array_ufunc__", 0) is None:
        return NotImplemented
    operands = (other, x) if reflected else (x, other)
    if name == "multiply" and isinstance(other, np.matrix) and x.ndim:
        # For np.matrix `*` is the matrix product, and a vector is a row.
        return dk.dot(*(a.reshape(1, -1) if a.ndim == 1 else a for a in operands))
    try:
        return getattr(dk, name)(*operands)
    except TypeError:
        if not _takes_ufuncs(other) and (not _is_foreign(other) or hasattr(other, "__array__")):
            raise
    return getattr(np, name)(*operands) if _takes_ufuncs(other) else NotImplemented


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: Any) -> Any:
    try:
        return _call_ufunc(ufunc, method, inputs, dict(kwargs))
    except TypeError:
        if any(map(_takes_ufuncs, (*inputs, *kwargs.get("out", ()), kwargs.get("where")))):
            return NotImplemented
        raise


def _call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: Any) -> Any:
    if ufunc is np.matmul and method == "__call__":
        (out,) = kwargs.pop("out", (None,))
        if out is not None and type(out) is not Tensor:
            raise _unsupported("matmul into a plain array")
        return dk.matmul(inputs[0], inputs[1], out, **kwargs)
    if method != "__call__":
        raise _unsupported(f"{ufunc.__name__}.{method}")
    # Another library's ufunc has no rule in the table, and would silently get gradient zero.
    if ufunc.signature or getattr(np, ufunc.__name__, None) is not ufunc:
        per_shard = "It works element by element, so map_shards can run it on each shard."
        remedy = _ON_THE_WHOLE if ufunc.signature else per_shard
        raise _unsupported(f"the ufunc {ufunc.__name__}", remedy)
    return lift(ufunc)(*inputs, **kwargs)


def ufunc_method(x: Tensor, name: str) -> Callable[..., Tensor]:
    if name not in ufuncs.__all__:
        raise AttributeError(f"'Tensor' object has no attribute {name!r}", name=name, obj=x)
    return functools.partial(getattr(ufuncs, name), x)


def call_function(func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return _call_function(func, args, kwargs)
    except TypeError:
        # CuPy would pass, and NumPy's own message would then hide the cause.
        others = [kind for kind in types if kind.__module__.partition(".")[0] != "cupy"]
        if all(issubclass(kind, Tensor | np.ndarray) for kind in others):
            raise
        return NotImplemented


def _call_function(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func in _METADATA:
        return _METADATA[func](*args, **kwargs)
    if func is np.where and len(args) == 1:
        raise _unsupported("numpy.where of a condition alone")
    op = _op_for(func)
    # NumPy's functions have parameters, such as `out`, in between those that ours have.
    names, defaults = _parameters(func)
    operands = _OPERANDS.get(op.__name__, 1)
    given = {**dict(zip(names, args)), **kwargs}
    leading = [given.pop(name) for name in names[:operands] if name in given]
    options = {name: v for name, v in given.items() if not _is_default(v, defaults.get(name, ...))}
    if unknown := set(options) - set(_parameters(op)[0]):
        raise _unsupported(f"numpy.{func.__name__} with {', '.join(sorted(unknown))}")
    return op(*leading, **options)


# How many leading arguments are passed by position, since their names differ from NumPy's.
_OPERANDS = {"where": 3, "array_equal": 2, "reshape": 2, "astype": 2, "take_along_axis": 3}


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) is str and value == default)


@functools.cache
def _op_for(func: Any) -> Callable[..., Any]:
    name = _ALIASES.get(func.__name__, func.__name__)
    package = dk.fft if func.__module__.startswith("numpy.fft") else dk
    elsewhere = func.__module__.startswith(("numpy.linalg", "numpy.lib.scimath"))
    if name not in package.__all__ or name in _UNRELATED or elsewhere:
        raise _unsupported(f"{func.__module__}.{func.__name__}")
    op: Callable[..., Any] = getattr(package, name)
    return op


@functools.cache
def _parameters(func: Any) -> tuple[list[str], dict[str, Any]]:
    try:
        found = inspect.signature(func).parameters.values()
    except ValueError:
        # Before NumPy 2.4 functions written in C have no signature; ours start the same way.
        found = inspect.signature(_op_for(func)).parameters.values()
    return [p.name for p in found], {p.name: p.default for p in found}
