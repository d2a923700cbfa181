"""Deferring a step, and finishing a chain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.core.profiling.recorder import Recorder, own_recorders, recorders
from distkit.engine.fusion import bounds, gpu
from distkit.engine.fusion.origins import Origin, watched_errors
from distkit.engine.fusion.pending import Held, Link, Pending, is_pending, unfinished
from distkit.engine.fusion.recipes import traced
from distkit.engine.fusion.steps import Step, cast_step
from distkit.engine.storage.sharded import PARALLEL_SIZE, Sharded, Slot, copied, per_block, slots

# A caller's array is copied, so that the op can wait, if the result is this many times as large.
_WORTH_A_COPY = 8
_EXACT_INTEGERS = 2**53


class Chain(Link):
    """The result of a deferred step, and so of all those before it."""

    __slots__ = ()

    def finish(self) -> None:
        if self.operands:
            bounds.count_run(self, is_kept=True)
            profiles = _tell_profiles(self) if recorders else ()
            keep(self, self._block)
            for recorder in profiles:
                recorder.end_steps()

    def _block(self, slot: Slot) -> Array:
        try:
            return traced(slot, self).fill(slot.empty(self.dtype))
        except Exception as error:
            filename, line, _ = self.origin
            error.add_note(f"While computing the deferred {self.step.name} at {filename}:{line}")
            raise


def _tell_profiles(data: Pending) -> list[Recorder]:
    """Have the time that follows charged to the lines that made `data`."""
    links = [link for link in unfinished(data) if isinstance(link, Link)]
    profiles = own_recorders()
    for recorder in profiles:
        recorder.begin_steps([(*link.origin[:2], link.step.name) for link in links])
    return profiles


def keep(data: Pending, kernel: Any) -> None:
    """Finish `data` with the blocks that `kernel` returns."""
    blocks = per_block(data.mesh, data.layout, kernel, heavy=data.layout.size >= PARALLEL_SIZE)
    if data.operands:  # unless another thread was first
        data.blocks, data.operands = blocks, ()


def recipes(data: Sharded) -> Sharded:
    """`data` for a kernel that takes a block or its recipe. It then stays unfinished."""
    if not isinstance(data, Pending) or not data.operands:
        return data
    bounds.count_run(data, is_kept=False)
    if not data.operands:
        return data
    if recorders:
        _tell_profiles(data)
    each = [slot.device.call(traced, slot, data) for slot in slots(data.mesh, data.layout)]
    return Sharded(data.mesh, data.layout, data.dtype, each)


def reducible(data: Sharded) -> Sharded:
    """`recipes`, for a reduction. Its order follows strides, and only a chain's are known."""
    return recipes(data) if type(data) is Chain else data


def defer(
    mesh: Mesh, layout: Layout, step: Step, operands: Sequence[Any], origin: Origin
) -> Chain | None:
    """`step` of aligned arrays and numbers, still to be computed; None if it must run at once."""
    if mesh.devices[0].kind == "cpu":
        watched = watched_errors()
    else:
        watched = 0 if gpu.formula(step) else None
    if watched is None:
        return None
    bounds.make_room(mesh, operands)
    taken: list[Any] = []
    held: Held = {}
    for operand, dtype in zip(operands, step.inputs):
        if not isinstance(operand, Sharded):
            operand = _number(operand, dtype)
            if operand is None:
                return None
            taken.append(operand)
            continue
        operand, own = _array(operand, layout, step)
        if operand is None:
            return None
        held |= own
        if operand.dtype != dtype:
            cast = cast_step(operand.dtype, dtype)
            if cast is None:
                return None
            operand = _linked(mesh, layout, cast, [operand], own, origin, watched)
        taken.append(operand)
    chain = _linked(mesh, layout, step, taken, held, origin, watched)
    bounds.enter(chain)
    return chain


def _linked(
    mesh: Mesh,
    layout: Layout,
    step: Step,
    operands: list[Any],
    held: Held,
    origin: Origin,
    watched: int,
) -> Chain:
    chain = Chain(mesh, layout, step.dtype, operands, held)
    chain.step, chain.origin, chain.watched = step, origin, watched
    for operand in operands:
        if isinstance(operand, Pending) and operand.operands:
            chain.steps += operand.steps
    return chain


def _number(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """NumPy has rules of its own for an integer that does not fit."""
    if type(value) is int and abs(value) > _EXACT_INTEGERS:
        return None
    try:
        return np.array(value, dtype)
    except OverflowError:
        return None


def _array(data: Any, layout: Layout, step: Step) -> tuple[Sharded | None, Held]:
    """An operand as a chain may hold it, if it can, and the memory under it."""
    # An operand that is broadcast would be computed again for each use of an element.
    if data.layout is layout and is_pending(data):
        return data, data.held
    found = bounds.survey(data)
    # NumPy takes other loops for reversed arrays, which round in another way.
    if found.is_reversed and not step.is_exact:
        return None, {}
    if found.is_borrowed:
        is_worth_it = found.is_plain and data.layout.size * _WORTH_A_COPY <= layout.size
        return copied(data) if is_worth_it else None, found.held
    return data, found.held
