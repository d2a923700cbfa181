"""The mode of a trial, in which a row's result should depend on that row alone."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from distkit.core.nests import leaves
from distkit.engine.storage.sharded import Slot
from distkit.torch.calls import Calls
from distkit.torch.norm_kernels import moments
from distkit.torch.norms import Norm
from distkit.torch.passes import Pass

_DROPOUTS = ("dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
# The position of the argument `dropout_p`.
_RATES = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d", "conv3d")
_CUTS = {
    torch.detach,
    torch.Tensor.detach,
    torch.Tensor.data.__get__,
    torch.Tensor.item,
    torch.Tensor.tolist,
    torch.tensor,
}
_LONG_SUMS = {
    *("embedding", "embedding_bag", "__getitem__", "index_select", "gather"),
    *("layer_norm", "group_norm", "rms_norm", *_RECURRENT),
}
_FILLS = {
    **dict.fromkeys(("rand", "rand_like", "randn", "randn_like", "normal_", "uniform_"), 0.5),
    "exponential_": 0.5,
    **dict.fromkeys(("bernoulli", "bernoulli_"), 1),
}
_EVENED = {*_FILLS, "randint", "randint_like"}
_DRAWS = {*_EVENED, "normal", "randperm", "multinomial"}


def _normal(mean: Any, std: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
    return torch.normal(mean, std, *args, **kwargs).detach().fill_(0.5) * std + mean


# What stands in for a call whose result is more than noise.
_STAND_INS: dict[Any, Callable[..., Any]] = {
    torch.normal: _normal,
    torch.randperm: lambda *args, **kwargs: torch.randperm(*args, **kwargs).sort()[0].flip(0),
    F.rrelu: lambda x, **kwargs: F.rrelu(x, **kwargs | {"training": False}),
    F.gumbel_softmax: lambda logits, tau, dim, **_: (logits / tau).softmax(dim),
    torch.poisson: lambda input, *_, **__: input.detach().round(),
    torch.binomial: lambda count, prob, *_, **__: (count * prob).detach().round(),
    torch._standard_gamma: lambda input, *_, **__: input.clone(),
    torch._sample_dirichlet: lambda input, *_, **__: input / input.sum(-1, keepdim=True),
}


class Steady(Calls):
    """Without dropout. Batch norm has constant `statistics`, to which a first run adds its own.

    PyTorch's usual noise is the same for every element. That may hide what a draw decides, so with
    a `level`, single numbers are drawn, and a probability above the level comes true.

    Attributes:
        tracked: the size of each input that moves running statistics.
        dtypes: those in which it computed.
        draws: the sizes of its random tensors.
        cuts_graph: whether it has used a tensor without its history.
        long_sums: the parameters whose gradient a kernel may add up in their own precision.
    """

    def __init__(
        self, job: Pass, slot: Slot, buffers: Any, statistics: list[Any], level: float | None
    ) -> None:
        super().__init__(job, slot, buffers)
        self._statistics, self._norms, self._level = statistics, 0, level
        self.tracked: list[int] = []
        self.dtypes: set[torch.dtype] = set()
        self.draws: list[int] = []
        self.long_sums: set[str] = set()
        self.cuts_graph = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in _DROPOUTS:
            return args[0] if args else kwargs["input"]
        if name in _RATES:
            args = [0.0 if i == _RATES[name] else x for i, x in enumerate(args)]
            kwargs |= {"dropout_p": 0.0} if "dropout_p" in kwargs else {}
        if name in _RECURRENT:
            args = [0.0 if isinstance(x, float) else x for x in args]
        result = super().__torch_function__(_STAND_INS.get(func, func), types, args, kwargs)
        self._note(func, name, (*args, *kwargs.values()), result)
        if name in _EVENED:
            self._even_out(name, args, result.detach())
        if name in _DRAWS:
            self.draws.append(result.numel())
        return result

    def _note(self, func: Any, name: str, given: Any, result: Any) -> None:
        if torch.is_autocast_enabled(kind := self.job.device.type):
            self.dtypes.add(torch.get_autocast_dtype(kind))
        if isinstance(result, torch.Tensor) and (name in _PRODUCTS or result.requires_grad):
            self.dtypes.add(result.dtype)
        if func in _CUTS or (isinstance(result, torch.Tensor) and not torch.is_grad_enabled()):
            self.cuts_graph |= any(getattr(x, "requires_grad", False) for x in given)
        if name in _LONG_SUMS:
            used = map(id, leaves(given, sequences=True).values())
            self.long_sums |= {self.job.names[i] for i in used if i in self.job.names}

    def _even_out(self, name: str, args: Any, drawn: torch.Tensor) -> None:
        if self._level is not None and drawn.numel() == 1:
            return
        if self._level is not None and name == "bernoulli" and len(args) == 1:
            drawn.copy_(args[0] > self._level)
        elif drawn.numel():
            drawn.fill_(_FILLS[name] if name in _FILLS else drawn.flatten()[0].item())

    def batch_norm(self, call: Norm) -> Any:
        if not call.training:
            return F.batch_norm(*call)
        if self._norms == len(self._statistics):
            self._statistics.append(moments(call.input))
        self._norms += 1
        self.tracked.append(0 if call.running_var is None else call.input.numel())
        return call.with_moments(*self._statistics[self._norms - 1])
