"""Trying a function of `map_shards` across the seams between shards.

A function that reads no further than its halo gives a row the same value wherever the array is cut.
So it runs once more for each seam, on a few rows with the seam in their middle.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.arrays import to_host
from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT, float_limits
from distkit.core.layout.layouts import Layout, split_layout, with_length
from distkit.core.layout.spans import spans_between
from distkit.core.transports.carriers.host import chunks
from distkit.engine.storage.letters import from_all
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.tape import no_grad
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.intake import unmasked
from distkit.engine.toolkit.movement import relayout
from distkit.ops.interop.halos import Job

ROWS = 16  # compared on each side of a seam; the trial sees as many again, and the halo
_FEW_BYTES = 1 << 18  # rows of this size in all may be more than a shard's own


class _Finding(NamedTuple):
    """The largest difference at one seam."""

    excess: float  # over what the rounding of these rows explains; 0 if they agree
    precision: float  # the relative error of one rounding
    row: int
    values: tuple[Any, Any]  # from the shard, and from the trial
    is_telling: bool  # flat rows would agree under most functions


def try_across_seams(
    fn: Callable[..., Any], job: Job, values: Sequence[Any], result: Sharded
) -> bool:
    """Raise on every rank if `result` depends on the cuts. Returns whether that could show."""
    rows, axis = _rows_for(job), result.layout.split
    trial = Job(job.mesh, _around_seams(job.layout, rows), job.halo + rows, bool(job.wrap))
    assert axis is not None and job.axis is not None
    with no_grad(), np.errstate(all="ignore"):
        got = relayout(Tensor(result), trial.layout.reshaped(result.layout.shape, axis))
        operands = [x._data if type(x) is Tensor else x for x in map(trial.extended, values)]

        def kernel(slot: Slot, own: Array, *blocks: Any) -> _Finding | None:
            shape = with_length(own.shape, axis, trial.reach.count(slot.index))
            again = _attempt(fn, blocks, shape)
            if again is None or not own.size:
                return None
            again = again[trial.own_rows(slot, axis)]
            return _compare(to_host(own), again, axis, slot.start, coarse)

        inputs = [x._data for x in values if type(x) is Tensor]
        coarse = max(_precision(data.dtype) for data in [result, *inputs])
        own = list(filter(None, trial.each(kernel, got._data, *operands)))
        findings = from_all(job.mesh, job.layout, own)
        if faults := [it for it in findings if it.excess]:
            # An FFT or a running sum spreads the rounding of a shard's largest value over it all.
            largest = max(job.mesh.transport.share(_largest([result, *inputs])))
            faults = [it for it in faults if it.excess > 16 * it.precision * largest]
    if faults:
        raise _refusal(max(faults, key=lambda it: it.excess), job.halo)
    return any(it.is_telling for it in findings)


def _rows_for(job: Job) -> int:
    """Where rows are large, so few that a trial holds no more than a shard does."""
    layout = job.layout
    assert job.axis is not None
    row_bytes = 8 * layout.size // layout.shape[job.axis]
    return min(ROWS, max(1, max(layout.spans.counts) // 4, _FEW_BYTES // row_bytes))


def _around_seams(layout: Layout, rows: int) -> Layout:
    """For each shard, the rows around its start. The first's show a function that wraps round."""
    assert layout.split is not None
    (starts, stops), length = layout.spans.bounds, layout.shape[layout.split]
    reach = np.where(stops > starts, rows, 0)
    spans = spans_between(np.maximum(starts - reach, 0), np.minimum(starts + reach, length))
    return split_layout(layout.shape, layout.split, spans)


def _attempt(fn: Callable[..., Any], blocks: Sequence[Any], shape: Any) -> np.ndarray | None:
    """None if `fn` cannot take these rows: a correct one may need more, or a multiple of some."""
    try:
        result = np.asarray(to_host(unmasked(fn(*blocks))))
    except Exception:
        return None
    return result if result.shape == shape and result.dtype.kind in "biufcV" else None


def _precision(dtype: np.dtype) -> float:
    return float(float_limits(dtype).eps) if dtype.kind in INEXACT else 0.0


def _compare(got: np.ndarray, again: np.ndarray, axis: int, start: int, coarse: float) -> _Finding:
    differs = (got != again) & ((got == got) | (again == again))  # NaNs agree
    excess, precision = differs.astype(float), 0.0
    if got.dtype.kind in INEXACT:
        a, b = (x.astype(complex if "c" in x.dtype.kind else float) for x in (got, again))
        # A function may compute in single precision, and hand back doubles.
        is_single = np.array_equal(a, a.astype(np.complex64), equal_nan=True)
        precision = max(coarse, _precision(np.dtype(np.float32)) * is_single)
        allowed = max(precision ** (2 / 3), 1e-8) * max(_magnitude(a), _magnitude(b))
        gaps = np.nan_to_num(abs(a - b), nan=math.inf, posinf=math.inf)
        excess = np.where(differs, np.maximum(gaps - allowed, 0), 0)
    worst = np.unravel_index(excess.argmax(), got.shape)
    is_telling = bool((got != got.take([0], axis))[got == got].any())
    pair = got[worst].item(), again[worst].item()
    return _Finding(float(excess[worst]), precision, start + int(worst[axis]), pair, is_telling)


def _magnitude(array: np.ndarray) -> float:
    """Of the largest finite element."""
    sizes = abs(array.astype(complex if array.dtype.kind == "c" else float))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _largest(arrays: Sequence[Sharded]) -> float:
    blocks = (block for data in arrays if data.layout.split is not None for block in data.blocks)
    return max((_magnitude(to_host(part)) for it in blocks for part in chunks(it)), default=0)


def _refusal(fault: _Finding, halo: int) -> ValueError:
    return ValueError(
        f"map_shards: the result depends on where the shards are cut: row {fault.row} has "
        f"{fault.values[0]} from its shard, but {fault.values[1]} from rows across the seam. If "
        f"fn reads more than halo={halo} neighbouring rows, raise halo, and pass periodic=True if "
        "it wraps round. If it draws random numbers, draw them with distkit and pass them in. If "
        "it needs the whole axis, as labelling or sorting does, split another axis or call it on "
        "x.numpy(). If results per shard are meant, pass per_shard=True."
    )
