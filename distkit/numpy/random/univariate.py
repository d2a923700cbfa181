"""The distributions of one variable, with the names and parameters of NumPy's `Generator`."""

from typing import Any

import numpy as np

import distkit as dk
from distkit.numpy.random.calling import Drawer, drawing, leading_shape
from distkit.ops.random.variates import (
    ABOVE_1,
    CHANCE,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    REAL,
    SOME_CHANCE,
    UNCERTAIN,
)


def _bound(x: Any) -> Any:
    """NumPy takes a float, such as 1e6, as a bound for integers."""
    return int(x) if isinstance(x, int | float | np.integer | np.floating) else x


def _delivered(values: Any, dtype: Any, out: Any) -> Any:
    if out is None:
        return values if values.dtype == dtype else values.astype(dtype)
    out[...] = values
    return out


def _size(op: str, size: Any, dtype: Any, out: Any) -> Any:
    """That of a draw with NumPy's `dtype` and `out`."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"{op}: dtype must be float32 or float64, not {np.dtype(dtype)}")
    if out is None:
        return size
    if out.dtype != dtype:
        raise TypeError(f"{op}: dtype is {np.dtype(dtype)}, but out has dtype {out.dtype}")
    if size is not None and leading_shape(size) != out.shape:
        raise ValueError(f"{op}: size is {size}, but out has shape {out.shape}")
    return out.shape


class Univariate(Drawer):
    """Parameters are numbers, arrays or tensors, and broadcast against each other and `size`."""

    @drawing
    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return dk.uniform(size=size, dtype=dtype, out=out, generator=self._state)

    @drawing
    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if np.isscalar(low) and np.isscalar(high) and np.less(low, high):
            return dk.uniform(low, high, size, dtype=float, generator=self._state)
        # Unlike `dk.uniform`, NumPy's takes bounds that are equal, or the wrong way round.
        low, width = dk.asarray(low, float), dk.subtract(high, low, dtype=float)
        if not dk.isfinite(width).all():
            raise OverflowError("uniform: low, high and high - low must be finite")
        return low + width * dk.uniform(dk.zeros_like(width), 1.0, size, generator=self._state)

    @drawing
    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        low, high = map(_bound, (0, low) if high is None else (low, high))
        if endpoint:
            high = high + 1 if isinstance(high, int) else dk.add(high, 1, dtype=np.int64)
        return dk.integers(low, high, size, dtype=dtype, generator=self._state)

    @drawing
    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return dk.normal(loc, scale, size, dtype=float, generator=self._state)

    @drawing
    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return dk.normal(size=size, dtype=dtype, out=out, generator=self._state)

    @drawing
    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        size = _size("standard_exponential", size, dtype, out)
        return _delivered(
            self._variate("standard_exponential", size).draw("exponential"), dtype, out
        )

    @drawing
    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> Any:
        variate = self._variate("standard_gamma", _size("standard_gamma", size, dtype, out))
        return _delivered(variate.draw("gamma", shape=(shape, NOT_NEGATIVE)), dtype, out)

    @drawing
    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._variate("beta", size).draw(a=(a, POSITIVE), b=(b, POSITIVE))

    @drawing
    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._variate("binomial", size).draw(n=(n, COUNT), p=(p, CHANCE))

    @drawing
    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self._variate("chisquare", size).draw("noncentral_chisquare", df=(df, POSITIVE))

    @drawing
    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._variate("exponential", size).draw(scale=(scale, NOT_NEGATIVE))

    @drawing
    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Any:
        return self._variate("f", size).draw(dfnum=(dfnum, POSITIVE), dfden=(dfden, POSITIVE))

    @drawing
    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._variate("gamma", size).draw(
            shape=(shape, NOT_NEGATIVE), scale=(scale, NOT_NEGATIVE)
        )

    @drawing
    def geometric(self, p: Any, size: Any = None) -> Any:
        return self._variate("geometric", size).draw(p=(p, SOME_CHANCE))

    @drawing
    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._variate("gumbel", size).draw(loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))

    @drawing
    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        return self._variate("hypergeometric", size).draw(
            unless=(
                lambda good, bad, sample: sample > good + bad,
                "nsample must not exceed ngood + nbad",
            ),
            ngood=(ngood, COUNT),
            nbad=(nbad, COUNT),
            nsample=(nsample, COUNT),
        )

    @drawing
    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._variate("laplace", size).draw(loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))

    @drawing
    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._variate("logistic", size).draw(loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))

    @drawing
    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._variate("lognormal", size).draw(mean=(mean, REAL), sigma=(sigma, NOT_NEGATIVE))

    @drawing
    def logseries(self, p: Any, size: Any = None) -> Any:
        return self._variate("logseries", size).draw(p=(p, UNCERTAIN))

    @drawing
    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._variate("negative_binomial", size).draw(
            unless=(
                lambda n, p: (1 - p) * (n + 10 * n**0.5) > p * RATE.high,
                "n is too large or p too small for an int64",
            ),
            n=(n, POSITIVE),
            p=(p, SOME_CHANCE),
        )

    @drawing
    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Any:
        return self._variate("noncentral_chisquare", size).draw(
            df=(df, POSITIVE), nonc=(nonc, RATE)
        )

    @drawing
    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
        return self._variate("noncentral_f", size).draw(
            dfnum=(dfnum, POSITIVE), dfden=(dfden, POSITIVE), nonc=(nonc, RATE)
        )

    @drawing
    def pareto(self, a: Any, size: Any = None) -> Any:
        return self._variate("pareto", size).draw(a=(a, POSITIVE))

    @drawing
    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._variate("poisson", size).draw(lam=(lam, RATE))

    @drawing
    def power(self, a: Any, size: Any = None) -> Any:
        return self._variate("power", size).draw(a=(a, POSITIVE))

    @drawing
    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._variate("rayleigh", size).draw(scale=(scale, NOT_NEGATIVE))

    @drawing
    def standard_cauchy(self, size: Any = None) -> Any:
        return self._variate("standard_cauchy", size).draw()

    @drawing
    def standard_t(self, df: Any, size: Any = None) -> Any:
        return self._variate("standard_t", size).draw(df=(df, POSITIVE))

    @drawing
    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        return self._variate("triangular", size).draw(
            unless=(
                lambda a, b, c: (a > b) | (b > c) | (a == c),
                "it takes left <= mode <= right, and left < right",
            ),
            left=(left, REAL),
            mode=(mode, REAL),
            right=(right, REAL),
        )

    @drawing
    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        return self._variate("vonmises", size).draw(mu=(mu, REAL), kappa=(kappa, NOT_NEGATIVE))

    @drawing
    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        return self._variate("wald", size).draw(mean=(mean, POSITIVE), scale=(scale, POSITIVE))

    @drawing
    def weibull(self, a: Any, size: Any = None) -> Any:
        return self._variate("weibull", size).draw(a=(a, NOT_NEGATIVE))

    @drawing
    def zipf(self, a: Any, size: Any = None) -> Any:
        return self._variate("zipf", size).draw(a=(a, ABOVE_1))
