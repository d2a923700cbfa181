"""The primitive under every factorisation: LAPACK on the whole matrices of a stack."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from distkit.core.errors import warn
from distkit.core.layout.layouts import Shape
from distkit.engine.storage.sharded import Sharded, Slot, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import gathered, rebalanced, relayout
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import frozen, record

# A split square matrix up to this order is no larger than a message buffer, and is replicated.
SMALL_ORDER = 512

# From a result's gradient, the operands and all the results, to one operand's gradient.
Rule = Callable[..., Tensor]


def inexact(name: str, dtype: np.dtype) -> np.dtype:
    """The dtype in which `numpy.linalg` answers."""
    if dtype == np.float16:
        raise TypeError(f"{name}: float16 is unsupported in linalg; use astype('float32')")
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def real_dtype(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype


def matrices(name: str, a: Any) -> Tensor:
    """`a` as a stack of floating-point matrices."""
    a = as_tensor(a)
    if a.ndim < 2:
        raise LinAlgError(f"{name}: the array must have at least two axes, not shape {a.shape}")
    return cast(a, inexact(name, a.dtype))


def squares(name: str, a: Any, in_panels: bool = False) -> Tensor:
    """`a` as a stack of square matrices. None is cut, unless the op can work `in_panels`."""
    a = matrices(name, a)
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"{name}: the last two axes must be square, not those of {a.shape}")
    return a if in_panels and is_large(a) else uncut(name, a)


def is_large(a: Tensor) -> bool:
    """Whether `a` is one matrix that is cut, and too large to replicate."""
    return is_cut(a) and math.prod(a.shape[:-2]) == 1 and min(a.shape[-2:]) > SMALL_ORDER


def is_cut(a: Tensor) -> bool:
    """Whether the split axis is one of the matrices' own."""
    return a.split is not None and a.split >= a.ndim - 2


def resplit(x: Tensor, axis: int) -> Tensor:
    """A split `x` along `axis`; any other as it is."""
    return x if x.split in (None, axis % x.ndim) else rebalanced(x, axis)


def uncut(name: str, a: Tensor) -> Tensor:
    """`a` with whole matrices: split along the stack, or replicated if it is one small matrix."""
    if not is_cut(a):
        return a
    if math.prod(a.shape[:-2]) > 1:
        return resplit(a, int(np.argmax(a.shape[:-2])))
    if min(a.shape[-2:]) > SMALL_ORDER:
        few = " For a few eigenvalues, use sparse.linalg.eigsh." if "eig" in name else ""
        problem = (
            f"{name}: cannot factorise a square matrix of shape {a.shape} that is split. If it "
            f"fits on each rank, pass gather(a).{few}"
        )
        if not a.mesh.auto_shards:
            raise ValueError(problem)
        # A program that only changed its import did not ask for the split, and must still run.
        warn(
            f"{name}: every rank gathers and factorises the whole matrix of shape {a.shape}. "
            f"Pass distkit.gather(a) to say that you mean it.{few}"
        )
    return gathered(a)


def factorised(
    kernel: Callable[..., Any], forms: Sequence[tuple[Shape, Any]], *operands: Sharded
) -> list[Sharded]:
    """The results of `kernel(xp, *blocks)`; `forms` has each one's shape per matrix and dtype.

    The first operand gives the stack. A matrix that LAPACK refuses is an error on every rank.
    """
    mesh, stack = operands[0].mesh, operands[0].layout

    def attempt(slot: Slot, *blocks: Any) -> Any:
        try:
            found = kernel(slot.xp, *blocks)
        except LinAlgError as error:
            return error
        parts = found if isinstance(found, tuple) else (found,)
        return [slot.device.clone(part, dtype) for part, (_, dtype) in zip(parts, forms)]

    def raise_first() -> None:
        for outcome in outcomes:
            if isinstance(outcome, LinAlgError):
                raise outcome

    heavy = stack.size * stack.shape[-1] > 1 << 18
    outcomes = per_block(mesh, stack, attempt, *operands, heavy=heavy, uses_blas=True)
    if stack.is_replicated:
        raise_first()
    else:
        mesh.transport.together(raise_first)
    layouts = (stack.reshaped(stack.shape[:-2] + shape, stack.split) for shape, _ in forms)
    return [
        Sharded(mesh, layout, np.dtype(dtype), [outcome[i] for outcome in outcomes])
        for i, (layout, (_, dtype)) in enumerate(zip(layouts, forms))
    ]


def with_rules(results: Sequence[Sharded], operands: Sequence[Tensor], *rules: Rule) -> Any:
    """`results` as tensors, with a rule for each result and, within that, for each operand.

    A rule gets the results put on the tape anew. So it has a gradient itself, and yet no result
    holds a reference to itself, which would keep its memory until the next garbage collection.
    """
    operands, each = [frozen(x) for x in operands], iter(rules)

    def edge(x: Tensor, rule: Rule) -> Any:
        def vjp(grad: Tensor) -> Tensor:
            found = rule(grad, *operands, *with_rules(results, operands, *rules))
            return relayout(found, x._data.layout)

        return x, vjp

    return [record(result, *(edge(x, next(each)) for x in operands)) for result in results]
