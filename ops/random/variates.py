"""The distributions that only `distkit.numpy.random` offers: their parameters, and one draw."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.generator import Generator
from distkit.engine.kernels.random import COUNTS, Source
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.random.distributions import anywhere, converted, require_kind
from distkit.ops.random.drawing import Draw

_DOUBLE = np.dtype(np.float64)
_EXACT = 2.0**53  # the kernels count in doubles


class Range(NamedTuple):
    """The values that a parameter may have. NaN lies in none."""

    text: str
    low: float
    high: float = float(np.finfo(_DOUBLE).max)
    kinds: str = "biuf"


_ABOVE_0, _BELOW_1 = 5e-324, 1 - 2.0**-53
REAL = Range("finite", -Range("", 0).high)
POSITIVE = Range("positive and finite", _ABOVE_0)
NOT_NEGATIVE = Range("finite and not negative", 0)
CHANCE = Range("between 0 and 1", 0, 1)
SOME_CHANCE = Range("above 0 and at most 1", _ABOVE_0, 1)
UNCERTAIN = Range("at least 0 and below 1", 0, _BELOW_1)
ABOVE_1 = Range("above 1 and finite", 1 + 2.0**-52)
COUNT = Range("between 0 and 2**53", 0, _EXACT, "biu")
RATE = Range("between 0 and 9.2e18", 0, 9.2e18)


def checked(op: str, name: str, x: Any, allowed: Range) -> Any:
    """A number or a tensor as doubles. Every rank raises if any element is out of range."""
    is_whole = isinstance(x, float) and x.is_integer()
    if not is_whole:
        require_kind(op, name, x, allowed.kinds, "real" if "f" in allowed.kinds else "an integer")
    x = converted(x, _DOUBLE)
    if anywhere(lambda v: ~((v >= allowed.low) & (v <= allowed.high)), x):
        found = "some elements are not" if type(x) is Tensor else f"it is {x}"
        raise ValueError(f"{op}: {name} must be {allowed.text}, but {found}")
    return x


class Variate(NamedTuple):
    """One call of a distribution. Each parameter is given as `name=(value, Range)`."""

    op: str
    size: Any
    generator: Generator

    def draw(
        self, kind: str = "", unless: tuple[Callable[..., Any], str] | None = None, **given: Any
    ) -> Tensor:
        """Values of the kernel `kind`, or of the op's own, times any `scale`, plus any `loc`.

        `unless` has a test of all the parameters together, and what it means if that holds.
        """
        kind, values = kind or self.op, [value for value, _ in given.values()]
        draw = Draw(self.op, values, self.size, None, None, None, self.generator)
        ranges = zip(given.items(), draw.parameters)
        own = {name: checked(self.op, name, x, allowed) for (name, (_, allowed)), x in ranges}
        if unless and anywhere(unless[0], *own.values()):
            raise ValueError(f"{self.op}: {unless[1]}")
        # Wald's scale does not merely stretch its values.
        loc, scale = own.pop("loc", None), None if kind == "wald" else own.pop("scale", None)
        if needs_grad(*own.values()):
            raise TypeError(f"{self.op}: no gradient flows to {' or '.join(own)}; use detach()")
        result = _standard(draw, kind, list(own.values()))
        if type(scale) is Tensor or scale not in (None, 1):
            result = result * scale
        return result + loc if type(loc) is Tensor or loc else result


def _standard(draw: Draw, kind: str, parameters: Sequence[Any]) -> Tensor:
    # For a shape of 1 the gamma kernel gives these very values, but one at a time.
    is_unit_gamma = kind == "gamma" and type(parameters[0]) is not Tensor and parameters[0] == 1

    def fill(source: Source, out: Array, *blocks: Any) -> None:
        if kind == "exponential" or is_unit_gamma:
            source.exponential(out)
        else:
            source.variates(out, kind, blocks)

    result: Tensor = draw.run(np.dtype(np.int64) if kind in COUNTS else _DOUBLE, fill, parameters)
    return result
