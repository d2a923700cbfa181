"""Tries the user's code on two shards and on their join, to tell whether rows are independent.

A trial leaves no trace in the buffers or the generators, so when it runs changes no result.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from distkit.core.nests import Path, map_leaves
from distkit.engine.storage.sharded import Slot
from distkit.torch.cases import Case, Part, cases
from distkit.torch.comparing import version
from distkit.torch.compiling import uncompiled
from distkit.torch.gathering import moved
from distkit.torch.inputs import Inputs
from distkit.torch.passes import Pass
from distkit.torch.seeding import SHARD, borrowed_generators
from distkit.torch.steady import Steady
from distkit.torch.streams import mark_of

FIRST_CALLS, EVERY = 3, 100

Code = Callable[[Any, Steady, int], Any]  # takes the arguments, the mode and the number of rows
SUMMED = -1  # in place of a batch axis: the value is a sum over the rows


class Subject(NamedTuple):
    """The user's code, as a function that gives tensors by their paths."""

    code: Code
    axes: dict[Path, int | None]
    remedy: str


class Refusal(Exception):
    """What a trial has against the user's code."""


class Trial:
    """Runs code on the rows of one case.

    Attributes:
        turn: how many trials of this code came before.
        is_first_case: whether it is this rank's first, to which the longer tests are left.
        is_noisy: whether noise has kept a join from being compared with its parts.
        draws: stands for how much the latest run drew.
    """

    def __init__(self, job: Pass, inputs: Inputs, turn: int = 0, number: int = 0) -> None:
        self.job, self.inputs, self.turn, self._number = job, inputs, turn, number
        self.is_first_case = number < job.mesh.num_ranks
        self.has_drawn = self.is_noisy = False
        self.draws: Any = None
        self._statistics: list[Any] = []
        self._tracked: list[list[int]] = []
        # Those that the code computes in, which autocast may make coarser than its results.
        self._dtypes = {p.dtype for p in job.parameters.values()}

    def run(self, code: Code, part: Part, seed: int = 0, level: float | None = None) -> Any:
        try:
            with torch.no_grad():
                return self.call(code, part, seed, level)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            # It may take gradients itself, as for a penalty on them.
            with torch.enable_grad():
                return self.call(code, part, seed, level)

    def call(self, code: Code, part: Part, seed: int = 0, level: float | None = None) -> Any:
        """As `run`, with gradients if they are on."""
        job = self.job
        slot = Slot(job.mesh.devices[0], self.inputs.layout, min(job.rows), 0)
        arguments = self.inputs.filled(map_leaves(self._copy, part.piece, True), job.device)
        versions = [version(p) for p in job.parameters.values()]
        with borrowed_generators(job.device) as seeded, job.entered(slot, job.device):
            seeded(SHARD, self.turn, self._number, seed)
            start = mark_of(job.device)
            # The real pass gives the warnings that matter.
            with uncompiled(), warnings.catch_warnings(action="ignore"), job.buffers.lent() as own:
                calls = Steady(job, slot, own, self._statistics, level)
                result = code(arguments, calls, part.rows)
            self.draws = mark_of(job.device), calls.draws
        try:
            job.refuse_writes(calls, versions)
        except RuntimeError as error:
            raise Refusal(*error.args) from None
        self.has_drawn |= self.draws[0] != start
        self._dtypes |= calls.dtypes
        self._tracked.append(calls.tracked)
        return result

    def _copy(self, _: Path, x: Any) -> Any:
        is_tensor = isinstance(x, torch.Tensor)
        return x.to(self.job.device, copy=True) if is_tensor else moved(x, self.job.device)

    def refuse_repeated_norms(self) -> None:
        """A batch norm's input that every shard has in full would be counted once for each."""
        is_repeated = (min(sizes) == max(sizes) > 0 for sizes in zip(*self._tracked))
        if self.job.model.pools_norms and any(is_repeated):
            raise Refusal(
                f"{self.job.op}: a batch norm's input does not grow with the batch, so its "
                "running variance would count it once for each shard. Apply that layer outside "
                "parallel(x), or pass batch_norm='per_shard'."
            )

    def tolerance(self, *dtypes: torch.dtype) -> float:
        """The share of a result that may be rounding."""
        inexact = (d for d in {*dtypes, *self._dtypes} if d.is_floating_point or d.is_complex)
        eps = max(torch.finfo(d).eps for d in (torch.float64, *inexact))
        if self.job.device.type == "cuda" and eps > 1e-10:
            eps = max(eps, torch.finfo(torch.float16).eps)  # that of TensorFloat-32
        return float(eps**0.5 / 3)

    def is_close(self, a: torch.Tensor, b: torch.Tensor, size: float = 0.0) -> bool:
        """Up to the rounding of values as large as theirs, or as `size`."""
        if a.shape != b.shape or not a.numel():
            return a.shape == b.shape
        a, b = a.detach(), b.detach().to(a.dtype)
        if not (a.is_floating_point() or a.is_complex()):
            # A choice, such as an argmax, may now and then turn on the last bit.
            return bool((a != b).sum() <= a.numel() // 10)
        size = max(size, float(a.abs().nan_to_num(0, 0, 0).max())) + 0.01
        return bool(torch.isclose(a, b, 0.0, size * self.tolerance(a.dtype), equal_nan=True).all())


def tried(
    job: Pass, inputs: Inputs, key: Any, code: Code, judge: Callable[[Trial, Case], Any]
) -> Any:
    """Collective: what `judge` last found for this way of calling, which `key` names.

    It is asked at the first calls and then now and again, and raises `Refusal` for a fault. Every
    rank runs `code` at the first, so what that sets up, such as a GradScaler, exists on idle ranks.
    """
    model, uses = job.model, job.model.uses[key]
    is_due = key not in model.findings if job.is_one_shard else _is_due(uses)
    if is_due and job.rows and not job.is_alone:
        turn = uses if uses < FIRST_CALLS else FIRST_CALLS + uses // EVERY
        every = list(enumerate(cases(job, inputs, turn)))
        own = every[job.mesh.rank :: job.mesh.num_ranks] or every[:1]
        found = job.mesh.transport.together(
            lambda: [_judged(Trial(job, inputs, turn, i), code, judge, case) for i, case in own]
        )
        conclusive = [x for some in found for x in some if x is not None]
        model.findings[key] = conclusive[0] if conclusive else model.findings.get(key)
    model.uses[key] += len(job.rows) > 1
    return model.findings.get(key)


def _is_due(uses: int) -> bool:
    return uses < FIRST_CALLS or uses % EVERY == 0


def _judged(trial: Trial, code: Code, judge: Any, case: Case) -> Any:
    try:
        if case.parts:
            return judge(trial, case)
        trial.run(code, case.whole)
    except Refusal as refusal:
        raise RuntimeError(_scripted_norm(trial.job) or str(refusal)) from None
    except (MemoryError, torch.OutOfMemoryError):
        pass
    except Exception as error:
        # Any other fault of the code is raised by the real pass, with its shard.
        if [_runs(trial, code, part) for part in case.all()] == [False, True, True]:
            left, right = case.parts
            raise RuntimeError(
                f"{trial.job.op}: the code runs on {left.rows} rows and on {right.rows}, but not "
                f"on their join ({error}). It must work for any number of rows. Compute what "
                "needs the whole batch from the outputs of parallel(x)."
            ) from error
    return None


def _scripted_norm(job: Pass) -> str | None:
    """It looks like any other code that mixes rows, but has another remedy."""
    for name, module in job.modules.items():
        is_scripted = isinstance(module, torch.jit.ScriptModule)
        if is_scripted and "BatchNorm" in module.original_name and module.training:
            return (
                f"{job.op}: the batch norm {name or 'that is the model'} is in TorchScript, where "
                "distkit cannot give it the whole batch's statistics. Train the plain model and "
                "script it afterwards, or call that layer's eval()."
            )
    return None


def _runs(like: Trial, code: Code, part: Part) -> bool:
    try:
        Trial(like.job, like.inputs).run(code, part)
    except Exception:
        return False
    return True


def on_any(choices: Any, test: Callable[[Any], None]) -> None:
    """Run `test` on the first of `choices` for which the user's code does not fail."""
    for choice in choices:
        try:
            return test(choice)
        except (Refusal, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:
            continue
    return None
