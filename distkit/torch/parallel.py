"""`DataParallel`: the module that users hold."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from distkit.core.devices.foreign import imported, to_torch
from distkit.core.mesh import get_mesh
from distkit.core.nests import Path, leaves, map_leaves, spelled
from distkit.core.profiling.recorder import timed
from distkit.engine.storage.sharded import Slot
from distkit.engine.toolkit.calls import inside_shard
from distkit.torch import forward, lean
from distkit.torch.buffers import RULES
from distkit.torch.calls import Calls
from distkit.torch.compiling import never_traced
from distkit.torch.gathering import gather
from distkit.torch.inputs import Inputs
from distkit.torch.passes import Model, Pass, pin_threads
from distkit.torch.tensors import SplitTensor, batch_axis_of, plain
from distkit.training.collectives import broadcast

_COLLECT = "DataParallel.collect"
# The wrapper has the model's own tables, so that names in it are the model's, also when nested.
_TABLES = (
    "_parameters",
    "_buffers",
    "_modules",
    "_non_persistent_buffers_set",
    "_load_state_dict_post_hooks",
)


class DataParallel(torch.nn.Module):
    """A PyTorch model that runs on all ranks, and gives what it would give on one process.

    Making one is collective, and gives every rank the parameters and buffers of rank 0. Its
    `state_dict`, parameters and attributes are the model's own, and `module` is the model. If
    `num_shards` is pinned, PyTorch is set to one thread, since rounding depends on their number.

    Args:
        batch_norm: "whole" takes the whole batch's statistics. "per_shard" takes each shard's, so
            that `backward` holds one shard's activations at a time.
        batch_axis: along which plain tensors are cut; or a dict of axes by argument, 0 for others.
        unsplit: the names or positions of the arguments that every shard gets whole.
        buffer_rules: by a buffer's name, how to combine what the shards make of it: "sum" of their
            changes, "mean", "min", "max", "same", or "cache" to leave it alone.
        trust_noise: accept code whose random numbers distkit cannot repeat, and which it therefore
            cannot test for mixing rows.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        batch_norm: str = "whole",
        batch_axis: int | Mapping[str | int, int] = 0,
        unsplit: Iterable[str | int] = (),
        buffer_rules: Mapping[str, str] | None = None,
        trust_noise: bool = False,
    ) -> None:
        if not isinstance(model, torch.nn.Module) or isinstance(model, DataParallel):
            raise TypeError(
                f"DataParallel takes a plain torch.nn.Module, not {type(model).__name__}"
            )
        if batch_norm not in ("whole", "per_shard"):
            raise ValueError(
                f"DataParallel: batch_norm must be 'whole' or 'per_shard', not {batch_norm!r}"
            )
        self.__dict__["module"], was_training = model, model.training
        super().__init__()
        model.training = was_training
        self.__dict__.update({name: getattr(model, name) for name in _TABLES})
        rules = _checked_rules(model, buffer_rules or {})
        self._model = Model(model, batch_norm == "whole", rules, trust_noise)
        self._axes = _Axes(model, batch_axis, unsplit)
        _take_rank_0s(model)

    @timed
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The model's outputs for the whole batch, on every rank and with gradients.

        Tensors among the arguments are split ones, or plain ones that every rank has.
        """
        if inside_shard.get():
            return self.module(*args, **kwargs)
        return self._run(args, kwargs)

    @never_traced
    def _run(self, args: Any, kwargs: Any) -> Any:
        inputs = self._axes.inputs(forward.OP, args, kwargs)
        if not inputs.layout:
            raise TypeError(f"{forward.OP}: no argument is a tensor that can be cut into shards")
        if not sum(inputs.layout.spans.counts):
            args, kwargs = gather((args, kwargs))
            return self.module(*args, **kwargs)
        return forward.Forward(self._model, inputs, self._axes.usual).run()

    @timed
    def backward(
        self,
        loss_fn: Callable[..., Any],
        *batch: Any,
        reduction: str = "mean",
        has_aux: bool = False,
    ) -> Any:
        """Add the whole batch's gradient to each `.grad`, and return the whole batch's loss.

        `loss_fn` gets each non-empty shard of `batch` as PyTorch tensors on the model's device,
        nested as in `batch`, and returns that shard's loss. If it raises, so does every rank, and
        the gradients and buffers are as before. A call is one draw from distkit's generator.

        Args:
            reduction: whether the loss is a "mean" or a "sum" over samples. Any other is refused.
            has_aux: `loss_fn` returns the loss and extras: numbers or tensors, nested in any way.
                The result is then the loss and the sum of the extras over the shards.
        """
        inputs = Inputs(lean.OP, batch, lambda _: None, _in_batch, reduction=reduction)
        if reduction not in ("mean", "sum"):
            raise ValueError(f"{lean.OP}: reduction must be 'mean' or 'sum', not {reduction!r}")
        _require_split(inputs)
        try:
            return lean.Step(self._model, loss_fn, inputs, reduction == "mean", has_aux).run()
        except Exception as error:
            _point_to_unsplit(inputs, error)
            raise

    @timed
    def collect(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
        """The results of `fn` for each shard that has rows, in order and on every rank.

        The arguments are cut as for a call of the model, and each shard has its own random
        numbers. A result is anything that can be pickled, and has no gradient.
        """
        inputs = self._axes.for_function(fn).inputs(_COLLECT, args, kwargs)
        _require_split(inputs)
        job = Pass(_COLLECT, self._model, inputs.mesh, inputs.layout)
        job.compare_weights()
        inputs.compare()

        def work(slot: Slot, calls: Calls) -> Any:
            device = job.device_of(slot)
            calls.take_rows(piece := inputs.of_shard(slot, device))
            own_args, own_kwargs = inputs.filled(piece, device)
            with torch.no_grad(), calls:
                result = fn(*own_args, **own_kwargs)
            calls.refuse_others_rows(leaves(result, sequences=True).values())
            return _on("cpu", result)

        results = job.run(work, forward.next_draw(job))
        job.commit()
        if job.has_drawn:
            job.mesh.generator._next_draw()
        return [_on(job.device, result) for result in results.values()]

    def __getattr__(self, name: str) -> Any:
        if "module" not in vars(self) or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self.module, name)

    def __repr__(self) -> str:
        return f"DataParallel({self.module!r})"

    def train(self, mode: bool = True) -> "DataParallel":
        self.module.train(mode)
        return self

    def apply(self, fn: Callable[..., None]) -> "DataParallel":
        self.module.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.module._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> "DataParallel":
        self.module._apply(*args, **kwargs)
        return self

    @property
    def training(self) -> bool:
        return bool(self.module.training)

    @training.setter
    def training(self, mode: bool) -> None:
        self.module.training = mode


class _Axes:
    """The batch axis of each argument, which may be given by its name or by its position."""

    def __init__(self, fn: Any, batch_axis: Any, unsplit: Iterable[str | int]) -> None:
        self._given = batch_axis, ([unsplit] if isinstance(unsplit, str | int) else list(unsplit))
        self.usual = 0 if isinstance(batch_axis, Mapping) else batch_axis
        self._special = dict(batch_axis) if isinstance(batch_axis, Mapping) else {}
        if not all(type(x) is int and x >= 0 for x in (self.usual, *self._special.values())):
            raise ValueError(f"DataParallel: batch_axis must count from 0, but is {batch_axis!r}")
        self._special |= dict.fromkeys(self._given[1])
        try:
            found = list(inspect.signature(getattr(fn, "forward", fn)).parameters.values())
        except ValueError:  # a function in C
            found = []
        self._names = [p.name for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def for_function(self, fn: Callable[..., Any]) -> "_Axes":
        batch_axis, unsplit = self._given
        return _Axes(fn, batch_axis, unsplit)

    def inputs(self, op: str, args: Any, kwargs: Any) -> Inputs:
        def taken(path: Path, x: Any) -> Any:
            """Only a plain tensor can be passed whole, get a gradient, or be cut along any axis."""
            if type(x) is not SplitTensor:
                return x
            axis = self.of(path)
            is_whole = x.requires_grad or axis is None or (axis and batch_axis_of(x) is None)
            return plain(x, op) if is_whole else x

        return Inputs(op, map_leaves(taken, (args, kwargs), sequences=True), self.of, self.name)

    def _aliases(self, key: Any) -> tuple[Any, ...]:
        """The name of an argument, if it has one, and its position."""
        if isinstance(key, int):
            return *self._names[key : key + 1], key
        return (key, self._names.index(key)) if key in self._names else (key,)

    def of(self, path: Path) -> int | None:
        # A name may also be a key of a dict among the arguments.
        keys = *self._aliases(path[1]), *(key for key in path[2:] if isinstance(key, str))
        return next((self._special[key] for key in keys if key in self._special), self.usual)

    def name(self, path: Path) -> str:
        return spelled(f"the argument {self._aliases(path[1])[0]}", path[2:])


def _in_batch(path: Path) -> str:
    return spelled("batch", path)


def _require_split(inputs: Inputs) -> None:
    if not inputs.layout:
        raise TypeError(
            f"{inputs.op}: nothing in the batch is split; take it from dk.batches or "
            "dk.torch.batches, or pass it through dk.split_data"
        )


def _point_to_unsplit(inputs: Inputs, error: Exception) -> None:
    """Such a tensor comes of `x + torch.randn(x.shape)` or `table[y]`, and looks like a batch."""
    for path, x in inputs.plain.items():
        if x.shape[:1] == (sum(inputs.layout.spans.counts),):
            error.add_note(
                f"{inputs.name_of(path)} is as long as the batch, but is not split, so every shard "
                "got all of it. If it has a row for each sample, pass it through dk.split_data."
            )


def _on(device: Any, nest: Any) -> Any:
    def move(_: Path, x: Any) -> Any:
        return x.detach().to(device, copy=True) if isinstance(x, torch.Tensor) else x

    return map_leaves(move, nest, sequences=True)


def _checked_rules(model: torch.nn.Module, rules: Mapping[str, str]) -> dict[str, str]:
    names = {
        f"{at}.{key}".lstrip(".") for at, m in model.named_modules() for key in dict(m._buffers)
    }
    for name, rule in rules.items():
        if name not in names:
            raise ValueError(f"DataParallel: buffer_rules names {name!r}, which is no buffer")
        if rule not in RULES:
            raise ValueError(f"DataParallel: a rule is one of {', '.join(RULES)}, not {rule!r}")
    return dict(rules)


def _take_rank_0s(model: torch.nn.Module) -> None:
    mesh = get_mesh()
    pin_threads(mesh)
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    if lazy := [name for name, x in tensors.items() if torch.nn.parameter.is_lazy(x)]:
        raise ValueError(f"DataParallel: {lazy[0]} has no shape yet. Call the model once first.")
    dense = {name: x.detach() for name, x in tensors.items() if not x.is_sparse}
    arrays = {name: imported(x, mesh.devices[0]) for name, x in dense.items()}
    broadcast(arrays, mesh=mesh)
    for name, x in dense.items():
        if x.device.type not in ("cpu", mesh.devices[0].kind):  # its array is a copy
            x.copy_(to_torch(arrays[name], x.device))
