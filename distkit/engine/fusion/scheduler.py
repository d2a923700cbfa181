"""When pending work runs: limits on a chain's length, the memory it holds, and how often it runs.

Each rank applies them on its own. That is safe, since finishing an array sends nothing, and a
value's bits do not depend on when it is finished.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import with_length
from distkit.core.layout.plans import Box, as_slice
from distkit.core.mesh import Mesh
from distkit.core.profiling.recorder import Recorder, own_recorders, recorders
from distkit.engine import native
from distkit.engine.fusion import sizes
from distkit.engine.fusion.expressions import Expression
from distkit.engine.fusion.ghosts import margins
from distkit.engine.storage.sharded import PARALLEL_SIZE, Rule, Sharded, Slot, for_blocks, slots

MAX_STEPS = 96  # in the operands of one step
MAX_BUFFERS = 8  # that a mesh's pending work reads, unless together they are as small as 8 large
MAX_RUNS = 2  # of a step whose result is not kept: as for a loss, and then for its gradient


class Traced(Rule):
    """A map or a move. A rule is made once for each statement, and compared with `is`."""

    __slots__ = ()
    is_traced = True

    def streams(self, data: Sharded) -> bool:
        found, seen = [data], {data}
        for each in found:
            if not each.rule.is_traced:
                if each.rule.streams(each):
                    return True
                continue
            new = {x for x in each.operands if type(x) is Sharded and x.stored is None} - seen
            seen |= new
            found += new
        return False

    def read(self, data: Sharded, slot: Slot, box: Box) -> Array:
        axis = data.layout.split or 0
        rows = range(slot.start, slot.start + slot.shape[axis])[as_slice(box[axis], 0)]
        rising = tuple(r if r.step > 0 else r[::-1] for r in with_length(box, axis, rows))
        values = Expression(data).recipe(slot, rising).array()
        return values[tuple(slice(None, None, 1 if r.step > 0 else -1) for r in box)]

    def finish(self, data: Sharded) -> None:
        expression = _to_run(data, is_kept=True)
        profiles = _tell_profiles(expression) if recorders else ()
        heavy = data.layout.size >= PARALLEL_SIZE
        blocks = for_blocks(data.mesh, data.layout, _block, (expression,), heavy)
        if data.held is not None and data.ghosts is None:
            data.ghosts = margins(expression)
        data.keep(blocks)
        for recorder in profiles:
            recorder.end_steps()


def _block(slot: Slot, expression: Expression) -> Array:
    data = expression.root
    try:
        return expression.recipe(slot).fill(slot.empty(data.dtype))
    except Exception as error:
        if data.call_site:
            filename, line = data.call_site.place
            error.add_note(
                f"While computing the deferred {data.rule.step.name} at {filename}:{line}"
            )
        raise


def _tell_profiles(expression: Expression) -> list[Recorder]:
    """Have the time that follows charged to the lines that made its steps."""
    profiles = own_recorders()
    for recorder in profiles:
        recorder.begin_steps([(*x.call_site.place, x.rule.step.name) for x in expression.maps])
    return profiles


def is_pending(data: Any) -> bool:
    """Whether `data` is a map or a move that is still to be computed. A slice costs nothing."""
    return type(data) is Sharded and data.steps > 0


def recipes(data: Any) -> Any:
    """`data` for a kernel that takes a block or its recipe. It then stays pending."""
    if type(data) is not Sharded or not (data.steps or data.is_streamed):
        return data
    if not (data.layout.num_shards or data.mesh.is_on_cpus or len(data.mesh.devices) == 1):
        return data  # the other GPUs need a copy of the values, and a recipe runs only on its own
    expression = _to_run(data, is_kept=False)
    if data.stored is not None:
        return data
    if recorders:
        _tell_profiles(expression)
    here = slots(data.mesh, data.layout)
    if data.mesh.is_on_cpus:
        return Sharded(data.mesh, data.layout, data.dtype, list(map(expression.recipe, here)))
    each = [slot.device.call(expression.recipe, slot) for slot in here]
    return Sharded(data.mesh, data.layout, data.dtype, each)


def fills_at_once(data: Sharded) -> bool:
    """Whether no signal's handler can run while a block, or its recipe, is copied to another."""
    return not data.is_streamed and (data.mesh.is_on_cpus or not data.steps)


def _to_run(root: Sharded, is_kept: bool) -> Expression:
    """`root`'s expression, once the steps under it that have run often enough are finished.

    Costly ones go first, from the oldest, so that none of them runs again for each later one.
    """
    expression, worn = Expression(root), []
    if expression.named and (named := _named(expression, is_kept)):
        del expression  # whose references would look like names
        while named:
            named.pop().finish()
        expression = Expression(root)
    for data in expression.maps:
        if data.runs >= MAX_RUNS and not (is_kept and data is root) and not _expands(data):
            worn.append(data)
    if worn:
        for data in worn:
            data.runs = -MAX_STEPS  # so that finishing one does not finish the others
        for data in worn:
            if not data.rule.step.is_exact and not data.rule.step.is_square:
                data.finish()
        _finish_topmost(root, set(worn), set())
        for data in worn:
            data.runs = MAX_RUNS
        expression = Expression(root)
    for data in expression.maps:
        data.runs += 1
    return expression


