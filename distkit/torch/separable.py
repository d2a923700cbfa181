"""How finely an optimizer's work can be shared out without changing its result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import optim

from distkit.torch.seeding import borrowed_generators

# The update of an element reads no other element. Subclasses may, so they do not count.
_BY_ELEMENT = {
    optim.Adadelta,
    optim.Adagrad,
    optim.Adam,
    optim.Adamax,
    optim.AdamW,
    optim.ASGD,
    optim.NAdam,
    optim.RAdam,
    optim.RMSprop,
    optim.Rprop,
    optim.SGD,
    optim.SparseAdam,
}
_STEPS = 3


def works_by_element(optimizer_class: Any) -> bool:
    return optimizer_class in _BY_ELEMENT


def require_separable(optimizer_class: Any, make: Callable[[list[Any]], Any], device: Any) -> None:
    """Refuse an optimizer whose update of one parameter follows another's gradient, or a draw."""
    if works_by_element(optimizer_class):
        return
    try:
        alone, beside = _trial(make, device, 1), _trial(make, device, 2)
    except Exception:
        # It cannot step on these gradients alone. LBFGS, for one, needs the loss.
        alone, beside = [0], [1]
    if alone != beside:
        name = getattr(optimizer_class, "__name__", optimizer_class)
        raise ValueError(
            f"ShardedOptimizer: {name} does not update each matrix from its own gradient alone, "
            "so its state cannot be shared out; use it as a plain optimizer"
        )


def _trial(make: Callable[[list[Any]], Any], device: Any, count: int) -> list[Any]:
    """What a few steps make of the last of `count` small parameters."""
    ramp = torch.linspace(1, 2, 16, device=device).reshape(4, 4)
    params = [torch.nn.Parameter(ramp * (count - number)) for number in range(count)]
    with borrowed_generators(device) as seed:
        seed(0)
        optimizer = make(params)
        for group in optimizer.param_groups:
            group["lr"] = group.get("lr") or 0.01
        for step in range(_STEPS):
            for param in params:
                param.grad = (param.detach() * (step + 1)).cos()
            optimizer.step()
    return params[-1].tolist()
