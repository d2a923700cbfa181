"""`ShardedOptimizer`: each rank updates a part of the parameters, and sends it to the others."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from distkit.core.devices.foreign import imported, to_torch
from distkit.core.mesh import get_mesh
from distkit.core.profiling.recorder import timed
from distkit.engine.toolkit.calls import note
from distkit.torch import optimizer_state
from distkit.torch.partition import Partition, rows_of
from distkit.torch.separable import require_separable, works_by_element
from distkit.training.collectives import broadcast

_OP = "ShardedOptimizer"


class ShardedOptimizer(torch.optim.Optimizer):
    """`optimizer_class(params, **defaults)`, with each part of its state on one rank only.

    Making one, `step` and the methods for its state are collective. Every rank must have the same
    gradients, as after `DataParallel`, and then gets the weights that the plain optimizer gives.
    `param_groups` has all parameters, for schedulers and the like; `state` has this rank's part.
    """

    def __init__(self, params: Any, optimizer_class: Any, **defaults: Any) -> None:
        self._mesh = get_mesh()
        self._local: Any = None  # the plain optimizer of this rank's pieces
        self._partition = Partition(self._mesh.num_ranks, works_by_element(optimizer_class))
        self._pieces: dict[Any, Any] = {}  # by parameter: itself, or a view of this rank's rows
        super().__init__(params, defaults)

        def make(params: Any) -> Any:
            return optimizer_class(params, **defaults)

        def begin() -> None:
            require_separable(optimizer_class, make, next(self._params(), torch.empty(0)).device)
            self._local = make(groups)
            self.defaults, self.state = self._local.defaults, self._local.state
            _copy_settings(self._local.param_groups, self.param_groups)

        groups = self._deal(self.param_groups)
        self._mesh.transport.together(begin)

    def __reduce__(self) -> Any:
        raise TypeError(f"{_OP}: cannot be pickled or copied; store its state_dict()")

    def _params(self) -> Iterator[Any]:
        return (param for group in self.param_groups for param in group["params"])

    def _deal(self, groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Share out the parameters of new groups, and return this rank's groups."""
        params = [param for group in groups for param in group["params"]]
        forms = [(tuple(p.shape), p.stride(), str(p.dtype), p.requires_grad) for p in params]
        note(self._mesh, _OP, params=repr(forms))
        if len(set(params)) < len(params):
            raise ValueError(f"{_OP}: a parameter is listed twice")
        self._partition.add(params)
        for param in params:
            if self._partition.rows(param, self._mesh.rank):
                self._pieces[param] = self._part(param, param, self._mesh.rank)
        return [
            _settings(group)
            | {"params": [self._pieces[p] for p in group["params"] if p in self._pieces]}
            for group in groups
        ]

    def _part(self, tensor: Any, param: Any, rank: int) -> Any:
        """A rank's rows of `param` or of its gradient."""
        rows = self._partition.rows(param, rank)
        if tensor is None or len(rows) == rows_of(param):
            return tensor
        narrow = torch.narrow_copy if tensor.is_sparse else torch.narrow
        return narrow(tensor.detach(), 0, rows.start, len(rows))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self._local is not None:
            self._local.add_param_group(*self._deal(self.param_groups[-1:]))

    @timed
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update this rank's part of the parameters, and get the rest from the other ranks."""
        with torch.enable_grad():
            loss = closure() if closure else None
        stepped = [param for param in self._params() if param.grad is not None]
        with_gradients = "".join("01"[param.grad is not None] for param in self._params())
        settings = repr(list(map(_plain_settings, self.param_groups)))
        note(self._mesh, f"{_OP}.step", param_groups=settings, with_gradients=with_gradients)
        self._mesh.transport.together(self._step_own)
        for rank in range(self._mesh.num_ranks) if self._mesh.num_ranks > 1 else ():
            self._send([p for p in stepped if self._partition.counts[p][rank]], rank)
        torch.autograd.graph.increment_version(stepped)
        return loss

    def _step_own(self) -> None:
        views = {param: piece for param, piece in self._pieces.items() if piece is not param}
        for param, piece in views.items():
            piece.data = self._part(param, param, self._mesh.rank)  # `model.to` may have moved it
            piece.grad = self._part(param.grad, param, self._mesh.rank)
        _copy_settings(self.param_groups, self._local.param_groups)
        try:
            self._local.step()
        finally:
            for piece in views.values():
                piece.grad = None  # or `zero_grad` would free nothing
        _copy_settings(self._local.param_groups, self.param_groups)

    def _send(self, params: list[Any], root: int) -> None:
        near = self._mesh.devices[0]
        parts = [self._part(param, param, root).detach() for param in params]
        arrays = [imported(part, near) for part in parts]
        broadcast(arrays, root, mesh=self._mesh)
        for part, array in zip(parts, arrays):
            if part.device.type not in ("cpu", near.kind):  # its array is a copy
                part.copy_(to_torch(array, part.device))

    def state_dict(self, *, gather: bool = False) -> dict[str, Any]:
        """The plain optimizer's `state_dict`, but its arrays are split tensors, on several ranks.

        So `save_checkpoint` stores it, and no rank holds more than a copy of its own part.

        Args:
            gather: give every rank all of it as PyTorch's tensors, for `torch.save` or for a plain
                optimizer.
        """
        mesh, params = self._mesh, list(self._params())
        note(mesh, f"{_OP}.state_dict", gather=gather)
        own = {
            number: state
            for number, param in enumerate(params)
            if (state := self._local.state.get(self._pieces.get(param)))
        }
        if mesh.num_ranks == 1:
            return {"state": copy.deepcopy(own), "param_groups": self._numbered_groups()}
        offers = mesh.transport.together(lambda: optimizer_state.outline(own))
        states = {}
        for number in sorted(set().union(*offers)):
            outlines = {rank: offer[number] for rank, offer in enumerate(offers) if number in offer}
            state = optimizer_state.joined(mesh, own.get(number), outlines)
            states[number] = optimizer_state.whole(state) if gather else state
        return {"state": states, "param_groups": self._numbered_groups()}

    def _numbered_groups(self) -> list[dict[str, Any]]:
        numbers = {param: number for number, param in enumerate(self._params())}
        return [
            group | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the `state_dict` of this or of the plain optimizer, from any number of ranks."""
        note(self._mesh, f"{_OP}.load_state_dict", state=repr(list(state_dict["state"])))
        groups, numbers = state_dict["param_groups"], self._numbers_in(state_dict)
        own = {}
        for param, number in numbers.items():
            counts, state = self._partition.counts[param], state_dict["state"].get(number)
            if state and any(counts):
                own[number] = optimizer_state.own_part(self._mesh, state, param, counts)
        held = {numbers[param] for param in self._pieces}
        own_groups = [
            _settings(group) | {"params": [n for n in group["params"] if n in held]}
            for group in groups
        ]
        states = {number: state for number, state in own.items() if number in held}
        self._local.load_state_dict({"state": states, "param_groups": own_groups})
        self.state = self._local.state
        _copy_settings(self._local.param_groups, self.param_groups)

    def _numbers_in(self, state_dict: Mapping[str, Any]) -> dict[Any, Any]:
        """Each parameter's key in `state_dict`, which is known to fit."""
        groups = state_dict["param_groups"]
        stored, own = ([len(g["params"]) for g in each] for each in (groups, self.param_groups))
        if stored != own:
            raise ValueError(
                f"{_OP}: the state_dict has groups of {stored} parameters, but this optimizer {own}"
            )
        numbers = dict(zip(self._params(), (n for group in groups for n in group["params"])))
        for param, number in numbers.items() if self._partition.may_cut else ():
            if shape := optimizer_state.misfit(state_dict["state"].get(number), param):
                raise ValueError(
                    f"{_OP}: the state of parameter {number} has shape {shape}, but the parameter "
                    f"has {tuple(param.shape)}"
                )
        return numbers


def _settings(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


def _plain_settings(group: Mapping[str, Any]) -> dict[str, Any]:
    """For ranks to compare. A tensor's text would be rounded and name its device."""
    return {
        key: value.tolist() if isinstance(value, torch.Tensor) else value
        for key, value in _settings(group).items()
        if isinstance(value, torch.Tensor | float | int | str | tuple)
    }


def _copy_settings(sources: list[dict[str, Any]], targets: list[dict[str, Any]]) -> None:
    for source, target in zip(sources, targets):
        target.update(_settings(source))
