"""Cholesky, LU and substitution for one large split matrix, panel by panel; values only.

Right-hand sides are held as rows, and so are the columns of a matrix for LU. In that form the
update of a later panel is the same step as a forward substitution.
"""

import importlib
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

import distkit as dk
from distkit.core.devices.arrays import to_host
from distkit.core.devices.base import Array
from distkit.core.devices.dense import pivoted_lu, substituted, subtract_product
from distkit.core.layout.layouts import balanced, replicated
from distkit.engine.storage.blockwise import transposed
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Sharded, Slot, copied, per_block
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.linalg import panels
from distkit.ops.linalg.panels import Columns, Panels


class Triangle(NamedTuple):
    lower: bool
    unit: bool = False  # the diagonal is taken for ones


class _Step(NamedTuple):
    """One panel's part in a substitution."""

    rows: range
    triangle: Triangle
    by_rows: bool = False  # the panel has the matrix's rows, and not its columns
    swaps: np.ndarray | None = None  # which unknowns go first to which places

    def columns(self, order: int) -> slice:
        """The part of the panel that lies in the triangle."""
        reaches_end = self.triangle.lower != self.by_rows
        return slice(self.rows.start, order) if reaches_end else slice(0, self.rows.stop)

    def apply(self, slot: Slot, part: Array, x: Array) -> None:
        """With those `columns` of the panel, on the right-hand sides in the rows of `x`."""
        if not x.size:
            return
        if self.swaps is not None and self.swaps.size:
            sources, targets = slot.device.put(self.swaps)
            x[:, targets] = x[:, sources]
        columns, width = self.columns(x.shape[1]), len(self.rows)
        own, rest = slice(width), slice(width, None)
        if self.triangle.lower == self.by_rows:
            own, rest = slice(-width, None), slice(-width)
        x, square = x[:, columns], part[:, own]
        if self.by_rows:
            subtract_product(x[:, own], x[:, rest], part[:, rest], transposed=True)
        x[:, own] = substituted(square if self.by_rows else square.T, x[:, own].T, *self.triangle).T
        if not self.by_rows:
            subtract_product(x[:, rest], x[:, own], part[:, rest])


def _dealt(a: Tensor, by_rows: bool, columns: Columns | None = None) -> Panels:
    if a.mesh.is_on_cpus:
        importlib.import_module("scipy.linalg")  # its BLAS must be there to be held to one thread
    data = Tensor(a._data).reshape(a.shape[-2:])._data
    return Panels(data if by_rows else transposed(data, (1, 0)), columns)


def _part(matrix: Panels, number: int, columns: slice) -> Array:
    """Some columns of one panel, on every rank."""
    found = matrix.each([number], lambda slot, rows, panel: panel[:, columns])
    return matrix.spread(found, {number: len(matrix.rows[number])}, columns.stop - columns.start)


def cholesky_factor(a: Tensor) -> Sharded:
    """In `a`'s layout, from its lower triangle."""
    matrix = _dealt(a, True, lambda rows: range(rows.stop))
    for number in range(len(matrix.rows)):
        _cholesky_step(matrix, number)
    return Tensor(matrix.collected()).reshape(a.shape)._data


def _cholesky_step(matrix: Panels, number: int) -> None:
    done, later = matrix.rows[number], range(number + 1, len(matrix.rows))
    own = slice(done.start, done.stop)

    def factorise(slot: Slot, rows: range, panel: Array) -> bool:
        try:
            panel[:, own] = slot.xp.linalg.cholesky(panel[:, own])
        except LinAlgError:
            return False
        return True

    def divide(slot: Slot, rows: range, panel: Array, square: Array) -> Array:
        panel[:, own] = substituted(square.conj(), panel[:, own].T, True, False).T
        return panel[:, own].conj()

    def update(slot: Slot, rows: range, panel: Array, column: Array) -> None:
        above = column[: rows.stop - done.stop]
        subtract_product(panel[:, done.stop : rows.stop], panel[:, own], above, transposed=True)

    if not matrix.told(matrix.each([number], factorise))[number]:
        raise LinAlgError("Matrix is not positive definite")
    if later:
        found = matrix.each(later, divide, _part(matrix, number, own))
        heights = {i: len(matrix.rows[i]) for i in later}
        matrix.each(later, update, matrix.spread(found, heights, len(done)))


class _Lu:
    """LU with LAPACK's pivots. A panel of L keeps its rows in the order of its own step."""

    def __init__(self, a: Tensor) -> None:
        self.matrix = _dealt(a, False)
        self.steps: list[_Step] = []
        self.exchanges, self.diagonal = 0, np.empty(self.matrix.order, a.dtype)
        for number in range(len(self.matrix.rows)):
            self._eliminate(number)

    def _eliminate(self, number: int) -> None:
        matrix, rows = self.matrix, self.matrix.rows[number]
        pivots, diagonal = matrix.told(matrix.each([number], _factorise_panel))[number]
        self.diagonal[rows.start : rows.stop] = diagonal
        self.exchanges += sum(row != pivot for row, pivot in enumerate(pivots))
        step = _Step(rows, Triangle(True, True), swaps=_swaps(pivots) + rows.start)
        self.steps.append(step)
        if later := range(number + 1, len(matrix.rows)):
            part = _part(matrix, number, step.columns(matrix.order))
            matrix.each(later, lambda slot, _, panel, part: step.apply(slot, part, panel), part)


