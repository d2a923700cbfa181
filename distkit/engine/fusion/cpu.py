"""Encoding a program for the C engine, and running it there."""

import collections
import functools
import itertools
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distkit.engine.fusion import _engine
from distkit.engine.fusion.call_sites import ALL_ERRORS
from distkit.engine.fusion.steps import CASTS, Program, Step, input_dtypes
from distkit.engine.fusion.tracing import Stretch
from distkit.engine.kernels import cpu_kernel

# The codes of program.h. After each binary one comes its form with the operands swapped.
_LOAD, _STORE, _CALL, _CAST, _SELECT = 0, 1, 14, 15, 16
_IN_REGISTERS = {
    **{"add": 2, "subtract": 4, "multiply": 6, "divide": 8},
    **{"square": 10, "negative": 11, "absolute": 12, "sqrt": 13},
}
_ERRORS_OF_SUMS = ALL_ERRORS & ~4  # a sum cannot underflow


class _Instruction(NamedTuple):
    step: int  # the number of the step that it belongs to
    code: int
    kind: str
    operands: list[int]
    out: int = 0
    detail: int = 0

    def words(self, places: dict[int, int]) -> list[int]:
        operands, out = [*map(places.__getitem__, self.operands), 0, 0, 0][:3], places[self.out]
        return [self.code, ord(self.kind), len(self.operands), *operands, out, self.detail]


def run(
    parts: list[tuple[Stretch, list[Any]]], out: Any, watched: int, summed: int, is_along: bool
) -> list[tuple[Stretch, list[int]]]:
    """See _engine.pyi. Returns the stretches with errors: each step's, and then the sum's."""
    fills, tasks = not summed, []
    for stretch, _ in parts:
        tasks.append(stretch.tasks[fills] or _task(stretch, fills))
    watched |= 0 if fills else _ERRORS_OF_SUMS
    raised = _engine.run(cpu_kernel(), tasks, parts, out, watched, summed, is_along)
    if not any(raised):
        return []
    return [(it, _by_step(it.program, fills, own)) for (it, _), own in zip(parts, raised) if own]


def _task(stretch: Stretch, fills: bool) -> bytes:
    code, _, count = _encoded(stretch.program, fills)
    words = array("q", (len(stretch.shape), *stretch.shape))
    for number, box in stretch.boxes or [(number, None) for number in range(count)]:
        words.extend((number, *_box_words(box)))
    words.extend(_box_words(stretch.place and stretch.box))
    stretch.tasks[fills] = task = code + words.tobytes()
    return task


def _box_words(box: Any) -> Iterator[int]:
    yield len(box or ())
    for rows in box or ():
        yield from (rows.start, len(rows), rows.step if len(rows) > 1 else 1)


def _by_step(program: Program, fills: bool, raised: tuple[int, ...]) -> list[int]:
    errors = [0] * len(program) + [raised[-1]]
    for owner, own in zip(_encoded(program, fills)[1], raised):
        errors[owner] |= own
    return errors


@functools.lru_cache(maxsize=1024)
def _encoded(program: Program, fills: bool) -> tuple[bytes, list[int], int]:
    """The program's bytes, the step that each instruction belongs to, and the number of inputs."""
    sizes = [dtype.itemsize for dtype in input_dtypes(program)] or [0]
    inputs = len(sizes)
    sizes += [step.dtype.itemsize for step, *_ in program]
    steps = [(step, [~n if n < 0 else inputs + n for n in numbers]) for step, *numbers in program]
    found = list(_instructions(steps, inputs))
    if fills and len(steps) == 1 and not steps[0][0].is_square:
        # With nothing to fuse NumPy's loop is as quick, and it can work in place.
        found = [_in_memory(0, *steps[0], inputs)]
    run_ends = _run_ends(found)
    places, kinds = _places(found, run_ends, sizes, inputs)
    words = [inputs, len(kinds), len(found), places[len(sizes) - 1], *itertools.chain(*kinds)]
    for at, instruction in enumerate(found):
        words += [*instruction.words(places), run_ends[at] + 1 - at]
    return np.array(words, np.int64).tobytes(), [instruction.step for instruction in found], inputs


def _places(
    found: list[_Instruction], run_ends: list[int], sizes: list[int], inputs: int
) -> tuple[dict[int, int], list[tuple[int, bool]]]:
    """Each value's place, and each place's `size` and `is_brief` (see program.h).

    Values take turns in few places, so that a long program's tiles stay in the cache too.
    """
    spans: dict[int, tuple[int, int]] = {}
    for at, each in enumerate(found):
        for value in (*each.operands, each.out):
            spans[value] = spans.get(value, (at, at))[0], at
    places, kinds = {n: n for n in range(inputs)}, [(size, False) for size in sizes[:inputs]]
    busy_until = [len(found)] * inputs
    for value, (first, last) in spans.items():
        if value < inputs:
            continue
        is_result = value == len(sizes) - 1  # whose place may be the output itself
        is_brief = not is_result and first < last <= run_ends[first]
        kind = sizes[value], is_brief
        free = (n for n, own in enumerate(kinds) if own == kind and busy_until[n] < first)
        places[value] = place = len(kinds) if is_result else next(free, len(kinds))
        kinds[place : place + 1] = [kind]
        busy_until[place : place + 1] = [last if is_brief else run_ends[last]]
    return places, kinds


def _run_ends(found: list[_Instruction]) -> list[int]:
    """For each instruction, the last of those that share the registers with it."""
    run_ends: list[int] = []
    for _, run in itertools.groupby(found, lambda x: x.kind if x.code < _CALL else x.step):
        length = len(list(run))
        run_ends += [len(run_ends) + length - 1] * length
    return run_ends


def _register_code(step: Step) -> int | None:
    if step.dtype.char not in "fd" or step.inputs[0] != step.dtype:
        return None
    return _IN_REGISTERS.get("square" if step.is_square else step.name)


def _instructions(steps: list[tuple[Step, list[int]]], inputs: int) -> Iterator[_Instruction]:
    """A result stays in the registers, and is stored only if a step needs it from memory."""
    uses = collections.Counter(value for _, operands in steps for value in set(operands))
    held: Any = None
    for number, (step, operands) in enumerate(steps):
        code, kind, out = _register_code(step), step.dtype.char, inputs + number
        if code is None:
            yield _in_memory(number, step, operands, out)
            held = None
            continue
        operands = operands[:1] if step.is_square else operands
        if step.name == "multiply" and operands[0] == operands[1]:
            code, operands = _IN_REGISTERS["square"], operands[:1]
        if held not in operands:
            yield _Instruction(number, _LOAD, kind, operands[:1])
            held = operands[0]
        if held == operands[0]:
            yield _Instruction(number, code, kind, operands[1:])
        else:
            yield _Instruction(number, code + 1, kind, operands[:1])
        held = out
        if uses[out] != 1 or not _takes_from_registers(*steps[number + 1], out):
            yield _Instruction(number, _STORE, kind, [out])


def _takes_from_registers(step: Step, operands: list[int], value: int) -> bool:
    if _register_code(step) is None or value not in operands:
        return False
    return operands.count(value) == 1 or step.name == "multiply"


def _in_memory(number: int, step: Step, operands: list[int], out: int) -> _Instruction:
    if step.name == "cast":
        source = ord(CASTS[step.inputs[0]])
        return _Instruction(number, _CAST, CASTS[step.dtype], operands, out, source)
    code = _SELECT if step.name == "where" else _CALL
    return _Instruction(number, code, step.dtype.char, operands, out, step.loop)
