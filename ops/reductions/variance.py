"""Variance and standard deviation."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT
from distkit.core.errors import warn
from distkit.engine.fusion import reducing
from distkit.engine.fusion.recipes import Recipe
from distkit.engine.fusion.scheduler import recipes
from distkit.engine.storage.sharded import Sharded, Slot, accumulator, copied, per_block
from distkit.engine.storage.summing import SHORT, block_sum
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Ints, Operand, checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, cast
from distkit.engine.toolkit.recording import frozen, record
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.applying import Elementwise, apply
from distkit.ops.reductions import masked
from distkit.ops.reductions.reducing import Reduction, reduction
from distkit.ops.reductions.sums import divided, result_dtype, summed
from distkit.ops.shape.axes import reblocked
from distkit.ops.slicing import sliced
from distkit.ops.windows.gradients import is_windows, reduction_gradient
from distkit.ops.windows.strided import overlaps
from distkit.ops.windows.variance import Spread, window_squares

_DEVIATION = Elementwise("deviation", lambda xp, out, x: xp.sqrt(x, out=out))


def _exact_where_flat(
    x: Tensor, over: Reduction, center: Sharded, squares_about: Callable[[Sharded], Sharded]
) -> tuple[Sharded, Sharded]:
    """The mean, and the sum of squares about it: exactly 0 where all terms are equal.

    The mean of equal numbers can be off by a rounding, and `std`'s gradient would scale that gap
    up to 1. So a sum that small is taken again, about the first term.
    """
    mesh, layout, total = x.mesh, center.layout, squares_about(center)
    real = np.finfo(total.dtype)
    steps = over.count if real.bits == 64 else builtins.min(over.count, SHORT)
    noise = (steps * float(real.eps)) ** 2 * over.count

    def doubtful(sums: Array, middle: Array) -> Array:
        with np.errstate(all="ignore"):
            bound = middle * middle if middle.dtype.kind != "c" else abs(middle) ** 2
            bound *= noise
            return (sums <= bound) & (sums > 0)

    def any_doubt(slot: Slot, sums: Array, middle: Array) -> bool:
        # Looking would make the host wait for a GPU.
        if slot.device.kind != "cpu":
            return True
        if sums.size and middle.dtype.kind != "c":
            # Most data pass this test, which needs no array as large as the result.
            largest = builtins.max(-float(middle.min()), float(middle.max()))
            if float(sums.min()) > 2 * noise * largest * largest:
                return False
        return bool(doubtful(sums, middle).any())

    # Ranks agree on this wherever the second sum needs them all: its operands are replicated.
    if over.count < 2 or not builtins.any(per_block(mesh, layout, any_doubt, total, center)):
        return center, total
    box = tuple(range(1 if axis in over.axes else n) for axis, n in enumerate(x.shape))
    first = copied(sliced(x.detach(), box, gathers=x.split in over.axes)._data, center.dtype)
    with np.errstate(all="ignore"):
        again = squares_about(first)

    def choose(slot: Slot, sums: Array, middle: Array, check: Array, term: Array) -> list[Array]:
        xp, flat = slot.xp, doubtful(sums, middle) & (check == 0)
        return [xp.where(flat, term.reshape(slot.shape), middle), xp.where(flat, check, sums)]

    chosen = per_block(mesh, layout, choose, total, center, again, first)
    centers, totals = ([pair[i] for pair in chosen] for i in (0, 1))
    return Sharded(mesh, layout, center.dtype, centers), Sharded(mesh, layout, total.dtype, totals)


def _variance(x: Tensor, axis: Any, dtype: Any, ddof: float, keepdims: bool, root: bool) -> Tensor:
    """In two passes, the mean first, so that a large offset costs no digits."""
    over, own = reduction(x, axis, keepdims), x.dtype
    dtype = result_dtype(np.var, own, dtype)
    wide = accumulator(dtype)
    freedom = builtins.max(over.count - ddof, 0)
    if not freedom:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
    center_dtype = np.result_type(wide, np.complex64) if own.kind == "c" else wide
    mean = summed(x, over, center_dtype, over.count)

    # A large block is taken in the tiles that a stream is, so both have the same bits.
    in_tiles = x._data.layout.mean_block > reducing.PIECE and own.kind != "c"

    def squares(slot: Slot, block: Array, middle: Array) -> Array:
        xp, middle = slot.xp, over.widened(middle, block.shape)
        if type(block) is Recipe or (in_tiles and xp is np and block.flags.c_contiguous):
            return reducing.squares_in_tiles(
                Recipe.of(slot.device, block), over.axes, middle
            ).astype(wide)
        if overlaps(block):
            return window_squares(slot.device, block, over.axes, middle)
        gaps = xp.subtract(block, middle, out=slot.device.empty(block.shape, center_dtype))
        gaps = xp.square(gaps, out=gaps) if own.kind != "c" else gaps.real**2 + gaps.imag**2
        return block_sum(slot.xp, gaps, over.axes, gaps.dtype)

    def squares_about(middle: Sharded) -> Sharded:
        data = recipes(x._data) if in_tiles and x._data.is_streamed else x._data
        return over.run(wide, "add", squares, data, middle)

    center, total = _exact_where_flat(x, over, mean._data, squares_about)
    saved, middle, of_windows = frozen(x), Tensor(center, mean._node), is_windows(x)

    def vjp(grad: Tensor) -> Tensor:
        factors = (reblocked(a, over.kept) for a in (middle, 2 * grad / freedom))
        return reduction_gradient(_slope, Spread, of_windows, saved, *factors)

    result = record(divided(total, freedom, wide), (x, vjp))
    return cast(apply(_DEVIATION, result) if root else result, dtype)


def _slope(xp: Any, x: Any, middle: Any, scale: Any) -> Any:
    return (x - middle) * scale


def spread_of(
    x: Any,
    axis: Any,
    dtype: Any,
    ddof: float,
    keepdims: bool,
    where: Any,
    mean: Any,
    root: bool,
    unbounded: float = np.inf,
) -> Tensor:
    """`var`, or with `root`, `std`. `unbounded` is as for `masked.variance`."""
    if dtype is not None and (whole := checked_dtype(dtype)).kind not in INEXACT:
        result = masked.whole_variance(as_tensor(x), axis, whole, ddof, keepdims, where, mean)
        if root and result.ndim:
            raise TypeError(f"std: cannot cast the square roots to {whole}; use astype afterwards")
        return cast(ufuncs.sqrt(result), whole) if root else result
    if where is True and mean is None:
        return _variance(as_tensor(x, borrow=True), axis, dtype, ddof, keepdims, root)
    last = _DEVIATION if root else None
    return masked.variance(as_tensor(x), axis, dtype, ddof, keepdims, where, mean, last, unbounded)


@op(method=True, out="reduction")
def var(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Operand = None,
    correction: float | None = None,
) -> Tensor:
    """The variance over `axis`, or all axes, with divisor `count - ddof`.

    Equal terms give exactly 0, with a gradient of 0. `correction` is another name for `ddof`.
    """
    ddof = masked.lost_freedom(ddof, correction)
    return spread_of(x, axis, dtype, ddof, keepdims, where, mean, root=False)


@op(method=True, out="reduction")
def std(
    x: Operand,
    axis: Ints | None = None,
    dtype: DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Operand = None,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    ddof = masked.lost_freedom(ddof, correction)
    return spread_of(x, axis, dtype, ddof, keepdims, where, mean, root=True)
