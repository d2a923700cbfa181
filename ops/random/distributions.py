"""Random tensors. A value depends on the seed, the draw and its index, never on the split."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distkit.core.generator import Generator
from distkit.core.mesh import get_mesh
from distkit.engine.storage.sharded import accumulator
from distkit.engine.tape import no_grad
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import DType, Ints, Operand
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import cast
from distkit.ops.elementwise.functions import extremes
from distkit.ops.random import samplers
from distkit.ops.random.drawing import Draw


@op(check=False)
def get_generator() -> Generator:
    """Return the default mesh's generator, which draws use unless they are given another."""
    return get_mesh().generator


@op(check=False)
def seed(n: int) -> None:
    """Reset the default generator to `Generator(n)`'s state. Every rank must pass the same `n`."""
    get_generator()._restart(n)


@op
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    shape: Ints | None = None,
    *,
    size: Ints | None = None,
    dtype: DType = None,
    split: int | None = None,
    out: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from a normal distribution: the same values on any mesh, however they are split.

    Args:
        mean, std: scalars or tensors, which broadcast and get gradients. Complex noise has
            variance `std**2 / 2` in each part.
        shape, size: two names for the shape; else `out`'s, else the parameters' broadcast.
        dtype: else `out`'s, else that of the float or complex array parameters, else float64.
        split: the axis to split. `out`'s layout comes first, the first split parameter's last.
        out: filled and returned. A call that is refused leaves it and the generator untouched.
        generator: else the default one.
    """
    draw = Draw("normal", (mean, std), shape, size, split, out, generator)
    mean, std = draw.parameters
    require_kind("normal", "std", std, "biuf", "real")
    dtype = draw.dtype(dtype, _float_dtype(mean, std), "fc", "normal values")
    if _kind(mean) == "c" and dtype.kind != "c":
        raise ValueError(f"normal: a complex mean needs a complex dtype or out, not {dtype}")
    if anywhere(operator.lt, std, 0):
        raise ValueError(f"normal: std must not be negative, but {_some(std)}")
    work = accumulator(dtype)
    parameters = converted(mean, work), converted(std, np.finfo(work).dtype)
    return draw.run(dtype, samplers.normal, parameters, (None, samplers.std_slope))


@op
def uniform(
    low: Operand = 0.0,
    high: Operand = 1.0,
    shape: Ints | None = None,
    *,
    size: Ints | None = None,
    dtype: DType = None,
    split: int | None = None,
    out: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """Draw evenly from [low, high), with both rounded to the dtype. `high` itself never comes.

    The bounds broadcast and get gradients; the other arguments are as for `normal`.
    """
    draw = Draw("uniform", (low, high), shape, size, split, out, generator)
    for name, bound in zip(("low", "high"), draw.parameters):
        require_kind("uniform", name, bound, "biuf", "real")
    dtype = draw.dtype(dtype, _float_dtype(*draw.parameters), "f", "uniform values")
    with np.errstate(all="ignore"):
        low, high = (converted(converted(x, dtype), accumulator(dtype)) for x in draw.parameters)
        if anywhere(lambda a, b: ~np.isfinite(b - a), low, high):
            raise OverflowError(
                f"uniform: low, high and high - low must be finite in {dtype}, "
                f"but {_some(*draw.parameters)}"
            )
    if anywhere(operator.ge, low, high):
        raise ValueError(f"uniform: low must be below high in {dtype}, but {_some(low, high)}")
    slopes = samplers.low_slope, samplers.high_slope
    return draw.run(dtype, samplers.uniform, (low, high), slopes)


@op
def integers(
    low: Operand,
    high: Operand = None,
    shape: Ints | None = None,
    *,
    size: Ints | None = None,
    dtype: DType = None,
    split: int | None = None,
    out: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """Draw integers evenly from [low, high), or from [0, low) if there is no `high`.

    The bounds broadcast. The dtype is int64 by default and does not affect the values; the other
    arguments are as for `normal`.
    """
    bounds = (0, low) if high is None else (low, high)
    draw = Draw("integers", bounds, shape, size, split, out, generator)
    for name, bound in zip(("low", "high"), draw.parameters):
        require_kind("integers", name, bound, "biu", "an integer")
    low, high = (x if type(x) is Tensor else int(x) for x in draw.parameters)
    dtype = draw.dtype(dtype, np.int64, "biu", "random integers")
    least, most = extremes(dtype)
    if anywhere(lambda a, b: (a < least) | (b > most + 1), low, high):
        raise ValueError(
            f"integers: {dtype} needs low >= {least:d} and high <= {most + 1}, "
            f"but {_some(low, high)}"
        )
    if anywhere(operator.ge, low, high):
        raise ValueError(f"integers: low must be below high, but {_some(low, high)}")
    return draw.run(dtype, samplers.integers, (low, high))


@op
def permutation(
    n: int,
    shape: Ints | None = None,
    *,
    size: Ints | None = None,
    dtype: DType = None,
    split: int | None = None,
    out: Any = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return range(n) in random order. Each rank computes its own part, and nothing travels.

    The shape can only be (n,); the other arguments are as for `integers`.
    """
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(
            f"permutation: n must be an integer, not {type(n).__name__}; "
            "to shuffle an array, write x[dk.permutation(len(x))]"
        ) from None
    if n < 0:
        raise ValueError(f"permutation: n must not be negative, but it is {n}")
    shape = n if shape is None and size is None else shape
    draw = Draw("permutation", (), shape, size, split, out, generator)
    if draw.layout.shape != (n,):
        raise ValueError(f"permutation: the shape is ({n},), not {draw.layout.shape}")
    dtype = draw.dtype(dtype, np.int64, "iu", "a permutation")
    if n - 1 > min(extremes(dtype)[1], 2**63 - 1):
        raise ValueError(f"permutation: n={n} is too large for {dtype}")
    return draw.run(dtype, samplers.permutation, (n,))


def _kind(x: Any) -> str:
    # NumPy has no dtype for the largest of Python's integers.
    return "i" if isinstance(x, int) else np.dtype(getattr(x, "dtype", type(x))).kind


def require_kind(op: str, name: str, x: Any, kinds: str, wanted: str) -> None:
    if _kind(x) not in kinds:
        found = getattr(x, "dtype", type(x).__name__)
        raise TypeError(f"{op}: {name} must be {wanted}, not {found}")


def _float_dtype(*parameters: Any) -> np.dtype:
    """Python's scalars have no say in the precision, but a complex one makes the result complex."""
    typed = [x.dtype for x in parameters if hasattr(x, "dtype") and x.dtype.kind in "fc"]
    weak = 0j if any(_kind(x) == "c" for x in parameters) else 0.0
    return np.result_type(*typed, weak)


def converted(x: Any, dtype: np.dtype) -> Any:
    return cast(x, dtype) if type(x) is Tensor else dtype.type(x)


def anywhere(test: Callable[..., Any], *parameters: Any) -> bool:
    """Whether `test` holds for any element. Every rank gets the same answer."""
    if not any(type(x) is Tensor for x in parameters):
        return bool(test(*parameters))
    with no_grad():
        return bool(test(*parameters).any().item())


def _some(*parameters: Any) -> str:
    """The end of an error message about `parameters`."""
    if any(type(x) is Tensor for x in parameters):
        return "some elements break that"
    return f"got {' and '.join(map(str, parameters))}"
