"""Measurements per label. Each is a sum over shards, with one number for each label asked for."""

import functools
import math
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.layout.layouts import replicated
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Operand
from distkit.engine.toolkit.broadcasting import broadcast_layout, spread
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, as_tensors, cast
from distkit.ops.images.neighbours import image_op
from distkit.ops.reductions.scattering import added_at, combined_at


class _Groups:
    """The flat `values`, each with the number of its group. The last group was not asked for."""

    def __init__(self, input: Any, labels: Any, index: Any) -> None:
        x, marks = as_tensors(input, 1 if labels is None else labels)
        layout = broadcast_layout([x._data.layout, marks._data.layout])
        self.shape = layout.shape
        self.values, marks = (spread(each, layout).ravel() for each in (x, marks.detach()))
        if labels is None or index is None:
            marks, index = cast(marks > 0, np.dtype(np.int8)), 1
        index = as_tensor(index).numpy()
        wanted, places = np.unique(index.ravel(), return_inverse=True)
        self.count, self.places = len(wanted), places.reshape(index.shape)
        table = as_tensor(np.append(wanted, wanted[-1] if self.count else 0), x.mesh)
        nearest = dk.searchsorted(table[:-1], marks)
        self.groups = dk.where(table[nearest] == marks, nearest, self.count)
        self._layout = replicated((self.count + 1,))

    def asked(self, found: Tensor) -> Tensor:
        """A number for each group, in the order and shape of the index."""
        return found[self.places]

    def sums(self, terms: Tensor) -> Tensor:
        return added_at(
            self._layout, [self.groups], cast(terms, np.result_type(terms.dtype, float))
        )

    @functools.cached_property
    def sizes(self) -> Tensor:
        return dk.bincount(self.groups, minlength=self.count + 1)

    def means(self, terms: Tensor) -> Tensor:
        return dk.where(self.sizes > 0, self.sums(terms) / dk.maximum(self.sizes, 1), np.nan)

    def steps(self) -> Tensor:
        """Each value's position in the flat array."""
        return dk.cumsum(dk.ones_like(self.groups)) - 1

    def extreme(self, name: str) -> tuple[Tensor, Any]:
        """The values that the ufunc `name` chooses, and where they first occur; 0 if absent."""
        values = self.values.detach()
        best = combined_at(name, self._layout, [self.groups], values)[self.groups]
        wins = (values == best) | ((values != values) & (best != best))
        firsts = combined_at(
            "minimum", self._layout, [self.groups], dk.where(wins, self.steps(), values.size)
        )
        firsts = dk.where(self.sizes > 0, firsts, 0)
        found = dk.where(self.sizes > 0, dk.gather(self.values[firsts]), values.dtype.type(0))
        places = np.unravel_index(self.asked(firsts).numpy(), self.shape)
        return self.asked(found), _tuples(np.stack(places, -1))


def _tuples(points: np.ndarray) -> Any:
    """SciPy's form for coordinates: a tuple, or a list of them."""
    rows = [tuple(row) for row in points.reshape(-1, points.shape[-1]).tolist()]
    return rows[0] if points.ndim == 1 else rows


@op(namespace="ndimage", aliases=["sum"], numpy=(), step=False)
def sum_labels(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The sum for each label in `index`. Without `index`, all labels above 0 count as one."""
    groups = _Groups(input, labels, index)
    return groups.asked(groups.sums(groups.values))


@image_op
def mean(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The mean for each label; NaN if it is absent."""
    groups = _Groups(input, labels, index)
    return groups.asked(groups.means(groups.values))


@image_op
def variance(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The variance for each label."""
    groups = _Groups(input, labels, index)
    gaps = groups.values - groups.means(groups.values)[groups.groups]
    return groups.asked(groups.means(abs(gaps) ** 2))


@image_op
def standard_deviation(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The square root of `variance`."""
    return dk.sqrt(variance(input, labels, index))


@image_op
def minimum(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The least value for each label; 0 if it is absent."""
    return _Groups(input, labels, index).extreme("fmin")[0]


@image_op
def minimum_position(input: Operand, labels: Any = None, index: Any = None) -> Any:
    """Where each label first has its least value: a tuple, or a list of them."""
    return _Groups(input, labels, index).extreme("fmin")[1]


@image_op
def maximum(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The greatest value for each label; 0 if it is absent."""
    return _Groups(input, labels, index).extreme("maximum")[0]


@image_op
def maximum_position(input: Operand, labels: Any = None, index: Any = None) -> Any:
    """Where each label first has its greatest value: a tuple, or a list of them."""
    return _Groups(input, labels, index).extreme("maximum")[1]


@image_op
def extrema(input: Operand, labels: Any = None, index: Any = None) -> Any:
    """The minima, the maxima, and the positions of each."""
    groups = _Groups(input, labels, index)
    (low, low_at), (high, high_at) = groups.extreme("fmin"), groups.extreme("maximum")
    return low, high, low_at, high_at


@image_op
def median(input: Operand, labels: Any = None, index: Any = None) -> Tensor:
    """The median for each label; NaN if it is absent."""
    groups = _Groups(input, labels, index)
    order = dk.argsort(groups.values.detach())
    order = order[dk.argsort(groups.groups[order])]
    firsts = dk.cumsum(groups.sizes) - groups.sizes
    middles = dk.stack([firsts + (groups.sizes - 1) // 2, firsts + groups.sizes // 2])
    pairs = dk.gather(groups.values[order[dk.clip(middles, 0, len(order) - 1)]])
    return groups.asked(dk.where(groups.sizes > 0, pairs.mean(0), np.nan))


@image_op
def center_of_mass(input: Operand, labels: Any = None, index: Any = None) -> Any:
    """Each label's mean position, weighted by `input`: a tuple, or a list of them."""
    groups = _Groups(input, labels, index)
    values, steps, shape = groups.values.detach(), groups.steps(), groups.shape
    places = (steps // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))
    moments = np.stack(
        [groups.asked(groups.sums(values * cast(p, np.dtype(float)))).numpy() for p in places], -1
    )
    return _tuples(moments / groups.asked(groups.sums(values)).numpy()[..., None])


@image_op
def histogram(
    input: Operand, min: float, max: float, bins: int, labels: Any = None, index: Any = None
) -> Tensor:
    """The counts in `bins` equal bins for each label, as the rows of one tensor."""
    groups = _Groups(input, labels, index)
    values, edges = groups.values.detach(), np.linspace(min, max, bins + 1)
    cells = groups.groups * bins + dk.searchsorted(edges[1:-1], values, side="right")
    cells = dk.where((values >= min) & (values <= max), cells, groups.count * bins)
    return groups.asked(dk.bincount(cells, minlength=(groups.count + 1) * bins).reshape(-1, bins))
