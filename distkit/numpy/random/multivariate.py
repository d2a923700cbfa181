"""The distributions of vectors. Their weights and covariances are small, and read on the host."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import needs_grad
from distkit.numpy.random.calling import Drawer, drawing, leading_shape
from distkit.ops.random.variates import CHANCE, COUNT, NOT_NEGATIVE, checked

_TOLERANCE = 1e-12  # NumPy's, for the sum of a multinomial's chances


def _on_host(op: str, name: str, x: Any) -> np.ndarray:
    if needs_grad(x):
        raise TypeError(f"{op}: no gradient flows to {name}; use detach()")
    return as_tensor(x).numpy()


def _weights(op: str, name: str, x: Any, is_vector: bool = True) -> np.ndarray:
    weights = _on_host(op, name, x)
    if not weights.size or not weights.ndim or (is_vector and weights.ndim > 1):
        raise ValueError(f"{op}: {name} must be a vector that is not empty, not {weights.shape}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{op}: {name} must be finite and not negative")
    return weights


def _dealt(total: Tensor, weights: np.ndarray, halves: Callable[..., Any]) -> Tensor:
    """`total`, dealt out along a new last axis by halving it again and again: a draw a level.

    `halves(amounts, left, right)` divides amounts between two groups of those summed weights.
    """
    count = weights.shape[-1]
    levels = (count - 1).bit_length()
    weights = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, 2**levels - count)])
    sums = [weights]
    for _ in range(levels):
        sums.append(sums[-1][..., ::2] + sums[-1][..., 1::2])
    amounts = total.expand_dims(-1)
    for groups in reversed(sums[:-1]):
        parts = halves(amounts, groups[..., ::2], groups[..., 1::2])
        amounts = dk.stack(parts, -1).reshape(*total.shape, groups.shape[-1])
    return amounts[..., :count].copy()


def _factor(cov: np.ndarray, method: str, check_valid: str, tol: float) -> np.ndarray:
    """A matrix `f` with `f @ f.T == cov`."""
    if method == "cholesky":
        return np.linalg.cholesky(cov)
    variances, directions = np.linalg.eigh(cov)
    factor = directions * np.sqrt(abs(variances))
    if check_valid != "ignore" and not np.allclose(factor @ factor.T, cov, tol, tol):
        problem = "multivariate_normal: cov is not symmetric positive-semidefinite"
        if check_valid == "raise":
            raise ValueError(problem)
        warnings.warn(problem, RuntimeWarning, stacklevel=5)
    return factor


class Multivariate(Drawer):
    """The components lie along the last axis, after those of `size`."""

    @drawing
    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        alpha = _weights("dirichlet", "alpha", alpha)

        def halves(amounts: Tensor, left: Any, right: Any) -> Any:
            # The lighter half's share is drawn: 1 less a share near 1 would lose all its digits.
            a, b = (np.minimum(left, right), NOT_NEGATIVE), (np.maximum(left, right), NOT_NEGATIVE)
            share = self._variate("dirichlet", amounts.shape).draw("beta", a=a, b=b)
            light, heavy = amounts * share, amounts * (1 - share)
            return dk.where(left < right, light, heavy), dk.where(left < right, heavy, light)

        return _dealt(dk.full(leading_shape(size), float(alpha.any())), alpha, halves)

    @drawing
    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        chances = _weights("multinomial", "pvals", pvals, is_vector=False).astype(float)
        rest = 1 - chances[..., :-1].sum(-1)
        if (rest < -_TOLERANCE).any() or (chances > 1).any():
            raise ValueError("multinomial: neither pvals nor sum(pvals[:-1]) may exceed 1")
        chances[..., -1] = np.maximum(rest, 0)
        n = checked("multinomial", "n", n if np.isscalar(n) else as_tensor(n), COUNT)
        own = np.broadcast_shapes(np.shape(n), chances.shape[:-1])
        total = dk.full(own if size is None else size, n, np.int64)

        def halves(counts: Tensor, left: Any, right: Any) -> Any:
            p = left / np.where(left > 0, left + right, 1)
            variate = self._variate("multinomial", counts.shape)
            taken = variate.draw("binomial", n=(counts, COUNT), pvals=(p, CHANCE))
            return taken, counts - taken

        return _dealt(total, chances, halves)

    @drawing
    def multivariate_hypergeometric(
        self, colors: Any, nsample: int, size: Any = None, method: str = "marginals"
    ) -> Any:
        op = "multivariate_hypergeometric"
        colors = _weights(op, "colors", colors)
        if colors.dtype.kind not in "iu" or not 0 <= nsample <= colors.sum() or nsample % 1:
            raise ValueError(f"{op}: it takes integers, with 0 <= nsample <= sum(colors)")

        def halves(counts: Tensor, left: Any, right: Any) -> Any:
            given: Any = {"good": (left, COUNT), "bad": (right, COUNT), "nsample": (counts, COUNT)}
            taken = self._variate(op, counts.shape).draw("hypergeometric", **given)
            return taken, counts - taken

        return _dealt(dk.full(leading_shape(size), nsample, np.int64), colors.astype(int), halves)

    @drawing
    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        op = "multivariate_normal"
        mean, cov = as_tensor(mean), _on_host(op, "cov", cov).astype(float)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"{op}: mean {mean.shape} and cov {cov.shape} must be (n,) and (n, n)")
        if method not in ("svd", "eigh", "cholesky") or check_valid not in (
            "warn",
            "raise",
            "ignore",
        ):
            raise ValueError(f"{op}: there is no {method=} with {check_valid=}")
        factor = _factor(cov, method, check_valid, tol)
        noise = dk.normal(size=leading_shape(size) + mean.shape, generator=self._state)
        return noise @ factor.T + mean
