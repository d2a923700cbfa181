"""The methods of estimating a quantile: between which two sorted elements, and how far along.

The continuous ones are those of Hyndman and Fan (1996), under NumPy's names.
"""

from typing import Literal

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import cast
from distkit.ops.elementwise.functions import select
from distkit.ops.elementwise.ufuncs import ceil, floor, rint

Method = Literal[
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "midpoint",
    "nearest",
]

# These give an element itself.
DISCRETE = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")

_ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def place_of(method: str, count: Tensor, q: Tensor) -> Tensor:
    """The fractional index of the quantile `q` among `count` sorted elements, not yet clipped."""
    count, last = cast(count, q.dtype), cast(count - 1, q.dtype)
    if method in _ALPHA_AND_BETA:
        alpha, beta = _ALPHA_AND_BETA[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "closest_observation":
        return rint(count * q) - 1
    if method.endswith("inverted_cdf"):
        place = count * q - 1
        halfway = 0.5 * (method == "averaged_inverted_cdf")
        return select(place == floor(place), floor(place) + halfway, ceil(place))
    place = last * q
    if method == "midpoint":
        return (floor(place) + ceil(place)) / 2
    rounding = {"lower": floor, "higher": ceil, "nearest": rint}.get(method)
    return rounding(place) if rounding else place
