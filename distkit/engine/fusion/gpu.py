"""A program as one CUDA kernel, written for its steps and for how its arrays lie in memory."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.devices.gpus import grid_for
from distkit.core.layout.layouts import Shape
from distkit.engine.fusion.steps import Program, Step, input_dtypes

_TYPES = {
    **{"b1": "bool", "u1": "unsigned char", "i2": "short", "i4": "int", "i8": "long long"},
    **{"f4": "float", "f8": "double"},
}
# For any of those types.
_PLAIN = {
    **{"equal": "{0} == {1}", "less": "{0} < {1}", "less_equal": "{0} <= {1}"},
    **{"not_equal": "{0} != {1}", "greater": "{0} > {1}", "greater_equal": "{0} >= {1}"},
    **{"logical_and": "{0} && {1}", "logical_or": "{0} || {1}", "logical_not": "!{0}"},
    **{"cast": "{0}", "where": "{0} ? {1} : {2}"},
}
_BITWISE = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_SAME_NAME = (
    "cbrt ceil cos cosh exp exp2 expm1 fabs floor log log10 log1p log2 rint sin sinh sqrt tan tanh "
    "trunc"
)
# What CuPy's own kernels call. The intrinsics keep a product and a sum from being contracted,
# while the maths library is compiled just as it is for CuPy.
_FLOAT = {
    **{"add": "__{f}add_rn({0}, {1})", "subtract": "__{f}sub_rn({0}, {1})"},
    **{"multiply": "__{f}mul_rn({0}, {1})", "square": "__{f}mul_rn({0}, {0})"},
    **{"divide": "{0} / {1}", "reciprocal": "1 / {0}", "negative": "-{0}", "positive": "{0}"},
    **{"absolute": "fabs({0})", "power": "pow({0}, {1})", "isnan": "{0} != {0}"},
    **{"hypot": "hypot({0}, {1})", "arctan2": "atan2({0}, {1})"},
    **{name: f"{name}({{0}})" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}({{0}})" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "maximum": "{0} != {0} || {1} != {1} ? not_a_number() : fmax({0}, {1})",
    "minimum": "{0} != {0} || {1} != {1} ? not_a_number() : fmin({0}, {1})",
}
_FOR_KIND = {"f": _FLOAT, "b": {**_BITWISE, "invert": "!{0}"}, "i": _BITWISE, "u": _BITWISE}

# How a kernel reads an array.
_NUMBER, _FLAT, _STRIDED = "number", "flat", "strided"


@functools.cache
def formula(step: Step) -> str | None:
    """The step in CUDA; None if it has to run on its own."""
    if any(dtype.str[1:] not in _TYPES for dtype in (*step.inputs, step.dtype)):
        return None
    found = _PLAIN.get(step.name) or _FOR_KIND[step.inputs[0].kind].get(step.name)
    return found and found.replace(
        "not_a_number()", f"({_type(step.dtype)})__int_as_float(0x7fffffff)"
    )


def run(xp: Any, program: Program, inputs: Sequence[Array], out: Array) -> None:
    """Queue the kernel on the current GPU. Numbers are 0-d arrays on the host."""
    arrays = [array for array in (*inputs, out) if not isinstance(array, np.ndarray)]
    lengths, strides = _joined(out.shape, [_strides(array, out.shape) for array in arrays])
    flat = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
    # A GPU divides 32-bit numbers much faster.
    index = np.uint32 if out.size < 2**31 else np.uint64
    forms, arguments, each = [], [*map(index, (out.size, *lengths[1:]))], iter(strides)
    for array in (*inputs, out):
        own = None if isinstance(array, np.ndarray) else next(each)
        forms.append(_NUMBER if own is None else _FLAT if own == flat else _STRIDED)
        # A kernel gets only an address, so the first element stands for the array.
        arguments.append(array[()] if own is None else array[(slice(1),) * array.ndim + (...,)])
        arguments += map(np.int64, own) if own is not None and own != flat else ()
    code = source(program, tuple(forms), len(lengths), index is np.uint32)
    xp.RawKernel(code, "chain")(*grid_for(out.size), tuple(arguments))


def _strides(array: Array, shape: Shape) -> list[int]:
    """In elements, of `array` broadcast to `shape`."""
    own = [0 if n == 1 else step // array.itemsize for n, step in zip(array.shape, array.strides)]
    return [0] * (len(shape) - array.ndim) + own


def _joined(shape: Shape, strides: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """The same elements with as few axes as all the arrays allow."""
    lengths: list[int] = []
    axes: list[Sequence[int]] = []
    for length, steps in zip(shape, zip(*strides)):
        if length == 1:
            continue
        if axes and all(outer == step * length for outer, step in zip(axes[-1], steps)):
            length *= lengths.pop()
            axes.pop()
        lengths.append(length)
        axes.append(steps)
    return lengths or [1], [list(own) for own in zip(*axes or [[1] * len(strides)])]


def _type(dtype: np.dtype) -> str:
    return _TYPES[dtype.str[1:]]


@functools.lru_cache(maxsize=1024)
def source(program: Program, forms: tuple[str, ...], ndim: int, is_short: bool) -> str:
    """The kernel `chain`. `forms` has an entry for each input, and then one for the result."""
    index = "unsigned" if is_short else "unsigned long long"
    parameters = [f"{index} size", *(f"{index} length{axis}" for axis in range(1, ndim))]
    lines = [f"{index} at0 = i;"]
    for axis in reversed(range(1, ndim)):
        lines.append(f"{index} at{axis} = at0 % length{axis}; at0 /= length{axis};")
    elements = []
    for k, (form, dtype) in enumerate(zip(forms, [*input_dtypes(program), program[-1][0].dtype])):
        qualifier, place = "const " * (k < len(forms) - 1), "i"
        parameters.append(f"{qualifier}{_type(dtype)} {'*' * (form != _NUMBER)}array{k}")
        if form == _STRIDED:
            parameters += [f"long long step{k}_{axis}" for axis in range(ndim)]
            place = " + ".join(f"(long long)at{axis} * step{k}_{axis}" for axis in range(ndim))
        elements.append(f"array{k}" if form == _NUMBER else f"array{k}[{place}]")
    for number, (step, *operands) in enumerate(program):
        names = [elements[~n] if n < 0 else f"value{n}" for n in operands]
        text = str(formula(step)).format(*names, f=step.dtype.char)
        lines.append(f"{_type(step.dtype)} value{number} = {text};")
    lines.append(f"{elements[-1]} = value{len(program) - 1};")
    body = "\n        ".join(lines)
    return f"""extern "C" __global__ void chain({", ".join(parameters)}) {{
    {index} threads = ({index})gridDim.x * blockDim.x;
    for ({index} i = ({index})blockIdx.x * blockDim.x + threadIdx.x; i < size; i += threads) {{
        {body}
    }}
}}
"""
