"""Filling one C-contiguous NumPy or CuPy array with its part of a random stream."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _random, cuda
from .cpu import cpu_kernel

# Generators count their draws from 0; the draws from here up are the epochs of `batches`.
EPOCH_DRAWS = 2**63
# Adding -0.0 changes nothing, not even the sign of a zero.
_NO_SHIFT = complex(-0.0, -0.0)

# The distributions of variates.h, in its order. Those in COUNTS give int64, and the others float64.
KINDS = (
    *("gamma", "beta", "f", "noncentral_chisquare", "noncentral_f", "standard_t", "lognormal"),
    *("vonmises", "wald", "negative_binomial", "standard_cauchy", "gumbel", "laplace", "logistic"),
    *("pareto", "power", "rayleigh", "triangular", "weibull"),
    *("binomial", "geometric", "hypergeometric", "logseries", "poisson", "zipf"),
)
COUNTS = frozenset({"negative_binomial", *KINDS[KINDS.index("binomial") :]})


class Stream(NamedTuple):
    """One draw of one generator: an endless sequence of values, each computable alone."""

    seed: int
    draw: int


class Rows(NamedTuple):
    """Rows of `run` values; value (r, c) is element `first + r * stride + c` of the stream."""

    first: int
    run: int
    stride: int

    @classmethod
    def of_shard(cls, shape: tuple[int, ...], axis: int, start: int, stop: int) -> "Rows":
        """The elements of an array of `shape` that lie from `start` to `stop` along `axis`."""
        inner = math.prod(shape[axis + 1 :])
        return cls(start * inner, (stop - start) * inner, shape[axis] * inner)

    def doubled(self) -> "Rows":
        """The same elements, in a stream that spends two values on each."""
        return Rows(2 * self.first, 2 * self.run, 2 * self.stride)


class Source(NamedTuple):
    """Some rows of one stream, on the device whose array library is `xp`."""

    xp: Any
    stream: Stream
    rows: Rows

    def normal(self, out: Any, mean: Any = _NO_SHIFT, scale: Any = 1.0) -> None:
        """Fill float32, float64 or complex `out` with `z * scale + mean`, z standard per part."""
        if out.dtype.kind != "c":
            self._reals("normal", out, self.rows, scale, mean.real, mean.real, 0.0)
            return
        parts = out.reshape(-1).view(np.finfo(out.dtype).dtype)
        self._reals("normal", parts, self.rows.doubled(), scale, mean.real, mean.imag, 0.0)

    def uniform(self, out: Any, low: Any = 0.0, width: Any = 1.0, top: Any = 1.0) -> None:
        """Fill float32 or float64 `out` with `min(u * width + low, top)`, u uniform in [0, 1)."""
        self._reals("uniform", out, self.rows, width, low, low, top)

    def exponential(self, out: Any) -> None:
        """Fill float64 `out` with standard exponential values."""
        self._reals("exponential", out, self.rows)

    def variates(self, out: Any, kind: str, parameters: Sequence[Any]) -> None:
        """Fill `out` from one of `KINDS`. Its float64 parameters are valid, and broadcast."""
        if out.size == 0:
            return
        xp, number = self.xp, KINDS.index(kind)
        given = [xp.asarray(x) for x in (*parameters, 0.0, 0.0, 0.0)[:3]]
        given = [x if x.size == 1 else xp.broadcast_to(x, out.shape) for x in given]
        given = [xp.ascontiguousarray(x) for x in given]
        if xp is np:
            _random.variates(cpu_kernel(), out, *self.stream, *self.rows, number, *given)
            return
        where = map(np.uint64, (*self.stream, *self.rows, out.size, number))
        steps = [np.uint64(x.size > 1) for x in given]
        cuda.launch(xp, "variates.cu", "random_variates", out.size, out, *where, *given, *steps)

    def integers(self, out: Any, low: int, high: int) -> None:
        """Fill integer or bool `out` from [low, high), which its dtype must be able to hold."""
        parameters = (low % 2**64, (high - low) % 2**64, out.itemsize)
        self._fill("integers", out, self.rows, 1, parameters, np.uint64)

    def bits(self, out: Any) -> None:
        """Fill uint64 `out`, of shape (..., 2), with each integer's 128 bits, low half first."""
        self._fill("bits", out, self.rows.doubled(), 2, (), np.uint64)

    def permutation(self, out: Any, n: int) -> None:
        """Fill 1-d int64 `out` with these rows' positions of a permutation of range(n)."""
        arguments = (*self.stream, n, self.rows.first)
        if self.xp is np:
            _random.permutation(cpu_kernel(), out, *arguments)
            return
        scalars = map(np.uint64, (*arguments, out.size))
        cuda.launch(self.xp, "random.cu", "random_permutation", out.size, out, *scalars)

    def _reals(self, name: str, out: Any, rows: Rows, *parameters: Any) -> None:
        per_block = 16 // out.itemsize
        self._fill(f"{name}{8 * out.itemsize}", out, rows, per_block, parameters, out.dtype.type)

    def _fill(
        self, name: str, out: Any, rows: Rows, per_block: int, parameters: tuple, scalar: Any
    ) -> None:
        if out.size == 0:
            return
        if rows.run in (rows.stride, out.size):
            rows = Rows(rows.first, out.size, 0)
        if self.xp is np:
            getattr(_random, name)(cpu_kernel(), out, *self.stream, *rows, *parameters)
            return
        count = out.size // rows.run
        # How far into a block a row can begin.
        lead = per_block - 1 if rows.stride % per_block else rows.first % per_block
        row_blocks = -(-(lead + rows.run) // per_block)
        where = map(np.uint64, (*self.stream, *rows, count, row_blocks))
        arguments = (out, *where, *map(scalar, parameters))
        cuda.launch(self.xp, "random.cu", f"random_{name}", count * row_blocks, *arguments)


def epoch_order(n: int, start: int, stop: int, *, seed: int, epoch: int) -> NDArray[np.int64]:
    """Return positions `start` to `stop` of the shuffle of range(n) for `seed` and `epoch`.

    It runs on the host, costs time and memory for those positions alone, and is independent of
    every generator's draws, whatever their seed.
    """
    if not (0 <= seed < 2**64 and 0 <= epoch < 2**63):
        raise ValueError(
            f"a shuffle needs 0 <= seed < 2**64 and 0 <= epoch < 2**63; got {seed=}, {epoch=}"
        )
    order = np.empty(stop - start, np.int64)
    stream = (int(seed), EPOCH_DRAWS + int(epoch))
    _random.permutation(cpu_kernel(), order, *stream, int(n), int(start))
    return order
