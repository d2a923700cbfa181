"""`reduce_shards`: the user's own function on each shard, and the total of its results."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices import blas
from distkit.core.devices.arrays import read_only
from distkit.core.devices.base import Device
from distkit.core.devices.dtypes import INEXACT
from distkit.core.devices.foreign import (
    exported,
    imported,
    library_of,
    torch_single_threaded,
    tracked_by_torch,
    weakly_typed,
)
from distkit.core.layout.layouts import replicated
from distkit.core.mesh import Mesh
from distkit.core.nests import Path, hollow, leaves, map_leaves, spelled
from distkit.core.profiling.recorder import timed
from distkit.engine.storage.sharded import Slot, accumulator, slots
from distkit.engine.toolkit.arguments import checked_dtype
from distkit.engine.toolkit.calls import note, refuse_inside_shard
from distkit.engine.toolkit.intake import unmasked
from distkit.training.shards import Arguments, within_shard
from distkit.training.totals import Terms, Totals

_OP = "reduce_shards"
_COMBINE = {"sum": "add", "min": "minimum", "max": "maximum"}
_STRONG = "strong"  # with a name: some shard gave that JAX array a dtype that is not weak


class _Kind(NamedTuple):
    """What one leaf of a result is, so that its total can be the same."""

    name: str
    library: str  # or "scalar" for NumPy's, "number" for Python's, or "None"
    dtype: str = ""
    device: str = ""  # PyTorch's type of device

    def __str__(self) -> str:
        return f"{self.name} as {' '.join(filter(None, self[1:]))}"


@timed
def reduce_shards(fn: Callable[..., Any], *tensors: Any, op: str = "sum") -> Any:
    """Call `fn` on each non-empty shard of the aligned `tensors`, and combine its results.

    `fn` gets NumPy or CuPy arrays, nested as `tensors` are, and may neither write to them nor call
    distkit. It returns numbers, or arrays of NumPy, CuPy, PyTorch or JAX, alone or nested in dicts,
    lists, tuples and dataclasses. Every rank gets their total in the same structure and types. If
    all shards are empty, `fn` gets one empty shard.

    The total has no gradient. So floats are refused if one of `tensors` needs a gradient, and so
    is a PyTorch result that needs one: `detach` them, or use `no_grad`.

    Args:
        op: "sum", "min" or "max", taken over the shards in their fixed order.

    >>> reduce_shards(lambda x: {"rows": len(x), "sum": x.sum()}, dk.arange(5, split=0))
    {'rows': 5, 'sum': np.int64(10)}
    """
    refuse_inside_shard(_OP)
    arguments = Arguments(_OP, tensors)
    mesh = arguments.mesh
    if arguments.layout:
        note(mesh, _OP, tensors=arguments.tensors, operation=op)
    if op not in _COMBINE:
        raise ValueError(f"{_OP}: op must be one of {', '.join(_COMBINE)}, not {op!r}")
    if not tensors:
        raise ValueError(f"{_OP}: needs at least one tensor")
    arguments.align()
    job = _Job(fn, arguments, op)
    # Either the bits are pinned, or the devices are the threads.
    with contextlib.ExitStack() as held:
        if job.is_single_threaded:
            held.enter_context(blas.SingleThreaded())
            held.enter_context(torch_single_threaded())
        if not arguments.layout:
            (slot,) = slots(mesh, replicated(()))
            return job.rebuilt(slot.device.call(job.terms, slot))
        totals = Totals(_OP, mesh, len(job.counts), _COMBINE[op]).run(job.terms)
    job.share_containers()
    return job.rebuilt(totals)


class _Job:
    """Takes results apart into terms, and puts the totals together again.

    Beside a term for each leaf there is a count under the set of the leaves' kinds, which tells
    every rank what the leaves were, and whether all shards agreed.
    """

    def __init__(self, fn: Callable[..., Any], arguments: Arguments, op: str) -> None:
        self.fn, self.arguments, self.op = fn, arguments, op
        self.mesh: Mesh = arguments.mesh
        self.counts = arguments.layout.spans.counts if arguments.layout else (1,)
        self.is_single_threaded = self.mesh.is_pinned or len(self.mesh.devices) > 1
        self.containers: Any = None

    def _runs(self, shard: int) -> bool:
        return bool(self.counts[shard]) or (shard == 0 and not any(self.counts))

    def terms(self, slot: Slot) -> Terms:
        if not self._runs(slot.index):
            return {}
        given = self.arguments.of_shard(slot, lambda array: read_only(slot.device.put(array)))
        # PyTorch keeps a count of threads for each thread that calls it.
        limit = torch_single_threaded() if self.is_single_threaded else contextlib.nullcontext()
        with within_shard(_OP, slot), limit:
            result = self.fn(*given)
        self.containers = hollow(result, sequences=True)
        terms: Terms = {}
        kinds = []
        for path, leaf in leaves(result, sequences=True).items():
            kind, term = self._term(spelled("result", path), leaf, slot.device)
            kinds.append(kind)
            if term is not None:
                terms[kind.name] = term
            if kind.library == "jax" and not leaf.weak_type:
                terms[_STRONG, kind.name] = 1
        return terms | {frozenset(kinds): 1}

    def _term(self, name: str, leaf: Any, device: Device) -> tuple[_Kind, Any]:
        library = "scalar" if isinstance(leaf, np.generic) else library_of(leaf)
        if leaf is None:
            return _Kind(name, "None"), None
        if not library and isinstance(leaf, int | float | complex):
            self._require_order(name, isinstance(leaf, complex))
            if self.op == "sum" and isinstance(leaf, bool):
                leaf = int(leaf)
            return _Kind(name, "number"), leaf
        if not library:
            raise TypeError(
                f"{_OP}: {name} is of type {type(leaf).__name__}; fn must return numbers and "
                "arrays, alone or in dicts, lists, tuples and dataclasses"
            )
        if tracked_by_torch(leaf):
            raise RuntimeError(
                f"{_OP}: {name} needs a gradient, which its total would not have. Return its "
                "detach(), use torch.no_grad(), or train with dk.torch.DataParallel."
            )
        array = imported(unmasked(leaf) if library == "numpy" else leaf, device)
        dtype = checked_dtype(array.dtype)
        self._require_order(name, dtype.kind == "c")
        if dtype.kind == "b" and self.op == "sum":
            dtype = np.dtype(np.int64)  # a count, as in np.sum
        kind = _Kind(name, library, dtype.name, leaf.device.type if library == "torch" else "")
        # A copy, since `fn` may return its argument, or use one buffer for every shard.
        return kind, device.clone(array, accumulator(dtype))

    def _require_order(self, name: str, is_complex: bool) -> None:
        if is_complex and self.op != "sum":
            raise TypeError(f"{_OP}: {name} is complex, so it has no {self.op}")

    def share_containers(self) -> None:
        """A rank without a result learns its structure from the first rank with one."""
        mesh, count = self.mesh, len(self.counts)
        held = (mesh.placement.shards_of(rank, count) for rank in range(mesh.num_ranks))
        ran = [any(map(self._runs, shards)) for shards in held]
        if not all(ran):
            first = ran.index(True)
            sent = mesh.transport.together(lambda: self._pickled() if mesh.rank == first else b"")
            self.containers = self.containers if ran[mesh.rank] else pickle.loads(sent[first])

    def _pickled(self) -> bytes:
        try:
            return pickle.dumps(self.containers)
        except (pickle.PicklingError, AttributeError) as error:
            raise TypeError(
                f"{_OP}: the result's containers cannot be sent to a rank without a shard; "
                f"define their classes at the top level of a module ({error})"
            ) from None

    def rebuilt(self, totals: Terms) -> Any:
        first, *others = (name for name in totals if isinstance(name, frozenset))
        if others:
            differing = "; ".join(sorted(map(str, first ^ others[0])))
            raise ValueError(
                f"{_OP}: fn must return one structure with the same types for every shard, but "
                f"only some shards have {differing}"
            )
        kinds = {kind.name: kind for kind in first}
        if any(map(_is_inexact, totals.values())):
            self.arguments.refuse_gradients()

        def total(path: Path, _: Any) -> Any:
            name = spelled("result", path)
            value = _as_kind(totals.pop(name, None), kinds[name], self.mesh.devices[0])
            is_weak = kinds[name].library == "jax" and (_STRONG, name) not in totals
            return weakly_typed(value) if is_weak else value

        return map_leaves(total, self.containers, sequences=True)


def _is_inexact(total: Any) -> bool:
    return total.dtype.kind in INEXACT if hasattr(total, "dtype") else not isinstance(total, int)


def _as_kind(total: Any, kind: _Kind, device: Device) -> Any:
    if not kind.dtype:
        return total
    if total.dtype != (dtype := checked_dtype(kind.dtype)):
        total = device.clone(total, dtype)
    if kind.library == "scalar":
        return exported(total, "numpy")[()]
    return exported(total, kind.library, str(device) if device.kind == kind.device else kind.device)
