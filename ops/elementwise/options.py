"""Turns a ufunc into a function on tensors, with `out`, `where`, `dtype` and `casting`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.frames import named
from distkit.core.interrupts import Uninterrupted
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.operands import as_tensor, mesh_of
from distkit.engine.toolkit.recording import snapshot
from distkit.engine.toolkit.repeats import Run
from distkit.engine.toolkit.writing import check_writable, rebind
from distkit.ops.elementwise.applying import (
    Elementwise,
    apply,
    from_function,
    from_ufunc,
    repeat_for,
)
from distkit.ops.elementwise.masking import apply_where
from distkit.ops.elementwise.writing import apply_into, repeat_into


@functools.cache
def _results(ufunc: np.ufunc, dtype: Any, casting: str) -> list[Elementwise]:
    """A ufunc as one op for each of its results."""
    if ufunc.nout == 1:
        return [from_ufunc(ufunc, dtype, casting)]
    name, options = ufunc.__name__, {"dtype": dtype, "casting": casting}

    def one(which: int) -> Elementwise:
        return from_function(
            f"{name}[{which}]", lambda xp, *x: getattr(xp, name)(*x, **options)[which]
        )

    return [one(which) for which in range(ufunc.nout)]


def _evaluate(op: Elementwise, inputs: Any, out: Any, where: Any, casting: str) -> Any:
    if out is not None and type(out) is not Tensor:
        return _into_array(op, inputs, out, where, casting)
    if where is not True:
        return apply_where(op, inputs, where, out, casting)
    return apply(op, *inputs) if out is None else apply_into(op, out, *inputs, casting=casting)


def _evaluate_both(ops: list[Elementwise], inputs: Any, outs: Any, where: Any, casting: str) -> Any:
    """Two results. Both are worked out before either `out` changes, since one may be an input."""
    drafts: list[Any] = []
    for op, out in zip(ops, outs):
        if type(out) is Tensor:
            check_writable(op.name, out)
            drafts.append(snapshot(out))
        else:
            drafts.append(out if out is None else out.copy())
    results = [_evaluate(op, inputs, draft, where, casting) for op, draft in zip(ops, drafts)]
    with Uninterrupted():
        return tuple(map(_delivered, results, outs))


def _delivered(result: Any, out: Any) -> Any:
    if type(out) is Tensor:
        return rebind(out, result)
    if out is None:
        return result
    out[...] = result
    return out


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


def ufunc_repeat(ufunc: np.ufunc, *args: Any, **options: Any) -> Run | None:
    """The planner of `lift(ufunc)`."""
    if options or ufunc.nout > 1:
        return None
    if len(args) == ufunc.nin + 1:
        return repeat_into(from_ufunc(ufunc), args[:-1], args[-1])
    return repeat_for(from_ufunc(ufunc), args) if len(args) == ufunc.nin else None


def lift(ufunc: np.ufunc) -> Callable[..., Any]:
    """The function on tensors for an elementwise ufunc."""
    plain, nin, nout = from_ufunc(ufunc), ufunc.nin, ufunc.nout

    def function(
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Any:
        is_plain = out is None and where is True and dtype is None and casting == "same_kind"
        if is_plain and len(args) == nin and nout == 1:
            return apply(plain, *args)
        if not nin <= len(args) <= nin + nout or (len(args) > nin and out is not None):
            raise TypeError(f"{ufunc.__name__}() takes {nin} operands, not {len(args)}")
        outs = args[nin:] or (out if isinstance(out, tuple) else (out,))
        if len(outs) > nout:
            raise ValueError(f"{ufunc.__name__}: out has {len(outs)} entries for {nout} results")
        outs += (None,) * (nout - len(outs))
        ops = _results(ufunc, dtype if dtype is None else checked_dtype(dtype), casting)
        if nout == 1:
            return _evaluate(ops[0], args[:nin], outs[0], where, casting)
        return _evaluate_both(ops, args[:nin], outs, where, casting)

    return named(function, ufunc.__name__)
