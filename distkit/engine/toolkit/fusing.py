"""Handing an elementwise op on large arrays to the engine, which computes it when it is needed."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.engine.fusion.chains import defer
from distkit.engine.fusion.origins import Origin
from distkit.engine.fusion.sizes import is_worth_deferring
from distkit.engine.fusion.steps import Step, cast_step, select_step, ufunc_step
from distkit.engine.storage.sharded import Sharded
from distkit.engine.toolkit.describing import user_frame

_WEAK = (int, float, complex)  # NumPy lets the other operands decide their precision


def chained(
    fn: Any, mesh: Mesh, layout: Layout, dtype: np.dtype, operands: Sequence[Any]
) -> Sharded | None:
    """`fn` of aligned arrays and numbers, deferred; None if the caller is to compute it now.

    `fn` is a ufunc, `np.where`, or `np.astype` for a cast of the one operand.
    """
    if fn is None or not is_worth_deferring(mesh, layout):
        return None
    # The engine takes arrays as buffers, which NumPy does not give for bfloat16.
    if dtype.kind == "V" or any(getattr(x, "dtype", dtype).kind == "V" for x in operands):
        return None
    step = _step(fn, dtype, operands)
    if step is None or step.dtype != dtype:
        return None
    return defer(mesh, layout, step, operands, Origin.of(user_frame(sys._getframe(1))))


def _step(fn: Any, dtype: np.dtype, operands: Sequence[Any]) -> Step | None:
    if fn is np.where:
        return select_step(dtype)
    if fn is np.astype:
        return cast_step(operands[0].dtype, dtype)
    kinds: list[Any] = []
    arrays = 0
    for position, x in enumerate(operands):
        kinds.append(
            type(x) if type(x) in _WEAK else np.dtype(bool) if type(x) is bool else x.dtype
        )
        arrays += position and isinstance(x, Sharded)
    return ufunc_step(fn, tuple(kinds), not arrays, not arrays and bool(operands[-1] == 2))
