"""Batch norm with the statistics of the whole batch: the shards meet once in each direction."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from distkit.torch.sums import summed_as

# Waits for all shards at a place, and returns a function's result for the list of their values.
Meet = Callable[[str, Any, Callable[[list[Any]], Any]], Any]

_BACKWARD = torch.ops.aten.native_batch_norm_backward.default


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


def _packed(first: torch.Tensor, second: torch.Tensor) -> bytes:
    """Two numbers for each channel. An array would take longer to pickle than to send."""
    return first.numpy(force=True).tobytes() + second.numpy(force=True).tobytes()


def _unpacked(parts: list[bytes], like: torch.Tensor) -> np.ndarray:
    dtype = np.float64 if like.dtype == torch.float64 else np.float32
    return np.frombuffer(b"".join(parts), dtype).reshape(len(parts), 2, -1)


@np.errstate(all="ignore")
def _pooled(like: torch.Tensor, eps: float, parts: list[Any]) -> tuple[int, torch.Tensor]:
    """The number of values in a channel, and the rows that `whole_batch_norm` unpacks.

    A rank does this once for all its shards. After a convolution the caches are cold, and each
    small call of PyTorch's costs tens of microseconds.
    """
    counts, packed = zip(*parts)
    if (count := sum(counts)) == 1:
        raise ValueError("batch norm needs more than 1 value per channel in the whole batch")
    table = _unpacked(list(packed), like)
    shares = np.array([[own / max(count, 1)] for own in counts])
    mean = np.add.reduce(shares * table[:, 0])
    var = np.add.reduce(shares * (table[:, 1] + np.square(table[:, 0] - mean)))
    rows = mean, var, var * (count / (count - 1)), 1 / np.sqrt(var + eps)
    return count, torch.from_numpy(np.array(rows, table.dtype))


@np.errstate(all="ignore")
def _totals(like: torch.Tensor, factor: float, parts: list[bytes]) -> torch.Tensor:
    table = _unpacked(parts, like)
    return torch.from_numpy((np.add.reduce(table, 0, np.float64) * factor).astype(table.dtype))


def whole_batch_norm(call: Norm, place: str, meet: Meet, updates: bool) -> torch.Tensor:
    """`call` as if on the whole batch. With `updates` it moves the running statistics."""
    x = call.input
    mean, var = moments(x)
    own = x.numel() // len(mean), _packed(mean, var)
    count, rows = meet(place, own, functools.partial(_pooled, mean, call.eps))
    mean, var, unbiased, inverse = rows.to(x.device).unbind()
    if updates and count and call.running_mean is not None:
        for running, value in (call.running_mean, mean), (call.running_var, unbiased):
            running.lerp_(value.to(running.dtype), call.momentum)
    weight = torch.ones_like(mean) if call.weight is None else call.weight.to(mean.dtype)
    bias = torch.zeros_like(mean) if call.bias is None else call.bias.to(mean.dtype)
    return WholeBatchNorm.apply(x, weight, bias, (mean, var, call.eps, inverse, count, place, meet))


class WholeBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, how: Any) -> Any:
        ctx.how = how
        ctx.save_for_backward(x, weight)
        return _scaled(x, weight, bias, *how[:3]) if x.numel() else x.clone()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "batch norm over the whole batch has no second derivative, which create_graph=True "
                "asks for. Use a norm within each sample, or pass batch_norm='per_shard'."
            )
        (x, weight), (mean, var, eps, inverse, count, place, meet) = ctx.saved_tensors, ctx.how
        if x.numel():  # first as if the statistics were constants
            of_x, *sums = _BACKWARD(
                grad, x, weight, mean, var, mean, inverse, False, eps, [True] * 3
            )
        else:
            of_x, sums = grad, [torch.zeros_like(mean), torch.zeros_like(mean)]
        combine = functools.partial(_totals, mean, -1 / max(count, 1))
        totals = meet(f"the gradient of {place}", _packed(*sums), combine)
        if x.numel():
            # What flows through the statistics is linear in the normalised input.
            slope, offset = (totals.to(x.device) * (weight * inverse)).unbind()
            of_x += _scaled(x, slope, offset, mean, var, eps)
        return of_x, *sums, None
