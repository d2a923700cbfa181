"""Batch norm's arithmetic on one shard, given the whole batch's statistics.

PyTorch has no CPU kernels for these halves of its batch norm. Making them of its others takes more
passes and, with cold caches, much longer than the passes themselves. So one thread uses distkit's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from distkit.engine.kernels import _norm
from distkit.engine.kernels.cpu import cpu_kernel

_WIDE = torch.float32, torch.float64
_BACKWARD = torch.ops.aten.native_batch_norm_backward.default

# From a shard's gradients of the weight and the bias, to those of all shards for each value.
Average = Callable[[np.ndarray], np.ndarray]


class Whole(NamedTuple):
    """The statistics of the whole batch."""

    values: int  # in a channel
    eps: float
    table: np.ndarray  # as in _norm.pyi
    mean: torch.Tensor
    var: torch.Tensor
    unbiased: torch.Tensor
    inverse: torch.Tensor

    def to(self, device: torch.device) -> "Whole":
        return Whole(*self[:3], *torch.from_numpy(self.table).to(device))


def scaled(x: Any, weight: Any, bias: Any, mean: Any, var: Any, eps: float) -> torch.Tensor:
    return torch.native_batch_norm(x, weight, bias, mean, var, False, 0.0, eps)[0]


def moments(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and the biased variance of each channel, in single precision at least."""
    x = x.detach() if x.dtype in _WIDE else x.detach().float()
    if not x.numel():
        return x.new_zeros(x.shape[1]), x.new_zeros(x.shape[1])
    return torch.batch_norm_update_stats(x, None, None, 0.0)


class Pytorchs:
    """For any device, dtype, strides and number of threads."""

    def moments(self, x: Any) -> np.ndarray:
        return _stacked(moments(x))

    def scaled(self, x: Any, weight: Any, bias: Any, whole: Whole) -> Any:
        return scaled(x, weight, bias, whole.mean, whole.var, whole.eps) if x.numel() else x.clone()

    def gradients(self, grad: Any, x: Any, weight: Any, whole: Whole, average: Average) -> Any:
        _, eps, _, mean, var, _, inverse = whole
        if not x.numel():
            sums = [torch.zeros_like(mean), torch.zeros_like(mean)]
            average(_stacked(sums))
            return grad, *sums
        # First as if the statistics were constants.
        of_x, *sums = _BACKWARD(grad, x, weight, mean, var, mean, inverse, False, eps, [True] * 3)
        means = torch.from_numpy(average(_stacked(sums))).to(x.device)
        # What flows through the statistics is linear in the normalised input.
        slope, offset = (means * (weight * inverse)).unbind()
        return of_x.sub_(scaled(x, slope, offset, mean, var, eps)), *sums


class Distkits:
    """For a contiguous CPU tensor."""

    def moments(self, x: Any) -> np.ndarray:
        array = _array(x)
        found = np.empty((2, array.shape[1]), array.dtype)
        _norm.moments(cpu_kernel(), found, array)
        return found

    def scaled(self, x: Any, weight: Any, bias: Any, whole: Whole) -> Any:
        out = torch.empty_like(x)
        _norm.scale(cpu_kernel(), out.numpy(), _array(x), whole.table, _array(weight), _array(bias))
        return out

    def gradients(self, grad: Any, x: Any, weight: Any, whole: Whole, average: Average) -> Any:
        given, sums = (_array(x), whole.table, _array(grad)), np.empty_like(whole.table[:2])
        _norm.affine_gradient(cpu_kernel(), sums, *given)
        of_x = x.new_empty(x.shape)
        _norm.input_gradient(cpu_kernel(), of_x.numpy(), *given, _array(weight), average(sums))
        return of_x, *map(torch.from_numpy, sums)


def kernels_for(x: torch.Tensor) -> Pytorchs | Distkits:
    """With `num_shards` pinned there is one thread, so every mesh makes the same choice."""
    is_plain = x.is_cpu and x.dtype in _WIDE and x.is_contiguous() and x.numel()
    return Distkits() if is_plain and torch.get_num_threads() == 1 else Pytorchs()


def _stacked(rows: Any) -> Any:
    return torch.stack(rows).numpy(force=True)


def _array(x: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(x.numpy(force=True))
