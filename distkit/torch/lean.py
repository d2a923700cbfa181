"""`parallel.backward`: each shard has a loss of its own, and no output travels."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from distkit.core.nests import hollow, leaves, map_leaves, spelled
from distkit.engine.storage.sharded import Slot
from distkit.torch.calls import Calls
from distkit.torch.gathering import moved
from distkit.torch.gradients import Gradients, Used, deliver
from distkit.torch.inputs import Inputs
from distkit.torch.means import Means, factors
from distkit.torch.passes import Model, Pass
from distkit.torch.sums import ordered_sum, summed_as
from distkit.torch.trials import Case, Refusal, Trial, tried

OP = "DataParallel.backward"
_POOLED, _PER_SAMPLE = "pooled", "per sample"  # what a trial finds that the built-in means are over


class _Report(NamedTuple):
    loss: float  # weighted
    aux: Any
    used: Used
    denominators: list[float]
    is_one_mean: bool


class Step:
    """One call of `backward`."""

    def __init__(
        self,
        model: Model,
        loss_fn: Callable[..., Any],
        inputs: Inputs,
        is_mean: bool,
        has_aux: bool,
    ) -> None:
        self.loss_fn, self.inputs, self.is_mean, self.has_aux = loss_fn, inputs, is_mean, has_aux
        self.job = job = Pass(OP, model, inputs.mesh, inputs.layout)
        first = next(iter(job.parameters.values()), torch.empty(0))
        self.dtype = summed_as(first.dtype.to_real())
        self._factors: Sequence[float] = ()

    def run(self) -> Any:
        job = self.job
        job.compare_weights()
        key = _identity(self.loss_fn), self.is_mean, job.modes()
        self._pools = tried(job, self.inputs, key, self._tried, self._judge) != _PER_SAMPLE
        self._draw = job.mesh.generator._next_draw()
        reports, gradients, scale = self._passes()
        totals = gradients.totals((report.used for report in reports.values()), scale)
        aux = self._summed_aux(reports)
        job.commit()
        job.model.weights.expect_change()
        deliver(job.trained, totals)
        loss = ordered_sum({i: report.loss for i, report in reports.items()}, len(job.counts))
        if loss is None:
            loss = math.nan if self.is_mean else 0.0
        elif self._has_empty_mean(reports):
            loss = math.nan
        loss = torch.tensor(loss * scale, dtype=self.dtype, device=job.device)
        return (loss, aux) if self.has_aux else loss

    def _passes(self) -> tuple[dict[int, _Report], Gradients, float]:
        """A shard cannot know a mean's denominator without holding on to its graph.

        So a loss that is one mean is weighted by its own, and the total is scaled. Any other is
        computed again, if the denominators turn out not to follow the rows.
        """
        rows = self.job.rows
        reports, gradients = self._pass({}, self._pools and self.is_mean)
        denominators = {shard: report.denominators for shard, report in reports.items()}
        scaled = [report.is_one_mean for report in reports.values()]
        if scaled and all(scaled):
            total = math.fsum(own[0] for own in denominators.values())
            return reports, gradients, sum(rows.values()) / total if total else 1.0
        needed = factors(denominators, rows) if self._pools else {}
        if needed or any(scaled):
            gradients.courier.finish(())
            del gradients
            reports, gradients = self._pass(needed, False)
        return reports, gradients, 1.0

    def _has_empty_mean(self, reports: dict[int, _Report]) -> bool:
        columns = zip(*(report.denominators for report in reports.values()))
        return self._pools and any(not any(column) for column in columns)

    def _pass(self, needed: Any, may_scale: bool) -> tuple[dict[int, _Report], Gradients]:
        job = self.job
        gradients = Gradients(job.mesh, job.counts, job.trained)
        work = functools.partial(self._shard, gradients, needed, may_scale)
        with gradients.diverted(job.leaves):
            return job.run(work, self._draw, gradients.courier.poll), gradients

    def _shard(
        self, gradients: Gradients, needed: Any, may_scale: bool, slot: Slot, calls: Calls
    ) -> _Report:
        job, device = self.job, self.job.device_of(slot)
        calls.take_rows(piece := self.inputs.of_shard(slot, device))
        arguments = self.inputs.filled(piece, device)
        means = Means(needed.get(slot.index, ()))
        calls.means = means if self._pools else None
        with job.catching(gradients, slot) as catch, torch.enable_grad():
            loss, aux = self._loss(arguments, calls)
            calls.refuse_others_rows([loss])
            means.close()
            is_one_mean = may_scale and means.is_all_of(loss)
            share = means.denominators[0] if is_one_mean else job.rows[slot.index]
            weight = share / sum(job.counts) if self.is_mean else 1.0
            if loss.requires_grad:
                calls.inspect_graph([loss])
                # A weight that was rounded to a half-precision loss would bias the mean.
                job.backward(calls, catch, [loss.to(self.dtype) * weight], None)
        return _Report(loss.item() * weight, aux, catch.used, means.denominators, is_one_mean)

    def _loss(self, arguments: Any, calls: Calls) -> tuple[torch.Tensor, Any]:
        with calls:
            result = self.loss_fn(*arguments)
        if not self.has_aux:
            return _checked(result), None
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"{OP}: with has_aux=True, loss_fn must return a pair: loss and extras")
        for path, x in leaves(result[1], sequences=True).items():
            if not (x is None or isinstance(x, int | float) or hasattr(x, "shape")):
                raise TypeError(
                    f"{OP}: {spelled('aux', path)} is a {type(x).__name__}, which cannot be summed"
                )
        return _checked(result[0]), moved(result[1], "cpu")

    def _summed_aux(self, reports: dict[int, _Report]) -> Any:
        if not (self.has_aux and reports):
            return None
        found = {shard: leaves(report.aux, sequences=True) for shard, report in reports.items()}
        forms = [{at: getattr(x, "shape", ()) for at, x in own.items()} for own in found.values()]
        if any(form != forms[0] for form in forms):
            raise ValueError(f"{OP}: the extras must have one structure and shape in all shards")

        def total(path: Any, _: Any) -> Any:
            terms = {shard: _addable(own[path]) for shard, own in found.items()}
            return ordered_sum(terms, len(self.job.counts))

        containers = hollow(reports[min(reports)].aux, sequences=True)
        return moved(map_leaves(total, containers, sequences=True), self.job.device)

    def _tried(self, arguments: Any, calls: Calls) -> tuple[torch.Tensor, list[float]]:
        calls.means = means = Means(self._factors)
        loss, _ = self._loss(arguments, calls)
        return loss.detach().reshape(()), means.denominators

    def _judge(self, trial: Trial, case: Case) -> str | None:
        whole, denominators = trial.run(case.whole)
        parts = [trial.run(part) for part in case.parts]
        is_pooled = all(len(own) == len(denominators) for _, own in parts)
        needed = factors(dict(enumerate(own for _, own in parts)), dict(enumerate(case.rows)))
        losses = [loss for loss, _ in parts]
        for number, own in needed.items() if is_pooled else ():
            self._factors = own
            losses[number] = trial.run(case.parts[number])[0]
        self._factors = ()
        weights = [n / sum(case.rows) if self.is_mean else 1.0 for n in case.rows]
        combined = sum(loss.double() * weight for loss, weight in zip(losses, weights))
        size = max(abs(float(loss.nan_to_num(0, 0, 0))) for loss in losses)
        if trial.is_close(whole, combined, size) or not whole.isfinite():
            return _POOLED if is_pooled else _PER_SAMPLE
        if not trial.is_close(whole, trial.run(case.whole, seed=1)[0], size):
            return None  # it is random, so nothing can be said
        kind = "mean" if self.is_mean else "sum"
        raise Refusal(
            f"{OP}: the loss is no {kind} over samples: it is {float(whole):.6g} for "
            f"{sum(case.rows)} rows, but {float(combined):.6g} from their two parts. A loss that "
            "compares samples, or a masked mean, needs the whole batch: compute it from the "
            f"outputs of parallel(x). Or see whether reduction={kind!r} is meant."
        )


def _identity(fn: Any) -> Any:
    """The same for a function that each step makes anew. Wrappers do not tell functions apart."""
    fn = inspect.unwrap(fn)
    if isinstance(fn, functools.partial):
        given = fn.func, *fn.args, *fn.keywords.values()
        return tuple(_identity(part) for part in given if callable(part))
    return getattr(fn, "__code__", type(fn))


def _addable(x: Any) -> Any:
    """Booleans are counted."""
    if isinstance(x, torch.Tensor):
        return x.to(summed_as(x.dtype)) if x.is_floating_point() or x.is_complex() else x.long()
    return x if x is None else x + 0


def _checked(loss: Any) -> torch.Tensor:
    if isinstance(loss, int | float):
        return torch.tensor(loss, dtype=torch.float64)
    if not isinstance(loss, torch.Tensor):
        raise TypeError(f"{OP}: loss_fn must return a tensor, not {type(loss).__name__}")
    if loss.numel() != 1 or loss.is_complex():
        raise ValueError(
            f"{OP}: loss_fn must return one real number, not {loss.dtype} of shape "
            f"{tuple(loss.shape)}; take its mean, or its sum with reduction='sum'"
        )
    return loss
