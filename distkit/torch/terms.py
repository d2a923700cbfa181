"""What a shard's backward pass leaves in a model, as terms; and their totals, back in the model."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from distkit.core.devices.base import Array, Device
from distkit.core.devices.foreign import exported, imported
from distkit.training.totals import Terms

_HALVES = (torch.float16, torch.bfloat16)  # too few digits to be summed in
_LARGE = 1 << 14  # elements of a gradient whose memory is worth a hook


class Name(NamedTuple):
    """The name of a term."""

    role: str
    of: str = ""
    combine: str = "add"

    def __str__(self) -> str:
        return f"the {self.role} of {self.of}"


def _term(tensor: torch.Tensor, device: Device) -> Array:
    return device.put(imported(tensor.contiguous(), device))


def _add_to(total: np.ndarray, p: torch.Tensor) -> None:
    if p.grad is not None and not p.grad.is_sparse:
        with np.errstate(all="ignore"):
            total += imported(p.grad.float() if p.grad.dtype in _HALVES else p.grad)
        p.grad = None


class Gradients:
    """Sets the parameters' gradients aside, so that each shard starts from none."""

    def __init__(self, model: torch.nn.Module, device: Device) -> None:
        self.device = device
        self.trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.earlier = [p.grad for p in self.trained.values()]
        for p in self.trained.values():
            p.grad = None

    @contextlib.contextmanager
    def added_early(self, left: Terms) -> Iterator[None]:
        """Around a backward pass that reaches each parameter once: add large gradients to `left`.

        They are the sums that would follow anyway. But each gradient is still in the cache, and the
        next one reuses its memory, where a whole new set would be faulted in page by page.
        """
        with contextlib.ExitStack() as hooks:
            for name, p in self.trained.items():
                total = left.get(Name("gradient", name)) if p.numel() >= _LARGE else None
                if p.is_cpu and isinstance(total, np.ndarray):
                    hook = partial(_add_to, total)
                    hooks.enter_context(p.register_post_accumulate_grad_hook(hook))
            yield

    def take(self) -> Terms:
        terms: Terms = {}
        storages = set()
        for name, p in self.trained.items():
            grad, p.grad = p.grad, None
            if grad is None:
                continue
            if grad.is_sparse:
                terms[Name("sparse axes", name, "maximum")] = grad.sparse_dim()
                grad = grad.to_dense()
            # Autograd may give two parameters views of one tensor, and terms are added in place.
            if (storage := grad.untyped_storage().data_ptr()) in storages:
                grad = grad.clone()
            storages.add(storage)
            grad = grad.float() if grad.dtype in _HALVES else grad
            terms[Name("gradient", name)] = _term(grad, self.device)
        return terms

    def restore(self) -> None:
        for p, grad in zip(self.trained.values(), self.earlier):
            p.grad = grad

    @torch.no_grad()
    def add(self, totals: Terms) -> None:
        for name, p in self.trained.items():
            total = totals.pop(Name("gradient", name), None)
            if total is None:
                continue
            grad = exported(total, "torch", p.device)
            if grad.dtype != p.dtype or grad.stride() != p.stride():
                grad = torch.empty_like(p).copy_(grad)
            if axes := totals.get(Name("sparse axes", name, "maximum")):
                grad = grad.to_sparse(axes)
            if p.grad is None:
                p.grad = grad
            elif p.grad.is_sparse:
                p.grad = grad + p.grad
            else:
                p.grad += grad


class _Buffer(NamedTuple):
    module: torch.nn.Module
    key: str
    tensor: torch.Tensor
    start: torch.Tensor  # a copy of its value

    def write(self, value: torch.Tensor) -> None:
        # A module may have assigned another tensor, or resized this one.
        self.module._buffers[self.key] = self.tensor
        if self.tensor.shape != value.shape:
            self.tensor.resize_(value.shape)
        self.tensor.copy_(value)


class Buffers:
    """Lets every shard start from the same buffers, and combines what the shards make of them.

    Floats become the mean over the shards, weighted by their rows. Whole numbers, such as batch
    norm's count of steps, become the largest. Buffers outside the `state_dict` are caches, which a
    module keeps in step with attributes of its own, so they are left alone.
    """

    def __init__(self, model: torch.nn.Module, device: Device, rows: int) -> None:
        self.device, self.rows = device, rows
        self.buffers = {
            f"{prefix}.{key}".lstrip("."): _Buffer(module, key, tensor, tensor.detach().clone())
            for prefix, module in model.named_modules()
            for key, tensor in module._buffers.items()
            if tensor is not None and key not in module._non_persistent_buffers_set
        }

    @torch.no_grad()
    def take(self, rows: int) -> Terms:
        """The terms of the buffers that a shard of `rows` has changed, which it then resets."""
        terms: Terms = {}
        changed = []
        for name, buffer in self.buffers.items():
            now: Any = buffer.module._buffers[buffer.key]
            # Batch norm writes without raising a tensor's version, so only the values tell.
            if now is buffer.tensor and (now.is_sparse or torch.equal(now, buffer.start)):
                continue
            changed.append(buffer)
            if now.is_floating_point() or now.is_complex():
                terms[Name("value", name)] = _term(self._weighted(now, rows), self.device)
                terms[Name("rows", name)] = rows
            else:
                terms[Name("value", name, "maximum")] = _term(now.clone(), self.device)
        # Only now, since modules may share a buffer.
        for buffer in changed:
            buffer.write(buffer.start)
        return terms

    def _weighted(self, value: torch.Tensor, rows: int) -> torch.Tensor:
        """In double precision, so that an element which no shard changed comes back as it was."""
        return value.to(torch.promote_types(value.dtype, torch.float64)) * (rows / self.rows)

    @torch.no_grad()
    def restore(self) -> None:
        for buffer in self.buffers.values():
            if not buffer.tensor.is_sparse:
                buffer.write(buffer.start)

    @torch.no_grad()
    def update(self, totals: Terms) -> None:
        for name, buffer in self.buffers.items():
            total = totals.get(Name("value", name), totals.get(Name("value", name, "maximum")))
            if total is None:
                continue
            value = exported(total, "torch", buffer.tensor.device)
            if unchanged := self.rows - totals.get(Name("rows", name), self.rows):
                value += self._weighted(buffer.start, unchanged)
            buffer.write(value)
