"""`einsum`: diagonals and sums of single operands, then one contraction for each pair."""

import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import distkit as dk
from distkit.core.devices.dtypes import known_to_numpy
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Casting, DType, checked_dtype
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensors, cast
from distkit.engine.toolkit.recording import frozen, snapshot
from distkit.engine.toolkit.results import delivered
from distkit.engine.toolkit.stages import Picked, Stage
from distkit.engine.toolkit.views import make_view, wants_view
from distkit.ops.creation import positions
from distkit.ops.linalg.contraction import contract
from distkit.ops.linalg.factors import Labels

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    x: Tensor
    labels: Labels  # letters; the axes under "..." are numbered from the right


@op(step=False)
def einsum(
    *operands: Any,
    out: Tensor | None = None,
    dtype: DType = None,
    casting: Casting = "safe",
    optimize: Any = False,
) -> Tensor:
    """Sum products over labelled axes, in either of `np.einsum`'s notations.

    Operands are multiplied in pairs, in a greedy order unless `optimize` gives a method or a path.
    Layouts follow `matmul`'s rule. One operand of which nothing is summed gives a view.
    """
    subscripts, arrays = _in_letters(operands)
    tensors = as_tensors(*arrays)
    # NumPy checks the subscripts and the casts, on operands of one element.
    small = [np.zeros((1,) * x.ndim, known_to_numpy(x.dtype)) for x in tensors]
    asked = None if dtype is None else checked_dtype(dtype)
    probe = None if asked is None else known_to_numpy(asked)
    found = np.einsum(subscripts, *small, dtype=probe, casting=casting).dtype
    is_uniform = all(x.dtype == tensors[0].dtype for x in tensors)
    dtype = asked if asked is not None else tensors[0].dtype if is_uniform else found
    inputs, wanted = _labels(subscripts, [x.ndim for x in tensors])
    lengths = _lengths(inputs, tensors)
    if len(tensors) == 1 and out is None and wanted and set(inputs[0]) == set(wanted):
        (x,), stage = tensors, _Rearranged(inputs[0], wanted)
        result = stage.read(frozen(x))  # NumPy ignores `dtype` here too
        # Asked here, since with `view=True` the products' own reshapes would be views as well.
        return make_view(result, x, stage) if wants_view(sys._getframe(1)) else result
    terms = [_simplified(cast(x, dtype), labels, lengths) for x, labels in zip(tensors, inputs)]
    for step in _path(subscripts, tensors, optimize):
        product, *chosen = (terms.pop(place) for place in sorted(step, reverse=True))
        while chosen:
            factor = chosen.pop(0)
            later = [label for term in terms + chosen for label in term.labels]
            product = _product(factor, product, (*wanted, *later))
        terms.append(product)
    x, labels = _summed(terms[0], wanted)
    result = snapshot(x.transpose([labels.index(own) for own in wanted]))
    if type(out) is Tensor and casting == "unsafe":
        result = cast(result, out.dtype)
    stretches = getattr(out, "ndim", None) == result.ndim
    return delivered("einsum", result, out, core=0 if stretches else None)


class _Rearranged(Stage):
    """Axes in another order, and diagonals, which unlike `diagonal`'s can be written to."""

    __slots__ = ("labels", "wanted")
    turns = True

    def __init__(self, labels: Labels, wanted: Labels) -> None:
        self.labels, self.wanted = labels, wanted

    def read(self, x: Tensor) -> Tensor:
        x, labels = _simplified(x, self.labels, dict(zip(self.labels, x.shape)))
        return x.transpose([labels.index(own) for own in self.wanted])

    def write(self, x: Tensor, value: Tensor) -> None:
        if len(self.labels) == len(self.wanted):
            order = tuple(map(self.labels.index, self.wanted))
            Picked(x.shape, (...,), order).write(x, value)
            return
        lines = dk.ix_(*(positions(x, self.labels.index(own)) for own in self.wanted))
        x[tuple(lines[self.wanted.index(label)] for label in self.labels)] = value

    def strides(self, before: tuple[int, ...]) -> tuple[int, ...]:
        pairs = list(zip(self.labels, before))
        return tuple(sum(step for label, step in pairs if label == own) for own in self.wanted)


def _in_letters(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the arrays, also from the notation with lists of numbers."""
    if len(operands) < 2:
        raise ValueError("einsum: give the subscripts and at least one operand")
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def spelt(numbers: Any) -> str:
        if any(n is not ... and not 0 <= n < len(_LETTERS) for n in numbers):
            raise ValueError(f"einsum: subscripts {numbers} are not all from 0 to 51")
        return "".join("..." if n is ... else _LETTERS[n] for n in numbers)

    inputs = ",".join(map(spelt, operands[1::2]))
    return f"{inputs}->{spelt(operands[-1])}" if len(operands) % 2 else inputs, operands[:-1:2]


def _labels(subscripts: str, ndims: list[int]) -> tuple[list[Labels], Labels]:
    def expanded(text: str, unnamed: int) -> Labels:
        before, dots, after = text.partition("...")
        return (*before, *(range(-unnamed, 0) if dots else ()), *after)

    given, arrow, output = subscripts.partition("->")
    texts = given.split(",")
    unnamed = [ndim - len(text.replace(".", "")) for text, ndim in zip(texts, ndims)]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    return list(map(expanded, texts, unnamed)), expanded(output, max(unnamed))


def _lengths(inputs: list[Labels], tensors: Sequence[Tensor]) -> dict[Any, int]:
    lengths: dict[Any, int] = {}
    for labels, x in zip(inputs, tensors):
        for label, length in zip(labels, x.shape):
            known = lengths.get(label, 1)
            is_square = length == x.shape[labels.index(label)]
            if not is_square or (known != length and 1 not in (known, length)):
                shapes = [x.shape for x in tensors]
                raise ValueError(f"einsum: axis {label!r} has different lengths in {shapes}")
            lengths[label] = length if known == 1 else known
    return lengths


def _path(subscripts: str, tensors: Sequence[Tensor], optimize: Any) -> list[Any]:
    if len(tensors) < 3:
        return [range(len(tensors))]
    shapes = [np.broadcast_to(0, x.shape) for x in tensors]
    method: Any = ("greedy", 2**62) if isinstance(optimize, bool | None) else optimize
    return np.einsum_path(subscripts, *shapes, optimize=method)[0][1:]


def _simplified(x: Tensor, labels: Labels, lengths: dict[Any, int]) -> _Term:
    """Without repeated labels, and without the axes along which it is broadcast."""
    while twice := [label for label in labels if labels.count(label) > 1]:
        axes = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        x, labels = dk.diagonal(x, 0, *axes), (*_without(labels, axes), twice[0])
    stretched = [axis for axis, label in enumerate(labels) if x.shape[axis] != lengths[label]]
    return _Term(x.squeeze(stretched) if stretched else x, _without(labels, stretched))


def _without(labels: Labels, axes: Sequence[int]) -> Labels:
    return tuple(label for axis, label in enumerate(labels) if axis not in axes)


def _summed(term: _Term, needed: Labels) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    x = term.x.sum(axes, dtype=term.x.dtype) if axes else term.x
    return _Term(x, _without(term.labels, axes))


def _product(a: _Term, b: _Term, needed: Labels) -> _Term:
    a = _summed(a, needed + b.labels)
    b = _summed(b, needed + a.labels)
    labels = tuple(label for label in dict.fromkeys(needed) if label in a.labels + b.labels)
    return _Term(contract(a.x, b.x, a.labels, b.labels, labels), labels)
