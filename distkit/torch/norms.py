"""Batch norm with the statistics of the whole batch: the shards meet once in each direction."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from distkit.torch.sums import summed_as

# Waits for all shards at a place, and returns a function's result for the list of their values.
Meet = Callable[[str, Any, Callable[[list[Any]], Any]], Any]


class Norm(NamedTuple):
    """A call of batch norm, in the order of `torch.nn.functional.batch_norm`."""

    input: Any
    running_mean: Any
    running_var: Any
    weight: Any = None
    bias: Any = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    def with_moments(self, mean: torch.Tensor, var: torch.Tensor) -> torch.Tensor:
        weight, bias = (x if x is None else x.to(mean.dtype) for x in (self.weight, self.bias))
        return _scaled(self.input, weight, bias, mean, var, self.eps)


def _scaled(x: Any, weight: Any, bias: Any, mean: Any, var: Any, eps: float) -> torch.Tensor:
    return torch.native_batch_norm(x, weight, bias, mean, var, False, 0.0, eps)[0]


def moments(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and the biased variance of each channel."""
    x = x.detach().to(summed_as(x.dtype))
    if not x.numel():
        return x.new_zeros(x.shape[1]), x.new_zeros(x.shape[1])
    mean, var = torch.batch_norm_update_stats(x, None, None, 0.0)
    return mean, var


def _pooled(parts: list[tuple[int, np.ndarray]]) -> tuple[int, np.ndarray]:
    counts = np.array([count for count, _ in parts])
    if counts.sum() == 1:
        raise ValueError("batch norm needs more than 1 value per channel in the whole batch")
    means, variances = np.stack([own for _, own in parts], 1).astype(np.float64)
    shares = (counts / max(counts.sum(), 1))[:, None]
    with np.errstate(all="ignore"):
        mean = (shares * means).sum(0)
        var = (shares * (variances + (means - mean) ** 2)).sum(0)
    return int(counts.sum()), np.stack([mean, var])


def _total(parts: list[np.ndarray]) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.sum(parts, 0, np.float64)


def whole_batch_norm(call: Norm, place: str, meet: Meet, updates: bool) -> torch.Tensor:
    """`call` as if on the whole batch. With `updates` it moves the running statistics."""
    x = call.input
    own = math.prod(x.shape[:1] + x.shape[2:]), torch.stack(moments(x)).cpu().numpy()
    count, pooled = meet(place, own, _pooled)
    mean, var = torch.tensor(pooled, dtype=summed_as(x.dtype), device=x.device)
    if updates and count and call.running_mean is not None:
        unbiased = var * (count / (count - 1))
        for running, value in (call.running_mean, mean), (call.running_var, unbiased):
            running.detach().lerp_(value.to(running.dtype), call.momentum)
    weight = torch.ones_like(mean) if call.weight is None else call.weight.to(mean.dtype)
    bias = torch.zeros_like(mean) if call.bias is None else call.bias.to(mean.dtype)
    return WholeBatchNorm.apply(x, weight, bias, mean, var, (call.eps, count, place, meet))


class WholeBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, how: Any) -> Any:
        ctx.how = how
        ctx.save_for_backward(x, weight, mean, var)
        return _scaled(x, weight, bias, mean, var, how[0]) if x.numel() else x.clone()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "batch norm over the whole batch has no second derivative, which create_graph=True "
                "asks for. Use a norm within each sample, or pass batch_norm='per_shard'."
            )
        (x, weight, mean, var), (eps, count, place, meet) = ctx.saved_tensors, ctx.how
        inverse = (var + eps).rsqrt()
        # First as if the statistics were constants.
        of_x, of_weight, of_bias = grad, torch.zeros_like(mean), torch.zeros_like(mean)
        if x.numel():
            of_x, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward.default(
                grad, x, weight, mean, var, mean, inverse, False, eps, [True] * 3
            )
        own = torch.stack([of_weight, of_bias]).cpu().numpy()
        sums = mean.new_tensor(meet(f"the gradient of {place}", own, _total))
        if x.numel():
            # What flows through the statistics is linear in the normalised input.
            slope, offset = sums * (weight * inverse / -count)
            of_x += _scaled(x, slope, offset, mean, var, eps)
        return of_x, of_weight, of_bias, None, None, None
