"""Tries the user's code on two shards and on their join, to tell whether rows are independent.

A trial leaves no trace in the buffers or the generators, so when it runs changes no result.
"""

import contextlib
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from distkit.core.nests import children, refilled
from distkit.engine.storage.sharded import Slot
from distkit.torch.calls import Calls
from distkit.torch.comparing import version
from distkit.torch.gathering import moved
from distkit.torch.inputs import Inputs, Piece
from distkit.torch.norms import Norm, moments
from distkit.torch.passes import Pass, uncompiled
from distkit.torch.seeding import SHARD, borrowed_generators

FIRST_CALLS, EVERY, MOST_PAIRS = 3, 100, 4

_DROPOUTS = ("dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
# The position of the argument `dropout_p`.
_RATES = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d", "conv3d")
_FILLS = {
    **dict.fromkeys(("rand", "rand_like", "randn", "randn_like", "normal_", "uniform_"), 0.5),
    "exponential_": 0.5,
    **dict.fromkeys(("bernoulli", "bernoulli_"), 1),
}


def _normal(mean: Any, std: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
    return torch.normal(mean, std, *args, **kwargs).detach().fill_(0.5) * std + mean


# What stands in for a call whose result is more than noise.
_STAND_INS: dict[Any, Callable[..., Any]] = {
    torch.normal: _normal,
    torch.randperm: lambda *args, **kwargs: torch.randperm(*args, **kwargs).sort()[0].flip(0),
    F.rrelu: lambda x, **kwargs: F.rrelu(x, **kwargs | {"training": False}),
    F.gumbel_softmax: lambda logits, tau, dim, **_: (logits / tau).softmax(dim),
}


class _Steady(Calls):
    """Without dropout and the usual noise. Batch norm has the statistics of the join."""

    def __init__(self, job: Pass, slot: Slot, buffers: Any, statistics: list[Any]) -> None:
        super().__init__(job, slot, buffers)
        self._statistics, self._norms = statistics, 0
        self.tracked: list[int] = []  # the size of each input that moves running statistics
        self.dtypes: set[torch.dtype] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in _DROPOUTS:
            return args[0] if args else kwargs["input"]
        func = _STAND_INS.get(func, func)
        if name in _RATES:
            args = [0.0 if i == _RATES[name] else x for i, x in enumerate(args)]
            kwargs |= {"dropout_p": 0.0} if "dropout_p" in kwargs else {}
        if name in _RECURRENT:
            args = [0.0 if isinstance(x, float) else x for x in args]
        result = super().__torch_function__(func, types, args, kwargs)
        if isinstance(result, torch.Tensor) and name in _PRODUCTS:
            self.dtypes.add(result.dtype)
        elif name in _FILLS:
            result.detach().fill_(_FILLS[name])
        elif name in ("randint", "randint_like") and result.numel():
            result.fill_(result.view(-1)[0].item())
        return result

    def batch_norm(self, call: Norm) -> Any:
        if not call.training:
            return F.batch_norm(*call)
        if self._norms == len(self._statistics):
            self._statistics.append(moments(call.input))
        self._norms += 1
        self.tracked.append(0 if call.running_var is None else call.input.numel())
        return call.with_moments(*self._statistics[self._norms - 1])


class Case(NamedTuple):
    """Two parts and their join, each with its number of rows."""

    whole: Piece
    parts: list[Piece]
    rows: list[int]


class Trial:
    """Runs `fn(arguments, calls)` on pieces of one case."""

    def __init__(self, job: Pass, inputs: Inputs, fn: Callable[[Any, Calls], Any]) -> None:
        self._job, self._inputs, self._fn = job, inputs, fn
        self._statistics: list[Any] = []
        self._tracked: dict[int, list[int]] = {}  # by the id of each piece
        # Those that the code computes in, which autocast may make coarser than its results.
        self._dtypes = {p.dtype for p in job.parameters.values()}

    def run(self, piece: Piece, seed: int = 0) -> Any:
        try:
            # The real pass gives the warnings that matter.
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                return self._run(piece, seed)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            # It may take gradients itself, as for a penalty on them.
            with torch.enable_grad():
                return self._run(piece, seed)

    def _run(self, piece: Piece, number: int) -> Any:
        job = self._job
        slot = Slot(job.mesh.devices[0], self._inputs.layout, min(job.rows), 0)
        arguments = self._inputs.filled(moved(piece, job.device), job.device)
        versions = [version(p) for p in job.parameters.values()]
        with borrowed_generators(job.device) as seed, job.entered(slot, job.device):
            seed(SHARD, number)
            with uncompiled(), job.buffers.lent() as buffers:
                calls = _Steady(job, slot, buffers, self._statistics)
                result = self._fn(arguments, calls)
        try:
            job.refuse_writes(calls, versions)
        except RuntimeError as error:
            raise Refusal(*error.args) from None
        self._dtypes |= calls.dtypes
        self._tracked[id(piece)] = calls.tracked
        return result

    def refuse_repeated_norms(self) -> None:
        """A batch norm's input that every shard has in full would be counted once for each."""
        is_repeated = (min(sizes) == max(sizes) > 0 for sizes in zip(*self._tracked.values()))
        if self._job.model.pools_norms and any(is_repeated):
            raise Refusal(
                f"{self._job.op}: a batch norm's input does not grow with the batch, so its "
                "running variance would count it once for each shard. Apply that layer outside "
                "parallel(x), or pass batch_norm='per_shard'."
            )

    def is_close(self, a: torch.Tensor, b: torch.Tensor, size: float = 0.0) -> bool:
        """Up to the rounding of values as large as theirs, or as `size`."""
        if a.shape != b.shape or not a.numel():
            return a.shape == b.shape
        a, b = a.detach(), b.detach().to(a.dtype)
        if not (a.is_floating_point() or a.is_complex()):
            # A choice, such as an argmax, may now and then turn on the last bit.
            return bool((a != b).sum() <= a.numel() // 10)
        eps = max(
            torch.finfo(d).eps
            for d in {a.dtype, *self._dtypes}
            if d.is_floating_point or d.is_complex
        )
        if self._job.device.type == "cuda" and eps > 1e-10:
            eps = max(eps, torch.finfo(torch.float16).eps)  # that of TensorFloat-32
        size = max(size, float(a.abs().nan_to_num(0, 0, 0).max())) + 0.01
        return bool(torch.isclose(a, b, 0.0, size * eps**0.5 / 3, equal_nan=True).all())


class Refusal(Exception):
    """What a trial has against the user's code."""


def tried(
    job: Pass,
    inputs: Inputs,
    key: Any,
    fn: Callable[[Any, Calls], Any],
    judge: Callable[[Trial, Case], Any],
) -> Any:
    """Collective: what `judge` last found for this way of calling, which `key` names.

    It is asked at the first calls and then now and again, and raises `Refusal` for a fault. Every
    rank runs `fn` at the first, so what that sets up, such as a GradScaler, exists on idle ranks.
    """
    model, uses = job.model, job.model.uses[key]
    is_due = key not in model.findings if job.is_one_shard else _is_due(uses)
    if is_due and job.rows and not job.is_alone:
        cases = _cases(job, inputs, uses)
        own = cases[job.mesh.rank :: job.mesh.num_ranks] or cases[:1]
        found = job.mesh.transport.together(
            lambda: [_judged(job, inputs, fn, judge, c) for c in own]
        )
        conclusive = [x for some in found for x in some if x is not None]
        model.findings[key] = conclusive[0] if conclusive else model.findings.get(key)
    model.uses[key] += len(job.rows) > 1
    return model.findings.get(key)


def _is_due(uses: int) -> bool:
    return uses < FIRST_CALLS or uses % EVERY == 0


def _judged(job: Pass, inputs: Inputs, fn: Any, judge: Any, case: Case) -> Any:
    trial = Trial(job, inputs, fn)
    try:
        if case.parts:
            found = judge(trial, case)
            trial.refuse_repeated_norms()
            return found
        trial.run(case.whole)
    except Refusal as refusal:
        raise RuntimeError(*refusal.args) from None
    except (MemoryError, torch.OutOfMemoryError):
        pass
    except Exception as error:
        # Any other fault of the code is raised by the real pass, with its shard.
        if [_runs(job, inputs, fn, x) for x in (case.whole, *case.parts)] == [False, True, True]:
            raise RuntimeError(
                f"{job.op}: the code runs on {case.rows[0]} rows and on {case.rows[1]}, but not on "
                f"their join ({error}). It must work for any number of rows. Compute what needs "
                "the whole batch from the outputs of parallel(x)."
            ) from error
    return None


def _runs(job: Pass, inputs: Inputs, fn: Any, piece: Piece) -> bool:
    try:
        Trial(job, inputs, fn).run(piece)
    except Exception:
        return False
    return True


def _cases(job: Pass, inputs: Inputs, uses: int) -> list[Case]:
    """Some neighbouring shards, which every rank gets. Later trials take other ones."""
    shards = list(job.rows)
    first = (uses if uses < FIRST_CALLS else FIRST_CALLS + uses // EVERY) * MOST_PAIRS
    first = min(first % max(len(shards) - 1, 1), max(len(shards) - 1 - MOST_PAIRS, 0))
    shards = shards[first : first + MOST_PAIRS + 1]
    own = [slot for slot in job.slots if slot.index in shards]
    offers = job.mesh.transport.together(
        lambda: [inputs.of_shard(slot, torch.device("cpu")) for slot in own]
    )
    pieces = list(zip((piece for offer in offers for piece in offer), map(job.rows.get, shards)))
    if len(pieces) == 1:
        return [Case(pieces[0][0], [], [])]
    return [_case(inputs, *left, *right) for left, right in pairwise(pieces)]


def _case(inputs: Inputs, left: Piece, m: Any, right: Piece, n: Any) -> Case:
    """Shards that were padded to different lengths have no join, so the first is cut in two."""
    with contextlib.suppress(ValueError):
        whole = {
            at: _join(left[at], right[at], axis or 0, m, n) for at, axis in inputs.axes.items()
        }
        return Case(whole, [left, right], [m, n])
    with contextlib.suppress(ValueError):
        parts = [
            {at: _cut(left[at], axis or 0, m, *span) for at, axis in inputs.axes.items()}
            for span in ((0, m // 2), (m // 2, m))
        ]
        return Case(left, parts if m > 1 else [], [m // 2, m - m // 2])
    return Case(left, [], [])


def _is_samples(x: Any, rows: int) -> bool:
    """Whether `x` is a list with an entry for each row, and not one of fields."""
    if not (isinstance(x, list | tuple) and len(x) == rows):
        return False
    return not all(getattr(field, "shape", ())[:1] == (rows,) for field in x)


def _join(a: Any, b: Any, axis: int, m: int, n: int) -> Any:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and a.ndim:
        x, y = a.movedim(axis, 0), b.movedim(axis, 0)
        if (len(x), len(y), x.shape[1:]) == (m, n, y.shape[1:]):
            return torch.cat([a, b], axis)
    elif _is_samples(a, m) and _is_samples(b, n):
        return a + b
    elif (ours := children(a, True)) and ours.keys() == (theirs := children(b, True) or {}).keys():
        return refilled(a, {key: _join(ours[key], theirs[key], 0, m, n) for key in ours})
    raise ValueError


def _cut(x: Any, axis: int, rows: int, start: int, stop: int) -> Any:
    if isinstance(x, torch.Tensor) and x.shape[axis : axis + 1] == (rows,):
        return x.narrow(axis, start, stop - start)
    if _is_samples(x, rows):
        return x[start:stop]
    if fields := children(x, True):
        return refilled(x, {key: _cut(own, 0, rows, start, stop) for key, own in fields.items()})
    raise ValueError
