"""`DataParallel`: one backward pass per shard, and the gradients summed in the fixed order."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from distkit.core.devices.foreign import imported, to_torch
from distkit.core.errors import warn
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.profiling.recorder import timed
from distkit.engine.storage.sharded import Slot
from distkit.engine.toolkit.calls import note
from distkit.torch.seeding import SHARD, borrowed_generators
from distkit.torch.terms import Buffers, Gradients, Name
from distkit.training.collectives import broadcast
from distkit.training.shards import Arguments, within_shard
from distkit.training.totals import Terms, Totals

_OP = "DataParallel.backward"
_LOSS = Name("loss")


class DataParallel:
    """Computes a PyTorch model's gradients on all ranks. Making one is collective.

    It gives every rank the parameters and buffers of rank 0. The model is not wrapped: call it,
    save it and optimize it as on one process. If `num_shards` is pinned, PyTorch is set to one
    thread, since the rounding of the model and of the optimizer depends on their number.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"DataParallel takes a torch.nn.Module, not {type(model).__name__}")
        self.model, mesh = model, get_mesh()
        _pin_threads(mesh)
        tensors = dict(model.named_parameters()) | dict(model.named_buffers())
        dense = {name: x.detach() for name, x in tensors.items() if not x.is_sparse}
        arrays = {name: imported(x, mesh.devices[0]) for name, x in dense.items()}
        broadcast(arrays, mesh=mesh)
        for name, x in dense.items():
            if x.device.type not in ("cpu", mesh.devices[0].kind):  # its array is a copy
                x.copy_(to_torch(arrays[name], x.device))

    @timed
    def backward(
        self, loss_fn: Callable[..., Any], *batch: Any, reduction: str = "mean"
    ) -> torch.Tensor:
        """Add the whole batch's gradient to each `.grad`, and return the whole batch's loss.

        `loss_fn` gets each non-empty shard of `batch` as PyTorch tensors on the model's device,
        nested as in `batch`, and returns that shard's loss. If it raises, so does every rank, and
        the gradients and buffers are as before. A call is one draw from distkit's generator.

        Args:
            reduction: "mean" weights the shards' losses by their lengths; "sum" adds them.
        """
        arguments = Arguments(_OP, batch)
        mesh = arguments.mesh
        note(mesh, _OP, batch=arguments.tensors, reduction=reduction, generator=mesh.generator)
        if reduction not in ("mean", "sum"):
            raise ValueError(f"{_OP}: reduction must be 'mean' or 'sum', not {reduction!r}")
        if not arguments.layout:
            raise TypeError(
                f"{_OP}: nothing in the batch is split; take it from dk.batches or "
                "dk.torch.batches, or pass it through dk.split_data"
            )
        arguments.refuse_gradients()
        arguments.align()
        _pin_threads(mesh)
        return _Step(self.model, loss_fn, arguments, reduction == "mean").run()


def _pin_threads(mesh: Mesh) -> None:
    if mesh.is_pinned and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


class _Step:
    """One call of `backward`."""

    def __init__(
        self, model: torch.nn.Module, loss_fn: Callable[..., Any], batch: Arguments, is_mean: bool
    ) -> None:
        self.loss_fn, self.batch, self.is_mean = loss_fn, batch, is_mean
        self.mesh, self.counts = batch.mesh, batch.layout.spans.counts
        self.rows, self.draw = sum(self.counts), self.mesh.generator._next_draw()
        first = next(model.parameters(), torch.empty(0))
        self.device = first.device
        self.loss_dtype = torch.promote_types(first.dtype.to_real(), torch.float32)
        self.buffers = Buffers(model, self.mesh.devices[0], self.rows)
        self.gradients = Gradients(model, self.mesh.devices[0])

    def run(self) -> torch.Tensor:
        summing = Totals(_OP, self.mesh, len(self.counts), lambda name: name.combine)
        try:
            with borrowed_generators(self.device) as seed:
                totals = summing.run(partial(self._terms, seed), in_turn=True)
        except BaseException:
            self.buffers.restore()
            raise
        finally:
            self.gradients.restore()
        self.gradients.add(totals)
        self.buffers.update(totals)
        loss = totals.get(_LOSS, math.nan if self.is_mean else 0.0)
        return torch.tensor(loss, dtype=self.loss_dtype, device=self.device)

    def _terms(self, seed: Callable[..., None], slot: Slot, left: Terms) -> Terms:
        rows = self.counts[slot.index]
        if not rows:
            return {}
        weight = rows / self.rows if self.is_mean else 1.0
        # Copies, so that `loss_fn` may write to them, and their alignment is the same everywhere.
        shard = self.batch.of_shard(slot, lambda array: to_torch(array, self.device, copy=True))
        seed(SHARD, *self.draw, slot.index)
        with within_shard(_OP, slot), torch.enable_grad():
            loss = _checked(self.loss_fn(*shard))
            if loss.requires_grad:
                self._backward(loss, weight, left)
        return {_LOSS: loss.item() * weight} | self.gradients.take() | self.buffers.take(rows)

    def _backward(self, loss: torch.Tensor, weight: float, left: Terms) -> None:
        nodes = _graph(loss)
        self._warn_of_strangers(nodes)
        # A function written in Python may run a pass of its own, as reentrant checkpointing does.
        # A gradient then comes in parts, and adding each early would change the order of the sum.
        may_repeat = any(isinstance(node, BackwardCFunction) for node in nodes)
        early = self.gradients.added_early({} if may_repeat else left)
        with early, torch.autocast(self.device.type, enabled=False):
            # A weight that was rounded to a half-precision loss would bias the mean.
            (loss.to(self.loss_dtype) * weight).backward()

    def _warn_of_strangers(self, nodes: set[Any]) -> None:
        own = set(map(id, self.gradients.trained.values()))
        for node in nodes:
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, torch.nn.Parameter) and id(leaf) not in own:
                warn(
                    f"{_OP}: the loss uses a parameter of shape {tuple(leaf.shape)} that is not "
                    "the model's, so its gradient covers only this rank's shards. Freeze it, or "
                    "give DataParallel all the modules in a torch.nn.ModuleList."
                )
                return


def _graph(loss: torch.Tensor) -> set[Any]:
    nodes, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return nodes


def _checked(loss: Any) -> torch.Tensor:
    if isinstance(loss, int | float):
        return torch.tensor(loss, dtype=torch.float64)
    if not isinstance(loss, torch.Tensor):
        raise TypeError(f"{_OP}: loss_fn must return a tensor, not {type(loss).__name__}")
    if loss.numel() != 1 or loss.is_complex():
        raise ValueError(
            f"{_OP}: loss_fn must return one real number, not {loss.dtype} of shape "
            f"{tuple(loss.shape)}; take its mean, or its sum with reduction='sum'"
        )
    return loss
