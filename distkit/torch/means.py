"""Means whose denominator is not the number of rows: class weights, ignored labels, tokens."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

LOSSES = (F.cross_entropy, F.nll_loss)
_SCALINGS = ("MulBackward0", "MulBackward1", "DivBackward0", "DivBackward1", "ToCopyBackward0")


class _Call(NamedTuple):
    input: Any
    target: Any
    weight: Any = None
    size_average: Any = None
    ignore_index: int = -100
    reduce: Any = None
    reduction: str = "mean"
    label_smoothing: float = 0.0

    def is_mean(self) -> bool:
        if self.size_average is None and self.reduce is None:
            return self.reduction == "mean"
        return self.size_average is not False and self.reduce is not False

    def denominator(self) -> float:
        if self.target.is_floating_point():  # probabilities, which are never ignored
            return float(self.input.numel() // self.input.shape[min(1, self.input.ndim - 1)])
        counted = self.target != self.ignore_index
        if self.weight is None:
            return float(counted.sum())
        return float(self.weight.detach()[self.target[counted].long()].sum(dtype=torch.float64))


class Means:
    """Notes the denominators of one shard's calls, and scales their results by `factors`."""

    def __init__(self, factors: Sequence[float] = ()) -> None:
        self.denominators: list[float] = []
        self._factors = factors
        self._latest: Any = None
        self._is_closed = False

    def close(self) -> None:
        """Later calls are repeats, by checkpointing."""
        self._is_closed = True

    def call(self, loss: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result, call = loss(*args, **kwargs), _Call(*args, **kwargs)
        if not call.is_mean():
            return result
        number, denominator = len(self.denominators), call.denominator()
        if not self._is_closed:
            self.denominators.append(denominator)
        elif self._factors:
            raise RuntimeError(
                "a mean with class weights or ignored labels cannot be given the whole batch's "
                "denominator within a checkpointed function. Move it out, or use parallel(x)."
            )
        if not denominator:  # 0 / 0, where this shard's part of the mean is 0
            result = loss(
                *args, **kwargs | {"reduction": "sum", "size_average": None, "reduce": None}
            )
        elif number < len(self._factors):
            result = result * self._factors[number]
        self._latest = result
        return result

    def is_all_of(self, loss: torch.Tensor) -> bool:
        """Whether `loss` is the only mean times a constant, so that it can be scaled afterwards."""
        if len(self.denominators) != 1:
            return False
        node, wanted = loss.grad_fn, self._latest.grad_fn
        while node is not None and node is not wanted and node.name() in _SCALINGS:
            parents = [parent for parent, _ in node.next_functions]
            if "Mul" in node.name() and parents[0] is None:
                parents.reverse()
            node = None if any(parents[1:]) else parents[0]
        return loss is self._latest or (node is not None and node is wanted)


def factors(
    denominators: Mapping[int, list[float]], rows: Mapping[int, int]
) -> dict[int, list[float]]:
    """What turns each shard's means into terms whose mean, weighted by `rows`, is the true one.

    It is empty if they are such terms already, or if the shards' calls do not pair up.
    """
    if len(set(map(len, denominators.values()))) != 1:
        return {}
    totals, all_rows = list(map(math.fsum, zip(*denominators.values()))), sum(rows.values())
    found = {
        shard: [d * all_rows / (t * rows[shard]) if t else 1.0 for d, t in zip(own, totals)]
        for shard, own in denominators.items()
    }
    is_needed = any(abs(factor - 1) > 1e-15 for own in found.values() for factor in own)
    return found if is_needed else {}
