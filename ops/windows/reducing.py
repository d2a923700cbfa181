"""Reducing windows in logarithmic time: join the second half of each to its first, and repeat.

Overlapping windows share those pairs, so a step is one pass over the memory under the windows. A
result still depends on its own terms alone. The steps run on tiles that stay in the cache. What
is reduced is a `Rule`; the gradient takes the same steps backwards.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.layout.layouts import Shape, with_length
from distkit.core.layout.plans import Tile
from distkit.ops.windows.strided import PART_SIZE, Footprint, restrided, tiles_of

# NumPy's loops are slow on rows shorter than this, so a tile with such rows is transposed.
SHORT_ROW = 128
FEW_TERMS = 16
# With fewer terms than this, planning the steps takes longer than a plain loop over all terms.
LEAST_SIZE = 1 << 14

# What is known of some terms, for many positions at once. An entry may be None.
State = tuple[Any, ...]
Paces = dict[int, tuple[int, int]]  # as in a Footprint


class Rule(Protocol):
    may_repeat: bool  # whether it does no harm to join a term twice

    def start(self, *terms: Array) -> State:
        """The state of a tile's single terms."""

    def join(self, left: State, right: State, counts: tuple[int, int]) -> State:
        """The state of both, which stand for `counts` terms."""

    def finish(self, state: State) -> State:
        """The results."""


class Adjoint(Rule, Protocol):
    dtype: np.dtype  # of the gradient

    def seed(self, state: State, *given: Array) -> State:
        """What flows back from the results."""

    def back(self, flow: State, whole: State, half: State) -> State:
        """What flows on to one half. At single terms, the first entry is their gradient."""


class _Stage(NamedTuple):
    """Along `axis` of the base, a result every `step` elements, of `size` terms `pace` apart."""

    axis: int
    step: int
    size: int
    pace: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.pace + 1


class _Half(NamedTuple):
    state: int  # 0 for the terms, and n for what step n made
    part: Tile
    terms: int


class _Step(NamedTuple):
    left: _Half
    right: _Half
    spent: list[int]  # the states that no later step reads


@functools.lru_cache(maxsize=256)
def _steps(shape: Shape, stages: tuple[_Stage, ...], may_repeat: bool = False) -> list[_Step]:
    """The pairs to join, in turn, for a tile of `shape`.

    An odd term out is set aside and joined at the end, unless both halves `may_repeat` it.
    """
    steps: list[tuple[_Half, _Half]] = []

    def join(left: _Half, right: _Half) -> _Half:
        steps.append((left, right))
        return _Half(len(steps), (), left.terms + right.terms)

    def cut(x: _Half, axis: int, start: int, span: int, step: int) -> _Half:
        return x._replace(part=(*[slice(None)] * axis, slice(start, start + span, step)))

    whole = _Half(0, (), 1)
    for stage in stages:
        axis, step, size, pace = stage
        span, odd = shape[axis] - stage.reach + 1, None
        while size > 1:
            if size % 2 and not may_repeat:
                last = cut(whole, axis, (size - 1) * pace, span, step)
                odd = last if odd is None else join(last, odd)
            shift, size = size // 2 * pace, (size + may_repeat) // 2
            rows = span + (size - 1) * pace, step if size == 1 else 1
            whole = join(cut(whole, axis, 0, *rows), cut(whole, axis, shift, *rows))
        whole = whole if odd is None else join(whole, odd)
        shape = with_length(shape, axis, math.ceil(span / step))
    last_uses = {half.state: number for number, pair in enumerate(steps) for half in pair}
    return [
        _Step(*pair, [state for state, last in last_uses.items() if last == number])
        for number, pair in enumerate(steps)
    ]


def _part(state: State, part: Tile) -> State:
    if len(state) == 1:
        return (state[0][part],)
    return tuple([x if x is None else x[part] for x in state])


