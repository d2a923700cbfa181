"""Batch norm with the statistics of the whole batch: the shards meet once in each direction.

After a convolution the caches are cold, and any small call takes ten microseconds or more. So this
makes few, and what is the same for all of a rank's shards is done once, at the meeting.
"""

import functools
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from distkit.engine.kernels import _norm
from distkit.engine.kernels.cpu import cpu_kernel
from distkit.torch.norm_kernels import Whole, kernels_for, scaled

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
        weight, bias = self.affine(mean.dtype)
        return scaled(self.input, weight, bias, mean, var, self.eps)

    def affine(self, dtype: torch.dtype) -> list[Any]:
        return [x if x is None or x.dtype is dtype else x.to(dtype) for x in self[3:5]]


def _pooled(dtype: Any, channels: int, eps: float, parts: list[tuple[int, bytes]]) -> Whole:
    counts, packed = zip(*parts)
    if (count := sum(counts)) == 1:
        raise ValueError("batch norm needs more than 1 value per channel in the whole batch")
    table = np.empty((4, channels), dtype)
    _norm.pool(cpu_kernel(), table, b"".join(packed), array("d", counts), eps)
    return Whole(count, eps, table, *map(torch.from_numpy, table))


def _averaged(whole: Whole, parts: list[bytes]) -> np.ndarray:
    means = np.empty_like(whole.table[:2])
    _norm.average(cpu_kernel(), means, b"".join(parts), whole.values or 1)
    return means


def whole_batch_norm(call: Norm, place: str, meet: Meet, updates: bool) -> torch.Tensor:
    """`call` as if on the whole batch. With `updates` it moves the running statistics."""
    x, kernels = call.input, kernels_for(call.input)
    own = kernels.moments(x)
    channels = own.shape[1]
    if any(given is not None and given.numel() != channels for given in call[1:5]):
        raise RuntimeError(f"{place} has weights or running statistics of another length")
    pooled = functools.partial(_pooled, own.dtype, channels, call.eps)
    # An array would take longer to pickle than to send.
    whole = meet(place, (x.numel() // channels, own.tobytes()), pooled)
    whole, dtype = whole if x.is_cpu else whole.to(x.device), whole.mean.dtype
    if updates and whole.values and call.running_mean is not None:
        for running, value in (call.running_mean, whole.mean), (call.running_var, whole.unbiased):
            running.lerp_(
                value if running.dtype is dtype else value.to(running.dtype), call.momentum
            )
    weight, bias = call.affine(dtype)
    weight = torch.ones_like(whole.mean) if weight is None else weight
    bias = torch.zeros_like(whole.mean) if bias is None else bias
    return WholeBatchNorm.apply(x, weight, bias, (kernels, whole, place, meet))


class WholeBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, how: Any) -> Any:
        ctx.how = kernels, whole, *_ = how
        ctx.save_for_backward(x, weight)
        return kernels.scaled(x, weight, bias, whole)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "batch norm over the whole batch has no second derivative, which create_graph=True "
                "asks for. Use a norm within each sample, or pass batch_norm='per_shard'."
            )
        kernels, whole, place, meet = ctx.how

        def average(sums: np.ndarray) -> Any:
            averaged = functools.partial(_averaged, whole)
            return meet(f"the gradient of {place}", sums.tobytes(), averaged)

        return *kernels.gradients(grad, *ctx.saved_tensors, whole, average), None