def _diagonal(slot: Slot, rows: range, panel: Array) -> np.ndarray:
    steps = slot.xp.arange(len(rows))
    return to_host(panel[steps, steps + rows.start])


def _factorise_panel(slot: Slot, rows: range, panel: Array) -> tuple[list[int], np.ndarray]:
    factors, pivots = pivoted_lu(panel[:, rows.start :].T)
    panel[:, rows.start :] = factors.T
    return pivots, _diagonal(slot, rows, panel)


def _swaps(pivots: list[int]) -> np.ndarray:
    """LAPACK's exchanges, one after another, as one move: its sources and its targets."""
    source: dict[int, int] = {}
    for row, pivot in enumerate(pivots):
        source[row], source[pivot] = source.get(pivot, pivot), source.get(row, row)
    moved = sorted((to, start) for to, start in source.items() if to != start)
    return np.array(moved, np.intp).reshape(-1, 2).T[::-1]


def solution(a: Tensor, b: Tensor, triangle: Triangle | None) -> Sharded:
    """For two matrices. It is replicated if it is no wider than a panel, else split by columns."""
    if triangle is None:
        factors = _Lu(a)
        matrix, is_singular = factors.matrix, not factors.diagonal.all()
        steps = factors.steps + [_Step(rows, Triangle(False)) for rows in reversed(matrix.rows)]
    else:
        by_rows, order = a.split == 0, len(a)
        matrix = _dealt(
            a, by_rows, lambda r: range(order)[_Step(r, triangle, by_rows).columns(order)]
        )
        diagonals = matrix.told(matrix.each(range(len(matrix.rows)), _diagonal)).values()
        is_singular = not (triangle.unit or all(map(np.all, diagonals)))
        steps = [_Step(rows, triangle, by_rows) for rows in matrix.rows]
        steps = steps if triangle.lower else steps[::-1]
    if is_singular:
        raise LinAlgError("Singular matrix")
    sides = transposed(b._data, (1, 0))
    substitute = _moving_panels if b.shape[1] > panels.WIDTH else _moving_sides
    return transposed(substitute(matrix, steps, sides), (1, 0))


def _moving_panels(matrix: Panels, steps: list[_Step], sides: Sharded) -> Sharded:
    """Each shard has some of many right-hand sides, and every panel visits all of them."""
    layout = balanced(sides.layout.shape, 0, matrix.count)
    x = copied(relaid(sides, layout))

    def kernel(slot: Slot, block: Array, step: _Step, part: Array) -> None:
        step.apply(slot, slot.device.put(part), block)

    for step in steps:
        part = _part(matrix, step.rows.start // panels.WIDTH, step.columns(matrix.order))
        per_block(x.mesh, layout, kernel, x, step, part, heavy=True, uses_blas=True)
    return x


def _moving_sides(matrix: Panels, steps: list[_Step], sides: Sharded) -> Sharded:
    """A few right-hand sides visit each panel in turn."""
    layout = replicated(sides.layout.shape)
    (x,) = copied(relaid(sides, layout)).blocks
    for step in steps:

        def kernel(slot: Slot, rows: range, panel: Array, x: Array, step: _Step = step) -> Array:
            step.apply(slot, panel[:, step.columns(matrix.order)], x)
            return x

        number = step.rows.start // panels.WIDTH
        x = matrix.spread(matrix.each([number], kernel, x), {number: len(x)}, matrix.order)
    return Sharded(sides.mesh, layout, sides.dtype, [x])


def inverse(a: Tensor) -> Sharded:
    """In `a`'s layout."""
    matrix = Tensor(a._data).reshape(a.shape[-2:])
    ones: Any = dk.ones_like(matrix, dtype=bool)
    identity = dk.triu(dk.tril(ones)).astype(a.dtype).T
    found = Tensor(solution(matrix, identity, None)).reshape(a.shape)
    return relaid(found._data, a._data.layout)


def log_determinant(a: Tensor) -> list[Sharded]:
    """The sign, and the logarithm of the magnitude."""
    factors = _Lu(a)
    sizes = abs(factors.diagonal)
    with np.errstate(all="ignore"):
        sign = (-1) ** factors.exchanges * np.prod(factors.diagonal / sizes) if sizes.all() else 0
        size = np.log(sizes).sum()
    found = np.full(a.shape[:-2], sign, a.dtype), np.full(a.shape[:-2], size, sizes.dtype)
    return [as_tensor(value, a.mesh)._data for value in found]
