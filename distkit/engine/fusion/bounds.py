"""Limits on pending work: a chain's length, the memory that it holds, and how often it runs.

Each rank applies them on its own. That is safe, since finishing a chain sends nothing, and a
value's bits do not depend on when it is finished.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from distkit.core.mesh import Mesh
from distkit.engine.fusion import sizes
from distkit.engine.fusion.pending import Held, Link, Pending, is_pending, unfinished
from distkit.engine.storage.sharded import Sharded

MAX_STEPS = 96  # in the operands of one step
MAX_BUFFERS = 8  # large ones, that a mesh's pending work reads
MAX_RUNS = 2  # of a step whose result is not kept: as for a loss, and then for its gradient
_ENTRIES = 1024  # a mesh's list of pending work is cleared of dead entries at multiples of this


class Survey(NamedTuple):
    """What the local blocks of a finished array are like."""

    held: Held  # for the whole array, going by these blocks
    buffer: int  # the id of the largest array that they view; 0 if that is small
    is_reversed: bool
    is_borrowed: bool  # they view an array of the caller's
    is_plain: bool


def survey(data: Sharded) -> Survey:
    seen = largest = buffer = 0
    under: dict[int, int] = {}  # a slice keeps all of its array alive
    is_reversed, is_borrowed, is_plain = False, False, True
    for block in data.blocks:
        owner = block
        while (base := getattr(owner, "base", None)) is not None:
            owner = base
        nbytes, flags = getattr(owner, "nbytes", block.nbytes), block.flags
        if nbytes > largest:
            largest, buffer = nbytes, id(owner)
        seen, under[id(owner)] = seen + block.nbytes, nbytes
        is_borrowed |= type(owner) is memoryview or not getattr(flags, "aligned", True)
        if not flags.c_contiguous:
            is_plain, is_reversed = False, is_reversed or min(block.strides) < 0
    share = sum(under.values()) / seen if seen else 1
    held = {buffer or id(data): data.layout.size * data.dtype.itemsize * share}
    is_large = largest >= sizes.LARGE * data.dtype.itemsize
    return Survey(held, buffer if is_large else 0, is_reversed, is_borrowed, is_plain)


def make_room(mesh: Mesh, operands: Sequence[Any]) -> None:
    """Finish what must be finished before a step on `operands` can be deferred."""
    steps, before = 0, len(mesh.pending_buffers)
    for operand in operands:
        if isinstance(operand, Pending) and operand.operands:
            steps += operand.steps
        elif isinstance(operand, Sharded) and (buffer := survey(operand).buffer):
            mesh.pending_buffers.add(buffer)
    if steps > MAX_STEPS:
        _shorten([operand for operand in operands if is_pending(operand)])
    if len(mesh.pending_buffers) > max(before, MAX_BUFFERS):
        own = {survey(x).buffer for x in operands if isinstance(x, Sharded) and not is_pending(x)}
        if len(_buffers_read(mesh) | own - {0}) > MAX_BUFFERS:
            release(mesh)
        mesh.pending_buffers = _buffers_read(mesh) | own - {0}


def _shorten(operands: list[Pending]) -> None:
    while len({id(each) for operand in operands for each in unfinished(operand)}) > MAX_STEPS:
        max(operands, key=lambda operand: len(unfinished(operand))).finish()
    for operand in operands:
        operand.steps = len(unfinished(operand))


def enter(data: Pending) -> None:
    """List `data` with its mesh, whose barrier finishes it."""
    entries = data.mesh.pending
    entries.append(weakref.ref(data))
    if not len(entries) % _ENTRIES:
        _forget_finished(data.mesh)


def _forget_finished(mesh: Mesh) -> None:
    mesh.pending[:] = [entry for entry in mesh.pending if is_pending(entry())]


def _buffers_read(mesh: Mesh) -> set[int]:
    """An array that expands holds less than it would take, so it counts only under another."""
    _forget_finished(mesh)
    found = set()
    alive: list[Any] = [entry() for entry in mesh.pending]
    for data in unfinished(*(data for data in alive if data is not None and not data.expands)):
        for operand in data.operands:
            if isinstance(operand, Sharded) and not is_pending(operand):
                found.add(survey(operand).buffer)
    return found - {0}


def release(mesh: Mesh) -> None:
    """Finish the pending work that does not expand. The newest goes first, and frees its steps."""
    for entry in mesh.pending[::-1]:
        data: Any = entry()
        if data is not None and data.operands and not data.expands:
            data.finish()
    _forget_finished(mesh)


def release_readers(data: Sharded) -> None:
    """Before a write to part of `data`, which pending work would turn into a copy of it all."""
    if survey(data).buffer in _buffers_read(data.mesh):
        release(data.mesh)


def expect_reuse(data: Sharded) -> None:
    """For a result on the tape, which the backward pass may compute again. A GPU can afford to."""
    if isinstance(data, Link) and data.step.is_slow and data.mesh.devices[0].kind == "cpu":
        data.runs = MAX_RUNS


def count_run(root: Pending, is_kept: bool) -> None:
    """Before `root` is computed: finish the steps under it that have run often enough.

    Costly ones go first, from the oldest, so that none of them runs again for each later one.
    """
    found = unfinished(root)
    worn = [
        data
        for data in (found[:-1] if is_kept else found)
        if data.runs >= MAX_RUNS and isinstance(data, Link) and not data.expands
    ]
    if worn:
        for data in worn:
            data.runs = -MAX_STEPS  # so that finishing one does not finish the others
        for data in worn:
            if not data.step.is_exact and not data.step.is_square:
                data.finish()
        _finish_topmost(root, {id(data) for data in worn}, set())
        for data in worn:
            data.runs = MAX_RUNS
        found = unfinished(root)
    for each in found:
        each.runs += 1


def _finish_topmost(data: Pending, worn: set[int], seen: set[int]) -> None:
    seen.add(id(data))
    if id(data) in worn:
        data.finish()
    for operand in data.operands:
        if is_pending(operand) and id(operand) not in seen:
            _finish_topmost(operand, worn, seen)
