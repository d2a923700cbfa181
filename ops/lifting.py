"""Turns a ufunc into a function on tensors, with `out`, `where`, `dtype` and `casting`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.ops.base import as_tensor, checked_dtype, mesh_of
from distkit.ops.calls import collective
from distkit.ops.elementwise import Elementwise, apply, apply_into, from_function, from_ufunc
from distkit.ops.pointwise import select
from distkit.tensors import Tensor


@functools.cache
def _results(ufunc: np.ufunc) -> list[Elementwise]:
    """A ufunc with two results, as one op for each."""

    def one(which: int) -> Elementwise:
        name = ufunc.__name__
        return from_function(f"{name}[{which}]", lambda xp, *x: getattr(xp, name)(*x)[which])

    return [one(which) for which in range(ufunc.nout)]


def _evaluate(op: Elementwise, inputs: Any, out: Any, where: Any, casting: str) -> Any:
    if out is None:
        result = apply(op, *inputs)
        return result if where is True else select(where, result, result.dtype.type(0))
    if type(out) is not Tensor:
        return _into_array(op, inputs, out, where, casting)
    if where is not True:
        op, inputs = from_ufunc(np.positive), [select(where, apply(op, *inputs), out)]
    return apply_into(op, out, *inputs, casting=casting)


def _into_array(op: Elementwise, inputs: Any, out: Any, where: Any, casting: str) -> Any:
    tensors = [x for x in (*inputs, where) if type(x) is Tensor]
    if any(x.split is not None or x.requires_grad for x in tensors):
        raise TypeError(
            f"{op.name}: a plain array cannot take a result that is split or needs a gradient "
            "(as in `array += x`); write `array = array + x`, or use x.numpy() or gather(x)"
        )
    result = _evaluate(op, inputs, as_tensor(out, mesh_of(tensors)), where, casting)
    out[...] = result.numpy() if isinstance(out, np.ndarray) else result.local()
    return out


@functools.cache
def lift(ufunc: np.ufunc) -> Callable[..., Any]:
    """The function on tensors for an elementwise ufunc, NumPy's or another library's."""
    plain, nin, nout = from_ufunc(ufunc), ufunc.nin, ufunc.nout

    def function(
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Any:
        if len(args) == nin and nout == 1 and out is None and where is True and dtype is None:
            return apply(plain, *args)
        if not nin <= len(args) <= nin + nout or (len(args) > nin and out is not None):
            raise TypeError(f"{ufunc.__name__}() takes {nin} operands, not {len(args)}")
        outs = args[nin:] or (out if isinstance(out, tuple) else (out,))
        outs += (None,) * (nout - len(outs))
        if nout == 1:
            op = from_ufunc(ufunc, dtype if dtype is None else checked_dtype(dtype), casting)
            return _evaluate(op, args[:nin], outs[0], where, casting)
        # Copies, since writing the first result may change an input of the second.
        inputs = [x.copy() if any(x is o for o in outs) else x for x in args[:nin]]
        return tuple(
            _evaluate(op, inputs, o, where, casting) for op, o in zip(_results(ufunc), outs)
        )

    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__code__ = function.__code__.replace(co_name=ufunc.__name__)
    function.__doc__ = (
        f"`numpy.{ufunc.__name__}` on tensors. Operands are aligned to the first split one."
    )
    return collective(function)