class Halving:
    """The reduction over `axes` of an array of `shape`, whose axes run over `base` at `paces`.

    `base` has its axes in the order of memory. So has `results`, the shape under the results.
    """

    def __init__(
        self, device: Device, base: Array, shape: Shape, paces: Paces, axes: Sequence[int]
    ) -> None:
        self.device, self.base, self.paces = device, base, dict(paces)
        self.shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        self.results, self.steps = base.shape, [1] * base.ndim
        stages = []
        for axis in sorted(set(axes) & set(paces), key=paces.__getitem__):
            along, pace = self.paces.pop(axis)
            others = {other: p for other, (i, p) in self.paces.items() if i == along}
            stage = _Stage(along, math.gcd(*others.values()) or 1, shape[axis], pace)
            self.paces.update((other, (along, p // stage.step)) for other, p in others.items())
            count = (self.results[along] - stage.reach) // stage.step + 1
            self.results = with_length(self.results, along, count)
            self.steps[along] *= stage.step
            stages.append(stage)
        self.stages = tuple(stages)

    def view(self, results: Array) -> Array:
        """An array of the shape `self.results`, with the axes of the reduced one."""
        strides = [0] * len(self.shape)
        for axis, (along, pace) in self.paces.items():
            strides[axis] = results.strides[along] * pace
        view = restrided(self.device.xp, results, self.shape, strides)
        # A plain reshape keeps the owner of the memory known, so that it can be written in place.
        is_plain = view.flags.c_contiguous and results.flags.c_contiguous
        return results.reshape(self.shape) if is_plain and view.size == results.size else view

    def as_results(self, x: Array) -> Array:
        """The inverse of `view`, if no two of the remaining axes overlap."""
        strides = [0] * len(self.results)
        for axis, (along, _) in self.paces.items():
            strides[along] = x.strides[axis]
        return restrided(self.device.xp, x, self.results, strides)

    def reduce(self, rule: Rule, dtypes: Sequence[np.dtype], *beside: Array) -> list[Array]:
        """What `rule` finishes, in the shape `self.results`. `beside` has arrays like `base`."""
        outs = [self.device.empty(self.results, dtype) for dtype in dtypes]
        for tile, under in self._tiles():
            terms = [self._arranged(x[under]) for x in (self.base, *beside)]
            steps = _steps(terms[0].shape, self.stages, rule.may_repeat)
            states = _run(rule, rule.start(*terms), steps, keep=False)
            for out, values in zip(outs, rule.finish(states[len(steps)])):
                out[tile] = values
        return outs

    def add_gradient(self, rule: Adjoint, total: Array, *given: Array) -> None:
        """Add to `total`, zeros like `base`. `given` has arrays of the shape `self.results`."""
        zeros_like = self.device.xp.zeros_like
        for tile, under in self._tiles():
            terms = self._arranged(self.base[under])
            steps = _steps(terms.shape, self.stages)
            states = _run(rule, rule.start(terms), steps, keep=True)
            flows = {len(steps): rule.seed(states[len(steps)], *(x[tile] for x in given))}
            for number in range(len(steps), 0, -1):
                flow, whole = flows.pop(number), states.pop(number)
                for state, part, _ in steps[number - 1][:2]:
                    onward = rule.back(flow, whole, _part(states[state], part))
                    if state not in flows:
                        kinds = onward if state else onward[:1]
                        flows[state] = tuple(zeros_like(states[state][0], x.dtype) for x in kinds)
                    for place, values in zip(_part(flows[state], part), onward):
                        place += values
            # Where its operands' orders differ, NumPy loops in the order of their axes.
            order = _order(self.device, self.stages, terms.shape) or range(terms.ndim)
            place = total[under].transpose(*order)
            # Reading new zeros before writing them would fault each page in twice.
            is_new = all(self.results[stage.axis] == 1 for stage in self.stages)
            self.device.xp.add(0 if is_new else place, flows[0][0].transpose(*order), out=place)

    def _tiles(self) -> Iterator[tuple[Tile, Tile]]:
        """Tiles of the results, each with the tile of `base` under it."""
        lengths = zip(self.base.shape, self.results, self.steps)
        reaches = [length - (count - 1) * step for length, count, step in lengths]
        for tile in tiles_of(self.results, self._sides(reaches)):
            spans = zip(tile, self.steps, reaches)
            yield tile, tuple(slice(w.start * s, (w.stop - 1) * s + r) for w, s, r in spans)

    def _sides(self, reaches: list[int]) -> list[int]:
        """Outer axes are cut first, and as long as possible not so short that halos matter."""
        sides, room = list(self.results), 2 * PART_SIZE[self.device.kind]

        def size() -> int:
            return math.prod((n - 1) * s + r for n, s, r in zip(sides, self.steps, reaches))

        for halos in (8, 1):
            for axis, (step, reach) in enumerate(zip(self.steps, reaches)):
                least = max(halos * (reach - step) // step, 1) if sides[axis] > 1 else 1
                while size() > room and sides[axis] >= 2 * least:
                    sides[axis] = math.ceil(sides[axis] / 2)
        return sides

    def _arranged(self, x: Array) -> Array:
        """`x`, or a copy that lies in memory in `_order`."""
        if not (order := _order(self.device, self.stages, x.shape)):
            return x
        return x.transpose(order).copy().transpose([order.index(i) for i in range(x.ndim)])


@functools.lru_cache(maxsize=256)
def _order(device: Device, stages: tuple[_Stage, ...], shape: Shape) -> list[int]:
    """For a tile with short rows, the order in which its other axes make one long row."""
    staged = sorted({stage.axis for stage in stages})
    others = [axis for axis in range(len(shape)) if axis not in staged]
    row, new_row = math.prod(shape[staged[-1] :]), math.prod(shape[axis] for axis in others)
    return staged + others if device.kind == "cpu" and row < min(SHORT_ROW, new_row) else []


def _run(rule: Rule, terms: State, steps: list[_Step], keep: bool) -> dict[int, State]:
    """The last state, and the earlier ones if `keep`."""
    states = {0: terms}
    for number, (left, right, spent) in enumerate(steps, 1):
        halves = _part(states[left.state], left.part), _part(states[right.state], right.part)
        states[number] = rule.join(*halves, (left.terms, right.terms))
        del halves
        for state in () if keep else spent:
            del states[state]
    return states


def is_large(x: Array) -> bool:
    return bool(x.size >= LEAST_SIZE)


def has_short_rows(x: Array, axes: Sequence[int]) -> bool:
    """Whether NumPy would reduce `x` a few terms at a time, so that halving is quicker anyway."""
    if not is_large(x) or not isinstance(x, np.ndarray):
        return False
    moving = (axis for axis, length in enumerate(x.shape) if length > 1)
    inner = min(moving, key=lambda axis: abs(x.strides[axis]))
    return (
        inner in axes
        and x.shape[inner] <= FEW_TERMS
        and math.prod(x.shape[i] for i in axes) <= FEW_TERMS**2
    )


def by_strides(device: Device, x: Array, axes: Sequence[int]) -> tuple[Halving, Any] | None:
    """The halving of `x[flips]`, whose strides are all positive, and `flips`.

    None if halving would not pay: `x` is small or broadcast, or skips most of its memory.
    """
    if not is_large(x) or all(x.shape[axis] == 1 for axis in axes):
        return None
    footprint = Footprint(device.xp, x)
    moves = all(length == 1 or axis in footprint.paces for axis, length in enumerate(x.shape))
    if not moves or footprint.base.size > x.size:
        return None
    return Halving(device, footprint.base, x.shape, footprint.paces, axes), footprint.flips