def _named(expression: Expression, is_kept: bool) -> list[Sharded]:
    """The steps that the program has a name for, and so will use again; the oldest last.

    To keep them pays where they fit in the cache. The last step's operands are left out, since
    Python's stack still holds them. Of large steps only the slow ones are worth their memory.
    """
    root, last, named = expression.root, expression.maps[-1], expression.named
    if named[-1] is last:
        named.pop()
    if not named:
        return []
    if not sizes.is_large(root.layout):
        return [data for data in named[::-1] if id(data) not in map(id, last.operands)]
    if not (is_kept and root.mesh.is_on_cpus):
        return []
    slow = [data for data in named[::-1] if data.rule.step.is_slow]
    # A step that is no larger than the result takes no more memory than that is about to.
    most = 0 if root.is_streamed else root.layout.size
    return [data for data in slow if data.layout.size <= most or not _expands(data)]


def _finish_topmost(data: Sharded, worn: set[Sharded], seen: set[Sharded]) -> None:
    seen.add(data)
    if data in worn:
        data.finish()
    for operand in data.operands:
        if is_pending(operand) and operand not in seen:
            _finish_topmost(operand, worn, seen)


def expect_reuse(data: Sharded) -> None:
    """For a result on the tape, which the backward pass may compute again. A GPU can afford to."""
    if data.steps and data.rule.step.is_slow and data.mesh.is_on_cpus:
        data.runs = MAX_RUNS


class Traits(NamedTuple):
    """What the local blocks of a buffer are like."""

    memory: dict[int, int]  # the bytes of each array that they view, by its id
    is_reversed: bool
    is_borrowed: bool  # they view an array of the caller's


def traits_of(data: Sharded) -> Traits:
    """Of a buffer, or of the one under a slice. Pending work is about to read it."""
    if data.traits is None:
        if data.operands and data.reach is data.rule:
            data.traits = traits_of(data.operands[0])
        elif data.stored is None and not data.steps and data.is_streamed:
            data.traits = Traits({}, False, False)
        else:
            data.traits = _examined(data.blocks)
            data.mesh.room -= sum(data.traits.memory.values())
    return data.traits


def _examined(blocks: list[Array]) -> Traits:
    memory, is_reversed, is_borrowed = {}, False, False
    for block in blocks:
        if block.base is None and type(block) is np.ndarray:
            memory[id(block)] = block.nbytes  # NumPy's own allocation: aligned, and not reversed
            continue
        owner, flags = block, block.flags
        while (base := getattr(owner, "base", None)) is not None:
            owner = base
        memory[id(owner)] = getattr(owner, "nbytes", block.nbytes)
        is_borrowed |= type(owner) is memoryview or not getattr(flags, "aligned", True)
        is_reversed |= not flags.c_contiguous and min(block.strides) < 0
    return Traits(memory, is_reversed, is_borrowed)


def _make_room(data: Sharded) -> None:
    """For a new pending array, before its mesh lists it: when a limit is near, and now and then."""
    if data.steps > MAX_STEPS + 1:  # at most: a step that is used twice may count twice
        data.steps = _shortened(data)
    if data.mesh.room < 0:
        _review(data)
    elif len(data.mesh.pending) % native.ENTRIES == native.ENTRIES - 1:
        _still_pending(data.mesh)


native.know(make_room=_make_room, max_steps=MAX_STEPS, traits_of=traits_of)


def _shortened(data: Sharded) -> int:
    while (steps := _count(data)) > MAX_STEPS + 1:
        max(filter(is_pending, data.operands), key=_count).finish()
    return steps


def _count(data: Sharded) -> int:
    return native.walk(data)[-1]


def unfinished(roots: Iterable[Sharded]) -> list[Sharded]:
    """The pending maps and moves that `roots` need, themselves included."""
    found = list(filter(is_pending, dict.fromkeys(roots)))
    seen = set(found)
    for data in found:
        for x in data.operands:
            if type(x) is Sharded and x.steps and x not in seen:
                seen.add(x)
                found.append(x)
    return found


def _still_pending(mesh: Mesh) -> list[Sharded]:
    alive = [(entry, data) for entry in mesh.pending if (data := entry()) and data.steps]
    mesh.pending[:] = [entry for entry, _ in alive]
    return [data for _, data in alive]


def _buffers(roots: Sequence[Sharded]) -> list[Traits]:
    """Those that pending work reads, each once."""
    found = {}
    for data in unfinished(roots):
        for x in data.operands:
            if type(x) is Sharded and not x.steps:
                traits = x.traits or traits_of(x)
                found[tuple(traits.memory)] = traits
    return list(found.values())


def _bytes(buffers: Sequence[Traits]) -> int:
    return sum({key: n for traits in buffers for key, n in traits.memory.items()}.values())


def _expands(data: Sharded) -> bool:
    """Whether it takes much more memory finished than pending, as an op on windows does."""
    if data.is_streamed:
        return True
    size = sum(slot.size for slot in slots(data.mesh, data.layout))
    return size * data.dtype.itemsize > 2 * _bytes(_buffers([data]))


def _review(newest: Sharded) -> None:
    """Finish the earlier pending work if, with the `newest`, it holds too much memory."""
    mesh, little = newest.mesh, MAX_BUFFERS * sizes.LARGE * 8
    buffers = _buffers([*_still_pending(mesh), newest])
    if len(buffers) > MAX_BUFFERS and _bytes(buffers) > little:
        release(mesh)
        buffers = _buffers([newest])
    held = _bytes(buffers)
    mesh.room = 0 if held > little else max(little - held, little // 8)


def release(mesh: Mesh) -> None:
    """Finish the pending work that does not expand. The newest goes first, and frees its steps."""
    for entry in mesh.pending[::-1]:
        data: Any = entry()
        if data is not None and data.steps and not _expands(data):
            data.finish()


def release_readers(data: Sharded) -> None:
    """Before a write to part of a large buffer, which pending work would turn into a whole copy."""
    own = _examined(data.blocks).memory.keys()
    if any(own & traits.memory.keys() for traits in _buffers(_still_pending(data.mesh))):
        release(data.mesh)
